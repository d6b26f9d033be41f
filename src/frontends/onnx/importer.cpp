#include "frontends/onnx/importer.h"

#include <algorithm>

#include "frontends/onnx/expansion.h"
#include "frontends/onnx/ports.h"
#include "frontends/onnx/scope.h"
#include "frontends/onnx/unsupported.h"
#include "support/error.h"

namespace tenon::onnx {
namespace {

/// A graph with no strings lists none, not even the empty one, and its runs then need no pool.
void list_strings(IrGraph& graph, const StringPool& pool) {
  const auto reads_strings = [](const Node* node) {
    return std::ranges::count(node->inputs(), DType::StringId, &Value::dtype) != 0;
  };
  if (graph.compound_inputs.empty() && std::ranges::none_of(all_nodes(graph.body()), reads_strings))
    return;
  for (int64_t id = 0; id < pool.size(); ++id) graph.strings.emplace_back(pool.text(id));
}

/// Goes by the file, and not by the order of importing, which may visit a subgraph several times.
void number_calls(Import& import) {
  std::map<const FunctionProto*, int64_t> counts;
  const std::function<void(const GraphProto&)> visit = [&](const GraphProto& graph) {
    for (const NodeProto& node : graph.nodes) {
      if (const FunctionProto* function = import.function_for(node)) {
        import.call_numbers[&node] = counts[function]++;
      }
      for (const AttributeProto& attribute : node.attributes) {
        if (attribute.graph) visit(*attribute.graph);
      }
    }
  };
  const ModelProto& model = import.file.proto();
  visit(model.graph);
  for (const FunctionProto& function : model.functions) {
    visit(function.body);
    for (const AttributeProto& fallback : function.defaults) {
      if (fallback.graph) visit(*fallback.graph);
    }
  }
}

}  // namespace

Imported import_model(ModelFile& file, const Registry& ops, const ImportOptions& options) {
  const ModelProto& model = file.proto();
  Imported result{IrGraph(ops)};
  Import import{file, options, result};
  for (const FunctionProto& function : model.functions) {
    import.functions[{function.domain, function.name, function.overload}] = &function;
  }
  std::vector<Text> outputs(options.outputs.begin(), options.outputs.end());
  if (outputs.empty()) outputs = output_names(model.graph);
  if (outputs.empty()) fail("the model has no outputs");
  import.nodes_left = node_allowance(import);
  refuse_unsupported(import, outputs);
  number_calls(import);

  Scope scope(import);
  add_inputs(scope);
  add_outputs(scope, outputs, scope.run(outputs));
  list_strings(result.graph, file.strings());
  for (const auto& [key, value] : model.metadata) result.graph.metadata.emplace(key, value);
  return result;
}

}  // namespace tenon::onnx
