#include "builder.h"

#include <nanobind/stl/map.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/variant.h>
#include <nanobind/stl/vector.h>

#include <algorithm>

#include "calls.h"
#include "compiler/compile.h"
#include "frontends/builder/graph_builder.h"
#include "support/error.h"

namespace tenon {
namespace {

void add_input(GraphBuilder& builder, const std::string& name, int64_t element_type,
               const std::vector<GraphBuilder::Dimension>& shape) {
  builder.add_input(name, onnx::dtype_from_onnx(element_type), shape);
}

void add_constant(GraphBuilder& builder, const std::string& name, int64_t element_type,
                  const Ints& shape, const nb::bytes& elements) {
  const Tensor tensor(onnx::dtype_from_onnx(element_type), shape);
  ensure(std::ssize(bytes_in(elements)) == tensor.bytes(), "a constant's bytes do not fill it");
  std::ranges::copy(bytes_in(elements), tensor.data());
  builder.add_constant(name, tensor);
}

Model compile_built(const GraphBuilder& builder, const Options& options) {
  onnx::ModelFile model = builder.model();  // with the GIL held, as another thread may be building
  return without_gil([&] { return compile(std::move(model), options); });
}

}  // namespace

void bind_builder(nb::module_& module) {
  nb::class_<GraphBuilder>(module, "GraphBuilder")
      .def(nb::init())
      .def("add_input", add_input)
      .def("add_constant", add_constant)
      .def("add_node", &GraphBuilder::add_node)
      .def("add_output", &GraphBuilder::add_output)
      .def("compile", compile_built);
}

}  // namespace tenon
