#include "codegen/step_key.h"

#include "tenon/ir/builder.h"
#include "tenon/ir/op.h"

namespace tenon {

std::optional<StepKey> StepKey::of(const Node& node, std::span<const Layout> layouts) {
  StepKey key;
  Numbers numbers;
  // Offsets are left out, since the runtime adds them to the addresses.
  for (const Layout& layout : layouts) {
    key.strides_.push_back(layout.strides);
    for (const Size& stride : layout.strides) key.add_size(stride);
  }
  if (node.op().form == Form::Fused) {
    for (const Value* parameter : node.region().parameters()) key.number_of(parameter, numbers);
    for (const Node* member : node.region().nodes()) key.add(*member, numbers);
    return key;
  }
  for (const Value* input : node.inputs()) {
    const Tensor* tensor = constant_in(input);
    if (tensor == nullptr) continue;
    if (tensor->size() == 1) {
      key.add(*input->producer(), numbers);
    } else if (node.op().form != Form::Family) {
      return std::nullopt;
    }
  }
  key.add(node, numbers);
  return key;
}

void StepKey::add_size(const Size& size) {
  hash_ = hash_combine(hash_, size.hash());
  for (const Size::Term& term : size.terms()) {
    for (const auto& atom : term.factors) {
      ranges_.emplace_back(atom->range.min, atom->range.max, atom->typical);
      for (const Size& operand : atom->operands) add_size(operand);
    }
  }
}

std::size_t StepKey::number_of(const Value* value, Numbers& numbers) {
  const auto [entry, is_new] = numbers.emplace(value, types_.size());
  if (is_new) {
    types_.push_back(value->type);
    for (const Size& size : value->shape()) add_size(size);
  }
  return entry->second;
}

void StepKey::add(const Node& node, Numbers& numbers) {
  Member member{&node.op(), node.attributes, {}, node.output_count()};
  for (const Value* input : node.inputs()) member.inputs.push_back(number_of(input, numbers));
  for (const Value* output : node.outputs()) number_of(output, numbers);
  for (const auto& [name, attribute] : node.attributes.entries()) {
    if (const auto* size = std::get_if<Size>(&attribute)) add_size(*size);
    if (const auto* sizes = std::get_if<Shape>(&attribute)) {
      for (const Size& size : *sizes) add_size(size);
    }
  }
  hash_ = hash_combine(hash_combine(hash_, std::hash<const Op*>{}(member.op)),
                       member.attributes.hash());
  members_.push_back(std::move(member));
}

}  // namespace tenon
