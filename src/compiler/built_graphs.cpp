#include "compiler/built_graphs.h"

#include "compiler/compile.h"
#include "compiler/definitions.h"
#include "compiler/model_paths.h"
#include "frontends/builder/graph_state.h"
#include "support/error.h"
#include "support/text.h"

namespace tenon {
namespace {

onnx::ModelFile file_of(const NamedGraph& graph, const Options& options) {
  if (const auto* built = std::get_if<Graph>(&graph.source))
    return Graph::State::of(*built).model();
  if (const auto* path = std::get_if<std::string>(&graph.source))
    return in_context(*path, [&] { return open_model_file(*path, options); });
  return onnx::ModelFile::from_bytes(std::get<std::span<const std::byte>>(graph.source));
}

}  // namespace

// It lies here because a graph's checker needs the compiler, for plugins and to compute constants.
Graph::Graph(const std::vector<std::string>& plugins) {
  const Options options{.plugins = plugins};
  state_ = std::make_shared<State>(
      definitions_with(options, host_backend()).ops,
      [evaluator = evaluator_for(options)](tenon::Value* value, const Registry& ops) {
        return try_evaluate(value, ops, evaluator);
      });
}

std::vector<NamedFile> files_of(const std::vector<NamedGraph>& graphs, const Options& options) {
  std::vector<NamedFile> files;
  for (const NamedGraph& graph : graphs) {
    const std::string context = graph.name.empty() ? "" : "graph " + quote(graph.name);
    files.push_back({graph.name, in_context(context, [&] { return file_of(graph, options); })});
  }
  return files;
}

Model compile(const Graph& graph, const Options& options) {
  return compile(Graph::State::of(graph).model(), options);
}

Model compile(const std::vector<NamedGraph>& graphs, const Options& options) {
  return compile(files_of(graphs, options), options);
}

}  // namespace tenon
