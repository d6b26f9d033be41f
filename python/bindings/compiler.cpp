// tenon._compiler: a module of its own, so that a process which only runs models never loads LLVM.
// Its types and its errors are those that tenon._core registers.
#include "tenon/compiler.h"

#include <nanobind/stl/string.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include "builder.h"
#include "calls.h"
#include "compiler/built_graphs.h"
#include "compiler/compile.h"
#include "frontends/onnx/lifters.h"
#include "summary.h"

namespace tenon {
namespace {

/// Each is a name, whether the rest is a path, and that path, a model's bytes or a `Graph`.
Model compile_graphs(const std::vector<std::tuple<std::string, bool, nb::object>>& sources,
                     const Options& options) {
  std::vector<NamedGraph> graphs;
  for (const auto& [name, is_path, source] : sources) {
    if (nb::isinstance<Graph>(source)) {
      graphs.push_back({name, nb::cast<Graph>(source)});
    } else if (is_path) {
      graphs.push_back({name, text_in(nb::cast<nb::bytes>(source))});
    } else {
      graphs.push_back({name, bytes_in(nb::cast<nb::bytes>(source))});
    }
  }
  // With the GIL held, as another thread may be building.
  std::vector<NamedFile> files = files_of(graphs);
  return without_gil([&] { return compile(std::move(files), options); });
}

}  // namespace
}  // namespace tenon

NB_MODULE(_compiler, module) {
  using namespace tenon;
  bind_builder(module);
  bind_summary(module);
  bind_watch(module);
  module.def("operators", [] {
    nb::list names;
    for (const auto& [name, lifter] : onnx::all_lifters().table()) names.append(name);
    return names;
  });
  module.def("compile_file", [](const nb::bytes& path, const Options& options) {
    return without_gil([&, file = text_in(path)] { return compile(file, options); });
  });
  module.def("compile_graphs", compile_graphs);
  module.def("compile_bytes", [](const nb::bytes& onnx, const Options& options) {
    return without_gil([&, bytes = bytes_in(onnx)] { return compile(bytes, options); });
  });
}
