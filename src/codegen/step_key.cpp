#include "codegen/step_key.h"

#include "tenon/ir/builder.h"
#include "tenon/ir/op.h"

namespace tenon {

std::optional<StepKey> StepKey::of(const Node& node, std::span<const Layout> layouts) {
  StepKey key;
  Numbers numbers;
  // Offsets are left out, since the runtime adds them to the addresses.
  for (const Layout& layout : layouts) key.strides_.push_back(layout.strides);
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

std::size_t StepKey::number_of(const Value* value, Numbers& numbers) {
  const auto [entry, is_new] = numbers.emplace(value, types_.size());
  if (is_new) {
    types_.push_back(value->type);
    for (const Size& size : value->shape()) hash_ = hash_combine(hash_, size.hash());
  }
  return entry->second;
}

void StepKey::add(const Node& node, Numbers& numbers) {
  Member member{&node.op(), node.attributes, {}, node.output_count()};
  for (const Value* input : node.inputs()) member.inputs.push_back(number_of(input, numbers));
  for (const Value* output : node.outputs()) number_of(output, numbers);
  hash_ = hash_combine(hash_combine(hash_, std::hash<const Op*>{}(member.op)),
                       member.attributes.hash());
  members_.push_back(std::move(member));
}

}  // namespace tenon
