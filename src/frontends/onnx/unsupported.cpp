#include "frontends/onnx/unsupported.h"

#include <algorithm>

#include "frontends/onnx/lifters.h"
#include "support/error.h"
#include "support/text.h"

namespace tenon::onnx {
namespace {

void check_opset(const Opsets& opsets) {
  const auto found = opsets.find("");
  if (found != opsets.end() && (found->second < 1 || found->second > newest_opset)) {
    fail("the model uses opset {}; Tenon reads opsets 1 to {}", found->second, newest_opset);
  }
}

std::string describe(const std::pair<const std::string, std::vector<std::string>>& entry) {
  constexpr int64_t max_named = 3;
  const auto& [op, nodes] = entry;
  const int64_t others = std::ssize(nodes) - max_named;
  return fmt::format("{} ({} {}{})", printable(op), nodes.size() == 1 ? "node" : "nodes",
                     join(part(nodes, 0, max_named), ", ", quote),
                     others > 0 ? fmt::format(" and {} more", others) : "");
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
    fail(
        "unsupported operators: {}. Export the model with standard operators or a function in "
        "their place, add them with a plugin (the `plugins` option, --plugin), or stop before them "
        "with the `outputs` option (--output). In Python, tenon.ort hands such a model to ONNX "
        "Runtime",
        join(unsupported_, "; ", describe));
  }

 private:
  void scan(const GraphProto& graph, const std::vector<Text>& outputs, const Opsets& opsets) {
    const std::vector<const NodeProto*> nodes = order_nodes(graph, outputs).nodes;
    check_opset(opsets);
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
