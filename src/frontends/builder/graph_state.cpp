#include "frontends/builder/graph_state.h"

#include <algorithm>

#include "frontends/builder/literals.h"
#include "frontends/onnx/compounds.h"
#include "support/error.h"
#include "support/tensor_data.h"
#include "support/text.h"

namespace tenon {

using State = Graph::State;
using Literal = Graph::Operand::Literal;

Graph::Value State::handle(Text name, bool is_variable) {
  return {shared_from_this(), name, blocks.back(), is_variable};
}

Graph::Values State::handles(const Texts& names) {
  Values values;
  for (const Text name : names) values.push_back(handle(name));
  return values;
}

onnx::Text State::content_of(const Value& value) const {
  if (value.state_.get() != this) fail("a value belongs to another graph");
  if (std::ranges::count(blocks, value.block_) == 0)
    fail("a value is used outside the branch or body that made it; return it from there");
  return value.is_variable_ ? contents.at(value.name_) : value.name_;
}

onnx::Text State::resolve(const Operand& operand, std::optional<DType> dtype) {
  if (const auto* value = std::get_if<Value>(&operand.content)) return content_of(*value);
  if (const auto* tensor = std::get_if<Tensor>(&operand.content))
    return add_constant(Tensor::copy_of(tensor->view()));
  const auto* literal = std::get_if<Literal>(&operand.content);
  if (literal == nullptr) fail("a value is missing");
  return add_constant(converted(literal->numbers, dtype.value_or(natural_type(literal->numbers))));
}

State::Texts State::resolve_inputs(const Operands& operands, Text op) {
  Texts inputs(operands.size());
  std::vector<std::optional<DType>> dtypes(operands.size());
  // Operands with a type come first, and then literals with a fraction, which no integer can hold.
  enum Turn : std::uint8_t { Typed, Real, Whole };
  for (const Turn turn : {Typed, Real, Whole}) {
    for (std::size_t i = 0; i < operands.size(); ++i) {
      if (std::holds_alternative<std::monostate>(operands[i].content)) continue;
      const auto* literal = std::get_if<Literal>(&operands[i].content);
      if (turn != (literal == nullptr ? Typed : is_float(literal->numbers.dtype()) ? Real : Whole))
        continue;
      if (literal != nullptr) dtypes[i] = literal_type(literal->numbers, op, i, dtypes);
      inputs[i] = resolve(operands[i], dtypes[i]);
      dtypes[i] = dtype_of(inputs[i]);
    }
  }
  return inputs;
}

DType State::dtype_of(Text name) {
  const tenon::Value* value = checker.find(name);
  const Node* holder = value->producer();
  if (holder != nullptr && (holder->is("Map") || holder->is("Maps"))) value = holder->input();
  const DType dtype = onnx::is_compound(value) ? onnx::kind_of(value).dtype : value->dtype();
  return dtype == DType::StringId ? DType::String : dtype;
}

std::string State::type_of(Text name) {
  const tenon::Value* value = checker.find(name);
  const std::string element(tenon::name_of(dtype_of(name)));
  if (!onnx::is_compound(value)) return element + list_text(value->shape());
  return fmt::format("{} of {}", value->producer()->op().name, element);
}

Graph::Values State::in_call(const std::string& name, const Operands& operands,
                             const std::function<Values()>& body) try {
  return body();
} catch (const InternalError&) {
  throw;
} catch (const Error& error) {
  const auto describe = [&](const Operand& operand) -> std::string {
    if (const auto* value = std::get_if<Value>(&operand.content)) return value->type();
    if (const auto* tensor = std::get_if<Tensor>(&operand.content))
      return type_text(tensor->dtype(), tensor->shape());
    const auto* literal = std::get_if<Literal>(&operand.content);
    if (literal == nullptr) return "none";
    return literal->numbers.shape().empty() ? "number" : "list";
  };
  fail("{}({}): {}", name, join(operands, ", ", describe), error.what());
}

onnx::Text State::fresh_name(Text hint) {
  return builder.keep(fmt::format("{}#{}", hint, next_number++));
}

onnx::Text State::add_constant(const Tensor& tensor, const std::string& name) {
  check_rank(std::ssize(tensor.shape()));
  const onnx::TensorProto& constant =
      builder.add_constant(name.empty() ? std::string(fresh_name("constant")) : name, tensor);
  checker.add_constant(constant);
  return constant.name;
}

State::Texts State::add(onnx::NodeProto node) {
  try {
    checker.add_node(node);
  } catch (const InternalError&) {
    throw;
  } catch (const Error& error) {
    // The caller names the call, and has never seen the node's name.
    const std::string origin = onnx::origin_of(node).str() + ": ";
    const std::string_view message = error.what();
    fail("{}", message.substr(message.starts_with(origin) ? origin.size() : 0));
  }
  Texts results = node.outputs;
  builder.append(std::move(node));
  return results;
}

State::Texts State::add(Text op, Texts inputs, std::vector<onnx::AttributeProto> attributes,
                        std::size_t result_count) {
  const std::string name = fmt::format("{}_{}", op.substr(op.rfind('.') + 1), next_number++);
  onnx::NodeProto node = builder.make_node(name, op, std::move(inputs), result_count);
  node.attributes = std::move(attributes);
  return add(std::move(node));
}

onnx::Text State::fitted(Text name, const onnx::ValueInfoProto& type) {
  const tenon::Value* value = checker.find(name);
  const DType dtype = onnx::dtype_from_onnx(type.elem_type);
  const std::vector<onnx::Dimension> shape = type.shape.value_or(std::vector<onnx::Dimension>());
  const auto may_be = [](const Size& size, const onnx::Dimension& dimension) {
    return dimension.value < 0 || !equals(size, dimension.value).is_impossible();
  };
  if (onnx::is_compound(value) || value->dtype() != dtype ||
      (type.shape && !std::ranges::equal(value->shape(), shape, may_be))) {
    fail("{} does not fit {}[{}]", type_of(name),
         tenon::name_of(static_cast<DType>(type.elem_type)),
         join(shape, ",", [](const onnx::Dimension& dimension) {
           if (dimension.value >= 0) return std::to_string(dimension.value);
           return std::string(dimension.label.empty() ? "?" : dimension.label);
         }));
  }
  // A Reshape that copies all sizes but one checks that one.
  for (std::size_t axis = 0; axis < shape.size(); ++axis) {
    if (shape[axis].value <= 0 || value->shape()[axis].is_constant()) continue;
    Ints sizes(shape.size(), 0);
    sizes[axis] = shape[axis].value;
    const Tensor list = Tensor::copy_of(TensorView::of(sizes.data(), {std::ssize(sizes)}));
    name = add("Reshape", {name, add_constant(list)})[0];
  }
  return name;
}

onnx::ValueInfoProto State::record_type(Text name, const TensorType& type) {
  onnx::dtype_from_onnx(static_cast<int64_t>(type.dtype));
  check_rank(std::ssize(type.shape));
  for (const TensorInfo::Dimension& dimension : type.shape) {
    const auto* size = std::get_if<int64_t>(&dimension);
    if (size != nullptr && !Range{0, max_dimension}.contains(*size))
      fail("the size {} is outside 0 to {}; give a name for one that varies", *size, max_dimension);
  }
  return builder.record_type(name, type.dtype, type.shape);
}

onnx::AttributeProto State::record(const std::string& name, const Attribute& value) {
  using enum onnx::AttributeProto::Type;
  const auto record_kind = [&]<class Kind>(const Kind& given) -> onnx::AttributeProto {
    if constexpr (std::is_same_v<Kind, DType>) {
      return builder.record(name, static_cast<int64_t>(given));
    } else if constexpr (std::is_same_v<Kind, std::vector<double>>) {
      return {.name = builder.keep(name), .type = Floats, .floats = given};
    } else if constexpr (std::is_same_v<Kind, std::vector<std::string>>) {
      onnx::AttributeProto texts{.name = builder.keep(name), .type = Strings};
      for (const std::string& text : given) texts.strings.push_back(builder.keep(text));
      return texts;
    } else if constexpr (std::is_same_v<Kind, Tensor>) {
      return {.name = builder.keep(name),
              .type = name == "sparse_value" ? SparseValue : TensorValue,
              .tensor = std::make_shared<onnx::TensorProto>(
                  builder.record_tensor(name, Tensor::copy_of(given.view())))};
    } else if constexpr (std::is_same_v<Kind, TensorType>) {
      return {.name = builder.keep(name),
              .type = TypeValue,
              .value_type = std::make_shared<onnx::ValueInfoProto>(record_type(name, given))};
    } else if constexpr (std::is_same_v<Kind, Subgraph>) {
      return record_subgraph(name, given);
    } else {
      return builder.record(name, given);
    }
  };
  return std::visit(record_kind, value);
}

void State::require_outermost(std::string_view what) const {
  if (blocks.size() > 1) fail("cannot {} inside a branch or a body", what);
}

void State::require_new_name(const std::string& name) const {
  if (name.empty()) fail("the name is empty");
  if (names.contains(name)) fail("an input, a variable or a constant has that name already");
}

// Nodes read it under another name, so that an output may take its own.
onnx::Text State::add_input(const std::string& name, const onnx::ValueInfoProto& type,
                            const TensorType& declared) {
  names.insert(name);
  builder.add_input(name, declared.dtype, declared.shape);
  checker.add_parameter(type);
  return add("Identity", {type.name})[0];
}

onnx::ModelFile State::model() const {
  require_outermost("compile a graph");
  GraphBuilder whole = builder;
  for (const auto& [name, value] : contents) whole.add_variable(std::string(name), value);
  for (const auto& [name, value] : outputs) whole.add_output(name, std::string(value));
  return std::move(whole).model();
}

}  // namespace tenon
