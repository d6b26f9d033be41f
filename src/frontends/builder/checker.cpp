#include "frontends/builder/checker.h"

#include "frontends/onnx/compounds.h"
#include "frontends/onnx/forks.h"
#include "frontends/onnx/lifters.h"
#include "frontends/onnx/unsupported.h"
#include "support/error.h"

namespace tenon {

Checker::Checker(onnx::ModelFile empty, Registry ops, const Evaluate& evaluate)
    : file_(std::move(empty)),
      ops_(std::move(ops)),
      options_{.served = {.is_expected = true},
               .evaluate = [this, evaluate](Value* value) { return evaluate(value, ops_); }},
      result_{IrGraph(ops_)},
      import_{file_, options_, result_},
      top_(import_) {}

// An inner region reads the values of those around it, so it must go first.
Checker::~Checker() {
  while (!subgraphs_.empty()) close_subgraph();
}

Size Checker::size_for(const onnx::Dimension& dimension) {
  if (dimension.value >= 0) return dimension.value;
  const bool says_nothing = dimension.label.empty() || dimension.label == "?";
  const auto [entry, is_new] = symbols_.try_emplace(dimension.label);
  if (is_new || says_nothing) {
    entry->second = result_.graph.new_symbol(says_nothing ? "n" : dimension.label);
    import_.input_symbols.insert(entry->second.str());
  }
  return entry->second;
}

void Checker::add_parameter(const onnx::ValueInfoProto& parameter) {
  Type type{onnx::dtype_from_onnx(parameter.elem_type), {}};
  for (const onnx::Dimension& dimension : parameter.shape.value_or(std::vector<onnx::Dimension>()))
    type.shape.push_back(size_for(dimension));
  scope().define(parameter.name, scope().region().add_parameter(type));
}

void Checker::add_parameter_like(onnx::Text name, onnx::Text example) {
  Value* value = scope().lookup(example);
  scope().define(name,
                 onnx::is_compound(value) ? value : scope().region().add_parameter(value->type));
}

void Checker::add_constant(const onnx::TensorProto& constant) {
  Builder builder(result_.graph);
  top_.define(constant.name, file_.constant(builder, constant));
}

void Checker::add_function(const onnx::FunctionProto& function) {
  import_.functions[{function.domain, function.name, function.overload}] =
      &functions_.emplace_back(function);
}

void Checker::add_node(const onnx::NodeProto& node) {
  if (import_.function_for(node) == nullptr && !onnx::find_lifter(node, ops_))
    fail("there is no such operator, or Tenon does not support it");
  import_.nodes_left = onnx::max_nodes;
  onnx::import_nodes(scope(), {{&node}, {node.outputs.begin(), node.outputs.end()}}, node.outputs);
}

void Checker::refuse_unsupported(onnx::ModelFile& model) {
  onnx::Import import{model, options_, result_};
  for (const onnx::FunctionProto& function : model.proto().functions)
    import.functions[{function.domain, function.name, function.overload}] = &function;
  onnx::refuse_unsupported(import, onnx::output_names(model.proto().graph));
}

void Checker::open_subgraph() { subgraphs_.emplace_back(scope()); }

}  // namespace tenon
