#include "frontends/onnx/unsupported.h"

#include <algorithm>

#include "frontends/onnx/lifters.h"
#include "support/error.h"
#include "support/text.h"

namespace tenon::onnx {
namespace {

/// Whether the operator meant before `oldest_opset` what it means since.
bool is_same_in_every_opset(const NodeProto* node) {
  static const std::set<Text> names = {"Constant", "Flatten",   "Gather",   "Identity",
                                       "MatMul",   "Not",       "Shape",    "Size",
                                       "Squeeze",  "Transpose", "Unsqueeze"};
  return !node->domain.empty() || names.contains(node->op_type);
}

void check_opset(const Opsets& opsets, const std::vector<const NodeProto*>& nodes) {
  const auto found = opsets.find("");
  if (found == opsets.end()) return;
  const int64_t opset = found->second;
  if (opset > newest_opset ||
      (opset < oldest_opset && !std::ranges::all_of(nodes, is_same_in_every_opset))) {
    fail("the model uses opset {}; Tenon reads opsets {} to {}", opset, oldest_opset, newest_opset);
  }
}

class SupportScan {
 public:
  explicit SupportScan(const Import& import) : import_(import) {}

  void run(const GraphProto& graph, const std::vector<Text>& outputs) {
    scan(graph, outputs, import_.file.proto().opsets);
    while (!pending_.empty()) {
      const FunctionProto& function = *pending_.back();
      pending_.pop_back();
      scan(function.body, output_names(function.body), function.opsets);
    }
    if (unsupported_.empty()) return;
    fail("unsupported operators: {}", join(unsupported_, "; ", [](const auto& entry) {
           return fmt::format("{} ({} {})", entry.first,
                              entry.second.size() == 1 ? "node" : "nodes",
                              join(entry.second, ", ", quote));
         }));
  }

 private:
  void scan(const GraphProto& graph, const std::vector<Text>& outputs, const Opsets& opsets) {
    const std::vector<const NodeProto*> nodes = order_nodes(graph, outputs).nodes;
    check_opset(opsets, nodes);
    for (const NodeProto* node : nodes) {
      if (const FunctionProto* function = import_.function_for(*node)) {
        if (seen_.insert(function).second) pending_.push_back(function);
      } else if (!find_lifter(*node, import_.result.graph.ops())) {
        unsupported_[qualified_name(*node)].push_back(origin_of(*node).name);
      }
      for (const AttributeProto& attribute : node->attributes) {
        if (attribute.graph) scan(*attribute.graph, output_names(*attribute.graph), opsets);
      }
    }
  }

  const Import& import_;
  std::set<const FunctionProto*> seen_;
  std::vector<const FunctionProto*> pending_;
  std::map<std::string, std::vector<std::string>> unsupported_;
};

}  // namespace

void refuse_unsupported(const Import& import, const std::vector<Text>& outputs) {
  SupportScan(import).run(import.file.proto().graph, outputs);
}

}  // namespace tenon::onnx
