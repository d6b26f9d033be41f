// The graphs that go into one file. Each is compiled on its own, and they meet in their weights,
// which the file stores once, and in their variables, which a session holds once.
//
// To each graph, a variable is state: its old value is an input, and its new one an output, which
// is the old one if the graph only reads it. So the memory passes and the checker take it to be
// live before and after a run, and need not know which other graph comes between.
#pragma once

#include "frontends/onnx/model_file.h"
#include "tenon/compiler.h"

namespace tenon {

struct NamedFile {
  /// Empty for a model's only graph.
  std::string name;
  onnx::ModelFile file;
};

class Sources {
 public:
  /// Finds the variables. With several graphs, `state` may pair one's output with another's input.
  Sources(std::vector<NamedFile> graphs, const Options& options);

  std::vector<NamedFile>& graphs() { return graphs_; }
  /// With the graph's own aliases, and without what names another's inputs, outputs or sizes.
  Options options_for(const NamedFile& graph, Options options) const;
  /// For messages. Empty for a model's only graph.
  static std::string context_of(const NamedFile& graph);

 private:
  void share_variables(const Options& options);

  std::vector<NamedFile> graphs_;
  std::map<std::string, std::string> state_;  // the files point into it
};

/// Refuses graphs that disagree on a variable's type or initial value.
void check_variables(std::span<const IrGraph* const> graphs);

}  // namespace tenon
