#include "summary.h"

#include <nanobind/stl/optional.h>

#include <algorithm>

#include "calls.h"
#include "compiler/built_graphs.h"
#include "compiler/model_paths.h"
#include "frontends/onnx/model_file.h"

namespace tenon {
namespace {

using namespace onnx;

nb::object shape_of(const ValueInfoProto& port) {
  if (!port.shape) return nb::none();
  nb::list shape;
  for (const auto& [value, label, denotation] : *port.shape)
    shape.append(nb::make_tuple(value, to_str(label), to_str(denotation)));
  return shape;
}

nb::list ports_of(const std::vector<ValueInfoProto>& ports) {
  nb::list list;
  for (const ValueInfoProto& port : ports) {
    list.append(nb::make_tuple(to_str(port.name), port.is_optional, port.is_sequence, port.key_type,
                               port.elem_type, shape_of(port)));
  }
  return list;
}

bool has_attribute(const NodeProto& node, Text name) {
  return std::ranges::count(node.attributes, name, &AttributeProto::name) > 0;
}

/// The values that are lists of maps with strings as their keys.
nb::set maps_of_strings(const GraphProto& graph) {
  nb::set names;
  for (const NodeProto& node : graph.nodes) {
    if (node.op_type != "ZipMap" || !has_attribute(node, "classlabels_strings")) continue;
    for (const Text name : node.outputs) names.add(to_str(name));
  }
  return names;
}

bool draws_without_seed(const GraphProto& graph);

bool draws_without_seed(const NodeProto& node) {
  const Text type = node.op_type;
  // Only a Dropout's third input can switch its training mode on.
  const bool draws = type.starts_with("Random") || type == "Bernoulli" || type == "Multinomial" ||
                     (type == "Dropout" && node.inputs.size() > 2);
  if (draws) return !has_attribute(node, "seed");
  return std::ranges::any_of(node.attributes, [](const AttributeProto& attribute) {
    return attribute.graph && draws_without_seed(*attribute.graph);
  });
}

bool draws_without_seed(const GraphProto& graph) {
  return std::ranges::any_of(graph.nodes,
                             [](const auto& node) { return draws_without_seed(node); });
}

bool draws_without_seed(const ModelProto& model) {
  return draws_without_seed(model.graph) ||
         std::ranges::any_of(model.functions, [](const FunctionProto& function) {
           return draws_without_seed(function.body);
         });
}

nb::dict summary_of(const ModelProto& model) {
  nb::set initializers;
  for (const TensorProto& tensor : model.graph.initializers) initializers.add(to_str(tensor.name));
  nb::dict metadata;
  for (const auto& [key, text] : model.metadata) metadata[to_str(key)] = to_str(text);
  nb::dict summary;
  summary["ir_version"] = model.ir_version;
  summary["model_version"] = model.model_version;
  summary["producer_name"] = to_str(model.producer_name);
  summary["domain"] = to_str(model.domain);
  summary["doc_string"] = to_str(model.doc_string);
  summary["graph_name"] = to_str(model.graph.name);
  summary["graph_doc_string"] = to_str(model.graph.doc_string);
  summary["metadata"] = metadata;
  summary["inputs"] = ports_of(model.graph.inputs);
  summary["outputs"] = ports_of(model.graph.outputs);
  summary["initializers"] = initializers;
  summary["maps_of_strings"] = maps_of_strings(model.graph);
  summary["draws_without_seed"] = draws_without_seed(model);
  return summary;
}

}  // namespace

void bind_summary(nb::module_& module) {
  module.def("summarise_file", [](const nb::bytes& path) {
    const ModelFile file =
        without_gil([name = text_in(path)] { return open_model_file(name, {}); });
    return summary_of(file.proto());
  });
  module.def("summarise_bytes", [](const nb::bytes& onnx) {
    return summary_of(
        without_gil([bytes = Text(onnx.c_str(), onnx.size())] { return parse_model(bytes); }));
  });
  module.def("summarise_graph", [](const Graph& graph) {
    return summary_of(files_of({{"", graph}})[0].file.proto());
  });
}

}  // namespace tenon
