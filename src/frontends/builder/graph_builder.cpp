#include "frontends/builder/graph_builder.h"

#include <fmt/format.h>

#include "frontends/onnx/lifters.h"

namespace tenon {

/// Any since 4 would do: from then on, an input may have a default.
constexpr int64_t ir_version = 10;
constexpr int64_t newest_ml_opset = 5;

GraphBuilder::GraphBuilder()
    : model_{.ir_version = ir_version,
             .opsets = {{"", onnx::newest_opset},
                        {"ai.onnx.ml", newest_ml_opset},
                        {"ai.tenon", 1},
                        {"com.microsoft", 1}}} {}

void GraphBuilder::add_input(const std::string& name, DType dtype,
                             const std::vector<Dimension>& shape) {
  model_.graph.inputs.push_back(record_type(name, dtype, shape));
}

const onnx::TensorProto& GraphBuilder::add_constant(const std::string& name, const Tensor& tensor) {
  return model_.graph.initializers.emplace_back(record_tensor(name, tensor));
}

std::vector<std::string> GraphBuilder::add_node(const std::string& name, const std::string& op,
                                                const std::vector<std::string>& inputs,
                                                const std::map<std::string, Attribute>& attributes,
                                                std::size_t result_count) {
  onnx::NodeProto node = make_node(name, op, {}, result_count);
  for (const std::string& input : inputs) node.inputs.push_back(keep(input));
  for (const auto& [key, value] : attributes) node.attributes.push_back(record(key, value));
  std::vector<std::string> results(node.outputs.begin(), node.outputs.end());
  append(std::move(node));
  return results;
}

void GraphBuilder::add_output(const std::string& name, const std::string& value) {
  const onnx::Text kept = keep(name);
  append({.name = kept, .op_type = "Identity", .inputs = {keep(value)}, .outputs = {kept}});
  model_.graph.outputs.push_back({.name = kept});
}

void GraphBuilder::add_variable(const std::string& name, onnx::Text last_value) {
  // Two variables may end with one value, so each gets a name of its own for it.
  onnx::NodeProto last = make_node(name, "Identity", {last_value}, 1);
  model_.graph.variables.emplace(last.outputs[0], last.name);
  append(std::move(last));
}

void GraphBuilder::add_function(onnx::FunctionProto function) {
  model_.functions.push_back(std::move(function));
}

onnx::NodeProto GraphBuilder::make_node(onnx::Text name, onnx::Text op,
                                        std::vector<onnx::Text> inputs, std::size_t result_count) {
  onnx::NodeProto node{.name = keep(name), .op_type = keep(op), .inputs = std::move(inputs)};
  if (const std::size_t dot = node.op_type.rfind('.'); dot != onnx::Text::npos) {
    node.domain = node.op_type.substr(0, dot);
    node.op_type.remove_prefix(dot + 1);
  }
  for (std::size_t i = 0; i < result_count; ++i)
    node.outputs.push_back(keep(fmt::format("{}/{}.{}", name, nodes_made_, i)));
  ++nodes_made_;
  return node;
}

void GraphBuilder::append(onnx::NodeProto node) {
  (open_.empty() ? model_.graph : open_.back()).nodes.push_back(std::move(node));
}

onnx::GraphProto GraphBuilder::close_subgraph() {
  onnx::GraphProto graph = std::move(open_.back());
  open_.pop_back();
  return graph;
}

onnx::ModelFile GraphBuilder::model() const& { return GraphBuilder(*this).model(); }

onnx::ModelFile GraphBuilder::model() && {
  return onnx::ModelFile::from_proto(std::move(model_), texts_);
}

// Integers are recorded as floats too, since code writes `alpha=1` for 1.0.
onnx::AttributeProto GraphBuilder::record(const std::string& name, const Attribute& value) {
  using enum onnx::AttributeProto::Type;
  if (const auto* number = std::get_if<double>(&value))
    return {.name = keep(name), .type = Float, .floats = {*number}};
  if (const auto* text = std::get_if<std::string>(&value))
    return {.name = keep(name), .type = String, .strings = {keep(*text)}};
  const auto* one = std::get_if<int64_t>(&value);
  const Ints list = one != nullptr ? Ints{*one} : std::get<Ints>(value);
  return {.name = keep(name),
          .type = one != nullptr ? Int : IntList,
          .floats = {list.begin(), list.end()},
          .ints = list};
}

onnx::TensorProto GraphBuilder::record_tensor(onnx::Text name, const Tensor& tensor) {
  if (tensor.dtype() != DType::String) return {.name = keep(name), .decoded = tensor};
  // Only the importer can give strings their numbers.
  onnx::TensorProto proto{
      .name = keep(name), .data_type = static_cast<int64_t>(DType::String), .dims = tensor.shape()};
  for (const std::string_view text : tensor.values<std::string_view>())
    proto.strings.push_back(keep(text));
  return proto;
}

onnx::ValueInfoProto GraphBuilder::record_type(onnx::Text name, DType dtype,
                                               const std::vector<Dimension>& shape) {
  std::vector<onnx::Dimension> dimensions;
  for (const Dimension& dimension : shape) {
    const auto* label = std::get_if<std::string>(&dimension);
    dimensions.push_back(label != nullptr ? onnx::Dimension{.label = keep(*label)}
                                          : onnx::Dimension{.value = std::get<int64_t>(dimension)});
  }
  return {.name = keep(name),
          .is_tensor = true,
          .elem_type = static_cast<int64_t>(dtype),
          .shape = std::move(dimensions)};
}

}  // namespace tenon
