#include "tenon/ir/op.h"

#include <algorithm>

#include "support/error.h"

namespace tenon {
namespace {

/// Stands in for the inputs when only the type of an expression is wanted.
class TypesOnly final : public ElementSource {
 public:
  Expr read(const Value& value, const Index& /*index*/) override {
    return Expr::opaque(value.dtype());
  }
  Expr load(const Value& value, const std::vector<Expr>& /*index*/,
            const Expr& /*guard*/) override {
    return read(value, {});
  }
  Expr checked(const Node& /*node*/, const Expr& index, const Size& /*extent*/) override {
    return index;
  }
  Index new_axes(const Shape& extents, const Index& /*index*/) override {
    return index_over(extents);
  }
};

bool is_library_call(const Node& node) {
  return node.op().form == Form::Host || node.op().form == Form::Collective;
}

void infer_elementwise(Inference& in) {
  Shape shape = in.broadcast_inputs();
  Node typed(in.node.op(), in.node.inputs(), in.attributes);
  typed.add_output({in.dtype(), shape});
  TypesOnly source;
  const DType dtype = typed.op().element({typed, Index(shape.size()), source}).dtype();
  in.result(dtype, std::move(shape));
}

}  // namespace

const Op& yield_op() {
  static const Op op{.name = "Yield",
                     .form = Form::Yield,
                     .inputs = {{"results", any_type}},
                     .max_inputs = SIZE_MAX,
                     .infer = [](Inference&) {}};
  return op;
}

Strides strides_needed(const Node& node, std::size_t input) {
  if (is_library_call(node)) return Strides::Dense;
  return node.op().strides ? node.op().strides(node, input) : node.op().input(input).strides;
}

Strides result_strides_needed(const Node& node) {
  if (is_library_call(node)) return Strides::Dense;
  const bool only_moves = node.op().form == Form::Copy || node.op().form == Form::Update;
  return only_moves ? Strides::Any : Strides::UnitInner;
}

bool may_overwrite(const Node& node, std::size_t input) {
  if (node.output_count() != 1) return false;
  const Type& result = node.output()->type;
  if (node.input(input)->type != result) return false;
  if (node.op().form == Form::Collective) return true;
  if (node.op().form != Form::Fused) return node.op().is_elementwise;

  std::set<const Value*> reached{node.region().parameters()[input]};
  for (const Node* inner : node.region().nodes()) {
    const auto is_reached = [&](const Value* value) { return reached.contains(value); };
    if (inner->op().form == Form::Yield || std::ranges::none_of(inner->inputs(), is_reached))
      continue;
    if (!inner->op().is_elementwise || inner->output()->shape() != result.shape) return false;
    reached.insert(inner->output());
  }
  return true;
}

Expr Element::checked(const Expr& position, const Size& extent) const {
  const Expr wide = cast(position, DType::I64);
  if (const Size* size = wide.as_size()) {
    if (known_at_most(0, *size) && known_at_most(*size, extent - 1)) return *size;
    if (known_at_most(*size, -1) && known_at_most(-extent, *size)) return *size + extent;
  }
  return source.checked(node, wide, extent);
}

Definition& Definition::input(std::string name, DTypeSet allowed, Strides strides) {
  op_.inputs.push_back({std::move(name), allowed, std::nullopt, strides});
  ++op_.min_inputs;
  ++op_.max_inputs;
  return *this;
}

Definition& Definition::input(std::string name, std::string_view same_as, Strides strides) {
  const auto earlier = std::ranges::find(op_.inputs, same_as, &InputSpec::name);
  if (earlier == op_.inputs.end()) fail("operator {} has no input {}", op_.name, same_as);
  const std::size_t position = earlier - op_.inputs.begin();
  input(std::move(name), earlier->allowed, strides);
  op_.inputs.back().same_as = position;
  return *this;
}

Definition& Definition::optional() {
  --op_.min_inputs;
  return *this;
}

Definition& Definition::variadic(std::size_t at_least) {
  op_.min_inputs += at_least - 1;
  op_.max_inputs = SIZE_MAX;
  return *this;
}

Definition& Definition::attribute(std::string name, AttributeKind kind) {
  op_.attributes.push_back({std::move(name), kind, std::nullopt});
  return *this;
}

Definition& Definition::attribute(std::string name, Attribute fallback) {
  const auto kind = static_cast<AttributeKind>(fallback.index());
  op_.attributes.push_back({std::move(name), kind, std::move(fallback)});
  return *this;
}

Definition& Definition::regions(std::size_t count) {
  op_.region_count = count;
  return *this;
}

Definition& Definition::infer(std::function<void(Inference&)> inference) {
  op_.infer = std::move(inference);
  return *this;
}

Definition& Definition::commutative() {
  op_.is_commutative = true;
  return *this;
}

Definition& Definition::packing() {
  op_.is_packing = true;
  return *this;
}

Definition& Definition::unpacking() {
  op_.is_unpacking = true;
  return *this;
}

Definition& Definition::repeating() {
  op_.repeats_elements = true;
  return *this;
}

Definition& Definition::random() {
  op_.is_random = true;
  return *this;
}

Definition& Definition::checking_indices() {
  op_.checks_indices = true;
  return *this;
}

Definition& Definition::role(Role role) {
  op_.role = role;
  return *this;
}

Definition& Definition::axes(AxisRule rule) {
  op_.axes = std::move(rule);
  return *this;
}

Definition& Definition::axes(AxisRule::Follow follow) {
  return axes(AxisRule{.follow = std::move(follow)});
}

Definition& Definition::host(std::string kernel) {
  op_.host_kernel = std::move(kernel);
  return form(Form::Host);
}

Definition& Definition::form(Form form) {
  op_.form = form;
  return *this;
}

Definition& Definition::strides(std::function<Strides(const Node&, std::size_t)> strides) {
  op_.strides = std::move(strides);
  return *this;
}

Definition& Definition::set_elementwise(std::function<Expr(const Element&)> compute) {
  op_.is_elementwise = true;
  return infer(infer_elementwise).element(std::move(compute));
}

Definition& Definition::element(std::function<Expr(const Element&)> compute) {
  op_.element = std::move(compute);
  return form(Form::Element);
}

Definition& Definition::view(IndexMap source_index, IndexMap result_index) {
  op_.source_index = std::move(source_index);
  op_.result_index = std::move(result_index);
  op_.element = [](const Element& e) {
    return e.read(0, e.node.op().source_index(e.node, e.index));
  };
  return form(Form::View);
}

Definition& Definition::update(std::size_t domain, std::function<Update(const Element&)> write) {
  op_.update_domain = domain;
  op_.update = std::move(write);
  return form(Form::Update);
}

Definition& Definition::decompose(
    std::function<std::vector<Value*>(Builder&, const Node&)> expand) {
  op_.decompose = std::move(expand);
  return form(Form::Decomposed);
}

Definition& Definition::gathering(std::function<std::vector<Index>(const Node&)> part_origins) {
  op_.part_origins = std::move(part_origins);
  return form(Form::Gathering);
}

Definition& Definition::family(std::string name, std::function<Size(const Node&)> flops) {
  op_.family = std::move(name);
  op_.flops = std::move(flops);
  return form(Form::Family);
}

Op& Registry::add(Op op) {
  const auto [entry, is_new] = ops_.try_emplace(op.name);
  if (!is_new) fail("operator {} is defined twice", op.name);
  return entry->second = std::move(op);
}

const Op* Registry::find(std::string_view name) const {
  const auto found = ops_.find(name);
  return found == ops_.end() ? nullptr : &found->second;
}

const Op& Registry::at(std::string_view name) const {
  const Op* op = find(name);
  if (op == nullptr) fail("unknown operator {}", name);
  return *op;
}

}  // namespace tenon
