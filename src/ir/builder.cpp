#include "tenon/ir/builder.h"

#include <algorithm>

#include "ir/stored.h"
#include "support/error.h"
#include "support/tensor_data.h"

namespace tenon {
namespace {

using Elements = std::vector<Size>;

bool is_trackable(const Type& type) {
  const std::optional<Ints> shape = constants_in(type.shape);
  return (integers | boolean).contains(type.dtype) && type.dtype != DType::U64 && shape &&
         type.count().constant() <= max_tracked_elements;
}

/// Answers a definition's reads from inputs whose elements are known. Any other read gives an
/// expression that does not fold.
class KnownElements final : public ElementSource {
 public:
  explicit KnownElements(const Node& node) {
    for (const Value* input : node.inputs()) {
      if (auto elements = sizes_in(input)) known_.emplace(input, *std::move(elements));
    }
  }

  bool knows_all_of(const Node& node) const {
    return std::ranges::all_of(node.inputs(), [&](Value* input) { return known_.contains(input); });
  }

  Expr read(const Value& value, const Index& index) override {
    const Size position = flatten(index, value.shape());
    const Elements& elements = known_.at(&value);
    if (!position.is_constant() || !Range{0, std::ssize(elements) - 1}.contains(position.range())) {
      return Expr::opaque(value.dtype());
    }
    return Expr::integer(value.dtype(), elements[position.constant()]);
  }

  Expr load(const Value& value, const std::vector<Expr>& index, const Expr& guard) override {
    Index position;
    for (const Expr& coordinate : index) {
      if (coordinate.as_size() == nullptr) return Expr::opaque(value.dtype());
      position.push_back(coordinate->size);
    }
    return select(guard, read(value, position), Expr::integer(value.dtype(), 0));
  }

  Expr checked(const Node& /*node*/, const Expr& /*index*/, const Size& /*extent*/) override {
    return Expr::opaque(DType::I64);
  }
  Index new_axes(const Shape& extents, const Index& /*index*/) override {
    return index_over(extents);
  }

 private:
  std::map<const Value*, Elements> known_;
};

Elements gathered_elements(const Node& node, KnownElements& inputs) {
  const Shape& shape = node.output()->shape();
  Elements elements(product(shape).constant());
  const std::vector<Index> origins = node.op().part_origins(node);
  for (std::size_t i = 0; i < origins.size(); ++i) {
    const Value& input = *node.input(i);
    for (int64_t k = 0; k < input.type.count().constant(); ++k) {
      const Index index = unflatten(k, input.shape());
      const Size position = flatten(origins[i], shape) + flatten(index, shape);
      elements[position.constant()] = inputs.read(input, index)->size;
    }
  }
  return elements;
}

/// Runs the operator's own definition on sizes.
std::optional<Elements> compute_elements(const Node& node) {
  if (node.output_count() != 1 || !is_trackable(node.output()->type)) return std::nullopt;
  KnownElements inputs(node);
  if (!inputs.knows_all_of(node)) return std::nullopt;
  if (node.op().form == Form::Gathering) return gathered_elements(node, inputs);
  if (node.op().form != Form::Element && node.op().form != Form::View) return std::nullopt;

  const Type& type = node.output()->type;
  Elements elements;
  for (int64_t k = 0; k < type.count().constant(); ++k) {
    const Expr element = node.op().element({node, unflatten(k, type.shape), inputs});
    if (element.as_size() == nullptr) return std::nullopt;
    elements.push_back(element->size);
  }
  return elements;
}

}  // namespace

Node& Builder::insert(std::unique_ptr<Node> node) {
  for (const AttributeSpec& spec : node->op().attributes) {
    if (spec.fallback && node->attributes.find(spec.name) == nullptr) {
      node->attributes.set(spec.name, *spec.fallback);
    }
  }
  Inference inference = infer(*node);
  for (Type& type : inference.results) node->add_output(std::move(type));
  for (const Check& check : inference.checks) require(check);
  node->origins = origins_;
  return *created_.emplace_back(region().insert(std::move(node), *before_));
}

Node& Builder::node(std::string_view op, const std::vector<Value*>& inputs, Attributes attributes) {
  return insert(std::make_unique<Node>(graph_->ops().at(op), inputs, std::move(attributes)));
}

Value* Builder::add(std::string_view op, const std::vector<Value*>& inputs, Attributes attributes) {
  Node& made = node(op, inputs, std::move(attributes));
  std::optional<Elements> elements = compute_elements(made);
  if (!elements) return made.output();
  const Type type = made.output()->type;
  created_.pop_back();
  region().erase(made);
  return sizes(type.dtype, constants_in(type.shape).value_or(Ints()), *std::move(elements));
}

Value* Builder::constant(Tensor tensor) {
  return node("Constant", {}, {{"value", std::move(tensor)}}).output();
}

Value* Builder::scalar(DType dtype, double value) {
  const Tensor tensor(dtype, {});
  set_number(tensor, 0, value);
  return constant(tensor);
}

Value* Builder::sizes(DType dtype, const Ints& shape, std::vector<Size> elements) {
  const std::optional<Ints> values = constants_in(elements);
  if (!values) {
    return node("Sizes", {},
                {{"dtype", dtype}, {"shape", shape_of(shape)}, {"values", std::move(elements)}})
        .output();
  }
  const Tensor tensor(dtype, shape);
  for (int64_t i = 0; i < tensor.size(); ++i) set_integer(tensor, i, (*values)[i]);
  return constant(tensor);
}

void Builder::require(const Check& check) {
  if (check.condition.is_certain()) return;
  if (check.condition.is_impossible()) throw Error(check.message.str());
  region().add_check({check.condition, origins_.empty()
                                           ? check.message
                                           : Message("{}: {}", origins_[0].str(), check.message)});
}

const Tensor* constant_in(const Value* value) {
  if (!is_stored(value) || is_replaceable(value)) return nullptr;
  return &value->producer()->attributes.tensor("value");
}

std::optional<double> scalar_in(const Value* value) {
  const Tensor* tensor = constant_in(value);
  if (tensor == nullptr || tensor->size() != 1) return std::nullopt;
  return number_at(*tensor, 0);
}

std::optional<std::vector<Size>> sizes_in(const Value* value) {
  if (value->producer() != nullptr && value->producer()->is("Sizes")) {
    return value->producer()->attributes.sizes("values");
  }
  const Tensor* tensor = constant_in(value);
  if (tensor == nullptr || !is_trackable(value->type)) return std::nullopt;
  Elements elements;
  for (int64_t i = 0; i < tensor->size(); ++i) elements.emplace_back(integer_at(*tensor, i));
  return elements;
}

}  // namespace tenon
