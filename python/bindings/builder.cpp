#include "builder.h"

#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/variant.h>
#include <nanobind/stl/vector.h>

#include <algorithm>

#include "calls.h"
#include "compiler/compile.h"
#include "frontends/builder/graph_builder.h"
#include "support/error.h"
#include "tenon/graph.h"

namespace tenon {
namespace {

void add_input(GraphBuilder& builder, const std::string& name, int64_t element_type,
               const std::vector<GraphBuilder::Dimension>& shape) {
  builder.add_input(name, onnx::dtype_from_onnx(element_type), shape);
}

Tensor tensor_of(DType dtype, const Ints& shape, const nb::bytes& elements) {
  Tensor tensor(dtype, shape);
  ensure(std::ssize(bytes_in(elements)) == tensor.bytes(), "a constant's bytes do not fill it");
  std::ranges::copy(bytes_in(elements), tensor.data());
  return tensor;
}

void add_constant(GraphBuilder& builder, const std::string& name, int64_t element_type,
                  const Ints& shape, const nb::bytes& elements) {
  builder.add_constant(name, tensor_of(onnx::dtype_from_onnx(element_type), shape, elements));
}

Model compile_built(const GraphBuilder& builder, const Options& options) {
  onnx::ModelFile model = builder.model();  // with the GIL held, as another thread may be building
  return without_gil([&] { return compile(std::move(model), options); });
}

using Literal = Graph::Operand::Literal;

DType dtype_called(const std::string& name) {
  const std::optional<DType> dtype = dtype_named(name);
  if (!dtype) fail("there is no element type {}", name);
  return *dtype;
}

Tensor tensor_of_strings(const Ints& shape, const std::vector<nb::bytes>& strings) {
  std::vector<std::string_view> views;
  views.reserve(strings.size());
  for (const nb::bytes& text : strings) views.emplace_back(text.c_str(), text.size());
  return Tensor::copy_of(TensorView::of(views.data(), shape));
}

Graph::Operand operand_of(nb::handle object) {
  if (nb::isinstance<Graph::Value>(object)) return nb::cast<const Graph::Value&>(object);
  if (nb::isinstance<Literal>(object)) return nb::cast<const Literal&>(object);
  if (object.is_none()) return std::nullopt;
  return nb::cast<const Tensor&>(object);
}

Graph::Operands operands_of(nb::handle objects) {
  Graph::Operands operands;
  for (const nb::handle object : objects) operands.push_back(operand_of(object));
  return operands;
}

Graph::Body body_of(const nb::object& callback) {
  if (callback.is_none()) return nullptr;
  return [callback](const Graph::Values& values) { return operands_of(callback(values)); };
}

Graph::Attribute attribute_of(nb::handle object) {
  if (nb::isinstance<Tensor>(object)) return nb::cast<Tensor>(object);
  if (nb::isinstance<Graph::TensorType>(object)) return nb::cast<Graph::TensorType>(object);
  if (nb::isinstance<Graph::Subgraph>(object)) return nb::cast<Graph::Subgraph>(object);
  using Plain = std::variant<int64_t, double, std::string, Ints, std::vector<double>,
                             std::vector<std::string>>;
  Plain plain;
  if (!nb::try_cast(object, plain)) fail("it cannot be {}", nb::repr(object).c_str());
  return std::visit([](const auto& value) { return Graph::Attribute(value); }, plain);
}

Graph::Values add_op(Graph& graph, const std::string& name, const nb::list& operands,
                     const nb::dict& attributes, std::size_t result_count) {
  Graph::Attributes converted;
  for (const auto& [key, value] : attributes) {
    const auto text = nb::cast<std::string>(key);
    converted[text] = in_context(name + ": attribute " + text,
                                 [&, object = value] { return attribute_of(object); });
  }
  return graph.op(name, operands_of(operands), converted, result_count);
}

auto call_model(Graph& graph, bool is_path, const nb::bytes& model, const nb::dict& inputs) {
  std::map<std::string, Graph::Operand> operands;
  for (const auto& [name, value] : inputs)
    operands.emplace(nb::cast<std::string>(name), operand_of(value));
  return is_path ? graph.call(text_in(model), operands) : graph.call(bytes_in(model), operands);
}

void bind_graph_parts(nb::module_& module) {
  nb::class_<Tensor>(module, "Tensor")
      .def_static("of_bytes",
                  [](const std::string& dtype, const Ints& shape, const nb::bytes& elements) {
                    return tensor_of(dtype_called(dtype), shape, elements);
                  })
      .def_static("of_strings", tensor_of_strings);
  nb::class_<Literal>(module, "Literal").def(nb::init<Tensor>());
  nb::class_<Graph::TensorType>(module, "TensorType")
      .def_static("of", [](const std::string& dtype, const Graph::Dimensions& shape) {
        return Graph::TensorType{dtype_called(dtype), shape};
      });
  nb::class_<Graph::Subgraph>(module, "Subgraph")
      .def_static("of", [](const std::vector<Graph::TensorType>& types, const nb::object& body) {
        return Graph::Subgraph{types, body_of(body)};
      });
  nb::class_<Graph::Value>(module, "Value")
      .def("dtype", [](const Graph::Value& value) { return std::string(name_of(value.dtype())); })
      .def("shape", &Graph::Value::shape)
      .def("type", &Graph::Value::type);
  module.def("element_type_number",
             [](const std::string& dtype) { return static_cast<int>(dtype_called(dtype)); });
  module.def("binary", [](const std::string& name, nb::handle a, nb::handle b) {
    return Graph::binary(name, operand_of(a), operand_of(b));
  });
}

void bind_graph(nb::module_& module) {
  nb::class_<Graph>(module, "Graph")
      .def(nb::init<const std::vector<std::string>&>())
      .def("input",
           [](Graph& graph, const std::string& name, const Graph::TensorType& type) {
             return graph.input(name, type.dtype, type.shape);
           })
      .def("constant", [](Graph& graph, const Tensor& value,
                          const std::string& name) { return graph.constant(value.view(), name); })
      .def("variable",
           [](Graph& graph, const std::string& name, const Tensor& initial,
              const Graph::TensorType& type) {
             return graph.variable(name, initial.view(), type.shape);
           })
      .def("output", [](Graph& graph, const std::string& name,
                        nb::handle value) { graph.output(name, operand_of(value)); })
      .def("assign", [](Graph& graph, const Graph::Value& variable,
                        nb::handle value) { graph.assign(variable, operand_of(value)); })
      .def("read", &Graph::read)
      .def("op", add_op)
      .def("call", call_model)
      .def("if_else",
           [](Graph& graph, nb::handle condition, const nb::object& yes, const nb::object& no) {
             return graph.if_else(operand_of(condition), body_of(yes), body_of(no));
           })
      .def(
          "loop",
          [](Graph& graph, nb::handle trips, const nb::list& initial, const nb::object& body,
             const nb::object& condition) {
            return graph.loop(operand_of(trips), operands_of(initial), body_of(body),
                              body_of(condition));
          },
          nb::arg().none(), nb::arg(), nb::arg(), nb::arg().none());
}

}  // namespace

void bind_builder(nb::module_& module) {
  bind_graph_parts(module);
  bind_graph(module);
  nb::class_<GraphBuilder>(module, "GraphBuilder")
      .def(nb::init())
      .def("add_input", add_input)
      .def("add_constant", add_constant)
      .def("add_node", &GraphBuilder::add_node)
      .def("add_output", &GraphBuilder::add_output)
      .def("compile", compile_built);
}

}  // namespace tenon
