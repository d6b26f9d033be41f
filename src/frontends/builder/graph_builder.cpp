#include "frontends/builder/graph_builder.h"

#include <fmt/format.h>

#include "frontends/onnx/lifters.h"

namespace tenon {

/// Any since 4 would do: from then on, an input may have a default.
constexpr int64_t ir_version = 10;

GraphBuilder::GraphBuilder()
    : model_{.ir_version = ir_version, .opsets = {{"", onnx::newest_opset}, {"ai.tenon", 1}}} {}

void GraphBuilder::add_input(const std::string& name, DType dtype,
                             const std::vector<Dimension>& shape) {
  std::vector<onnx::Dimension> dimensions;
  for (const Dimension& dimension : shape) {
    const auto* label = std::get_if<std::string>(&dimension);
    dimensions.push_back(label != nullptr ? onnx::Dimension{.label = keep(*label)}
                                          : onnx::Dimension{.value = std::get<int64_t>(dimension)});
  }
  model_.graph.inputs.push_back({.name = keep(name),
                                 .is_tensor = true,
                                 .elem_type = static_cast<int64_t>(dtype),
                                 .shape = std::move(dimensions)});
}

void GraphBuilder::add_constant(const std::string& name, const Tensor& tensor) {
  model_.graph.initializers.push_back({.name = keep(name), .decoded = tensor});
}

std::vector<std::string> GraphBuilder::add_node(const std::string& name, const std::string& op,
                                                const std::vector<std::string>& inputs,
                                                const std::map<std::string, Attribute>& attributes,
                                                std::size_t result_count) {
  onnx::NodeProto node{.name = keep(name), .op_type = keep(op)};
  if (const std::size_t dot = node.op_type.rfind('.'); dot != onnx::Text::npos) {
    node.domain = node.op_type.substr(0, dot);
    node.op_type.remove_prefix(dot + 1);
  }
  for (const std::string& input : inputs) node.inputs.push_back(keep(input));
  for (std::size_t i = 0; i < result_count; ++i)
    node.outputs.push_back(keep(fmt::format("{}/{}.{}", name, model_.graph.nodes.size(), i)));
  for (const auto& [key, value] : attributes) node.attributes.push_back(record(key, value));
  const std::vector<onnx::Text>& results = model_.graph.nodes.emplace_back(std::move(node)).outputs;
  return {results.begin(), results.end()};
}

void GraphBuilder::add_output(const std::string& name, const std::string& value) {
  const onnx::Text kept = keep(name);
  model_.graph.nodes.push_back(
      {.name = kept, .op_type = "Identity", .inputs = {keep(value)}, .outputs = {kept}});
  model_.graph.outputs.push_back({.name = kept});
}

onnx::ModelFile GraphBuilder::model() const { return onnx::ModelFile::from_proto(model_, texts_); }

onnx::AttributeProto GraphBuilder::record(const std::string& name, const Attribute& value) {
  using enum onnx::AttributeProto::Type;
  if (const auto* integer = std::get_if<int64_t>(&value))
    return {.name = keep(name), .type = Int, .ints = {*integer}};
  if (const auto* number = std::get_if<double>(&value))
    return {.name = keep(name), .type = Float, .floats = {*number}};
  if (const auto* text = std::get_if<std::string>(&value))
    return {.name = keep(name), .type = String, .strings = {keep(*text)}};
  return {.name = keep(name), .type = IntList, .ints = std::get<Ints>(value)};
}

}  // namespace tenon
