// tenon._compiler: a module of its own, so that a process which only runs models never loads LLVM.
// Its types and its errors are those that tenon._core registers.
#include "tenon/compiler.h"

#include <nanobind/stl/string.h>

#include "builder.h"
#include "calls.h"
#include "frontends/onnx/lifters.h"

NB_MODULE(_compiler, module) {
  using namespace tenon;
  bind_builder(module);
  module.def("operators", [] {
    nb::list names;
    for (const auto& [name, lifter] : onnx::all_lifters().table()) names.append(name);
    return names;
  });
  module.def("compile_file", [](const nb::bytes& path, const Options& options) {
    return without_gil([&, file = text_in(path)] { return compile(file, options); });
  });
  module.def("compile_bytes", [](const nb::bytes& onnx, const Options& options) {
    return without_gil([&, bytes = bytes_in(onnx)] { return compile(bytes, options); });
  });
}
