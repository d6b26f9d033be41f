#include "frontends/onnx/lifters.h"

#include <fmt/core.h>

namespace tenon::onnx {
namespace {

Attribute read_attribute(Call& node, const AttributeSpec& spec) {
  switch (spec.kind) {
    case AttributeKind::Int: return Size(node.integer(spec.name));
    case AttributeKind::Ints: return shape_of(node.integers(spec.name));
    case AttributeKind::Float: return node.number(spec.name);
    case AttributeKind::String: return std::string(node.text(spec.name));
    case AttributeKind::DType: return node.dtype(spec.name);
    case AttributeKind::Tensor: break;
  }
  return node.tensor(spec.name);
}

/// Passes inputs and attributes straight to the operator `name`.
Lifter lift_as(std::string name) {
  return [name = std::move(name)](Call& node) {
    Builder& builder = node.builder();
    Attributes attributes;
    for (const AttributeSpec& spec : builder.graph().ops().at(name).attributes) {
      if (node.has(spec.name)) attributes.set(spec.name, read_attribute(node, spec));
    }
    const Terms inputs = node.inputs();
    if (node.output_count() == 1) return Terms{call(name, inputs, std::move(attributes))};
    return terms_of(builder,
                    builder.node(name, {inputs.begin(), inputs.end()}, attributes).outputs());
  };
}

}  // namespace

void Lifters::add_unchanged(std::initializer_list<const char*> names) {
  for (const std::string name : names) table_[name] = lift_as(name.substr(name.rfind('.') + 1));
}

const Lifters& all_lifters() {
  static const Lifters all = [] {
    Lifters lifters;
    for (const auto add : {
             add_elementwise_lifters,
             add_cast_lifters,
             add_language_lifters,
             add_quantised_lifters,
             add_packed_lifters,
             add_microsoft_lifters,
             add_microsoft_quantised_lifters,
             add_microsoft_attention_lifters,
             add_shape_lifters,
             add_indexing_lifters,
             add_reduction_lifters,
             add_normalisation_lifters,
             add_gradient_lifters,
             add_collective_lifters,
             add_requirement_lifters,
             add_matmul_lifters,
             add_window_lifters,
             add_activation_lifters,
             add_resize_lifters,
             add_sampling_lifters,
             add_selection_lifters,
             add_signal_lifters,
             add_einsum_lifters,
             add_recurrent_lifters,
             add_training_lifters,
             add_random_lifters,
             add_ml_lifters,
             add_estimator_lifters,
             add_string_lifters,
             add_flex_attention_lifters,
             add_paged_attention_lifters,
             add_gguf_lifters,
             add_sequence_lifters,
             add_control_flow_lifters,
             add_map_lifters,
             add_retired_lifters,
         }) {
      add(lifters);
    }
    return lifters;
  }();
  return all;
}

std::string qualified_name(const NodeProto& node) {
  return fmt::format("{}{}{}", node.domain, node.domain.empty() ? "" : ".", node.op_type);
}

Lifter find_lifter(const NodeProto& node, const Registry& ops) {
  const std::string name = qualified_name(node);
  const auto found = all_lifters().table().find(name);
  if (found != all_lifters().table().end()) return found->second;
  return !node.domain.empty() && ops.find(name) != nullptr ? lift_as(name) : Lifter();
}

}  // namespace tenon::onnx
