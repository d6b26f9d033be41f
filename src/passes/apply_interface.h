// What the caller and the model may do with each other's memory.
#pragma once

#include "tenon/ir/graph.h"

namespace tenon {

struct Interface {
  struct Port {
    std::string name;
    GraphOutput::Kind kind;
    /// The input whose buffer an alias is left in, or that state is fed to.
    std::string input;
    /// Whether the graph lacks that input, as it assigns a variable that only others read.
    bool is_unread = false;
  };

  std::vector<Port> outputs;
  std::set<std::string> donated;

  /// The values that the graph must compute, in order.
  std::vector<std::string> output_names() const;
  /// The inputs that must stay inputs, even if they have a default.
  std::set<std::string> written_inputs() const;
};

/// Marks the inputs and outputs of a graph that was imported with the interface's names.
void apply_interface(IrGraph& graph, const Interface& interface);

}  // namespace tenon
