// The options that say what the caller and the model may do with each other's memory.
#pragma once

#include "frontends/onnx/proto.h"
#include "tenon/compiler.h"
#include "tenon/ir/graph.h"

namespace tenon {

class Interface {
 public:
  /// Expands the patterns in `donate`, `alias` and `state`. One that matches nothing is an error.
  Interface(const onnx::GraphProto& model, const Options& options);

  /// The values that the graph must compute, in order.
  std::vector<std::string> output_names() const;
  /// The inputs that must stay inputs, even if they have a default.
  std::set<std::string> written_inputs() const;
  /// Marks the inputs and outputs of a graph that was imported with those names.
  void apply(Graph& graph) const;

 private:
  struct Port {
    std::string name;
    GraphOutput::Kind kind;
    std::string input;
  };

  std::vector<Port> outputs_;
  std::set<std::string> donated_;
};

/// Whether an output of the graph is fed to the input of this number.
bool is_state(const Graph& graph, int input);

}  // namespace tenon
