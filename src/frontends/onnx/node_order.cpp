#include "frontends/onnx/node_order.h"

#include <unordered_map>

#include "support/error.h"
#include "support/text.h"

namespace tenon::onnx {

std::vector<Text> names_read_by(const NodeProto& node) {
  std::vector<Text> names = node.inputs;
  for (const AttributeProto& attribute : node.attributes) {
    if (!attribute.graph) continue;
    std::unordered_set<Text> local;
    std::vector<Text> read = output_names(*attribute.graph);
    for (const ValueInfoProto& input : attribute.graph->inputs) local.insert(input.name);
    for (const TensorProto& tensor : attribute.graph->initializers) local.insert(tensor.name);
    for (const NodeProto& inner : attribute.graph->nodes) {
      local.insert(inner.outputs.begin(), inner.outputs.end());
      read = concatenated(std::move(read), names_read_by(inner));
    }
    for (const Text name : read) {
      if (local.insert(name).second) names.push_back(name);
    }
  }
  std::erase(names, "");
  return names;
}

namespace {

class Sorter {
 public:
  explicit Sorter(const GraphProto& graph) : graph_(graph), needs_(graph.nodes.size()) {
    for (const ValueInfoProto& input : graph.inputs) inputs_.insert(input.name);
    for (std::size_t i = 0; i < graph.nodes.size(); ++i) {
      for (const Text name : graph.nodes[i].outputs) {
        if (!name.empty() && !producers_.emplace(name, i).second) {
          fail("{}: the value {} is defined twice", origin_of(graph.nodes[i]).str(), quote(name));
        }
      }
    }
  }

  NodeOrder run(std::vector<Text> wanted) {
    std::vector<State> states(graph_.nodes.size(), State::Unneeded);
    while (!wanted.empty()) {
      const Text name = wanted.back();
      wanted.pop_back();
      order_.used.insert(name);
      const auto producer = producers_.find(name);
      if (producer == producers_.end() || states[producer->second] != State::Unneeded) continue;
      states[producer->second] = State::Waiting;
      needs_[producer->second] = names_read_by(graph_.nodes[producer->second]);
      wanted = concatenated(std::move(wanted), needs_[producer->second]);
    }
    for (std::size_t i = 0; i < states.size(); ++i) {
      if (states[i] == State::Waiting) place(i, states);
    }
    return std::move(order_);
  }

 private:
  enum class State : std::uint8_t { Unneeded, Waiting, Open, Placed };

  // With a stack of its own, since a chain of nodes can be longer than the call stack allows.
  void place(std::size_t first, std::vector<State>& states) {
    for (std::vector<std::size_t> path{first}; !path.empty();) {
      const std::size_t node = path.back();
      states[node] = State::Open;
      if (needs_[node].empty()) {
        states[node] = State::Placed;
        order_.nodes.push_back(&graph_.nodes[node]);
        path.pop_back();
        continue;
      }
      const auto producer = producers_.find(needs_[node].back());
      needs_[node].pop_back();
      if (producer == producers_.end()) continue;
      // An output may take an input's name, which until then is the input's.
      if (producer->second > node && inputs_.contains(producer->first)) continue;
      if (states[producer->second] == State::Open) {
        fail("the graph has a cycle: {} depends on its own result {}",
             origin_of(graph_.nodes[producer->second]).str(), quote(producer->first));
      }
      if (states[producer->second] == State::Waiting) path.push_back(producer->second);
    }
  }

  const GraphProto& graph_;
  std::unordered_set<Text> inputs_;
  std::unordered_map<Text, std::size_t> producers_;
  std::vector<std::vector<Text>> needs_;
  NodeOrder order_;
};

}  // namespace

NodeOrder order_nodes(const GraphProto& graph, const std::vector<Text>& outputs) {
  return Sorter(graph).run(outputs);
}

std::vector<Text> output_names(const GraphProto& graph) {
  std::vector<Text> names;
  names.reserve(graph.outputs.size());
  for (const ValueInfoProto& output : graph.outputs) names.push_back(output.name);
  return names;
}

Origin origin_of(const NodeProto& node) {
  const Text name = node.name.empty() && !node.outputs.empty() ? node.outputs[0] : node.name;
  return {std::string(name), std::string(node.op_type)};
}

}  // namespace tenon::onnx
