// The compiler's half of the C interface: building graphs, and compiling them or ONNX files.
#include "runtime/c_api.h"

#include <algorithm>
#include <deque>

#include "compiler/options.h"
#include "runtime/c_views.h"
#include "support/text.h"
#include "tenon/c_graph.h"
#include "tenon/graph.h"
#include "tenon/support/dtype.h"

// NOLINTBEGIN(readability-identifier-naming)
struct tenon_value {
  const tenon_graph* owner;
  tenon::Graph::Value value;
};

struct tenon_graph {
  tenon::Graph graph;
  std::deque<tenon_value> values = {};
  /// Those that the caller has been given. Their names point into the keys.
  std::map<tenon::Graph::Dimensions, std::vector<tenon_size>> shapes = {};
};
// NOLINTEND(readability-identifier-naming)

namespace tenon {
namespace {

template <class Work>
tenon_error* building(tenon_graph* handle, Work work) {
  return guarded([&] { work(required(handle, "the graph").graph); });
}

/// For a call that gives one value.
template <class Make>
tenon_error* making(tenon_graph* handle, tenon_value** place, Make make) {
  return building(handle, [&](Graph& graph) {
    required(place, "the place for the value");
    *place = &handle->values.emplace_back(handle, make(graph));
  });
}

void hand_out(tenon_graph* owner, const Graph::Values& values, tenon_value** places) {
  for (const Graph::Value& value : values) *places++ = &owner->values.emplace_back(owner, value);
}

const Graph::Value& value_of(const tenon_graph* owner, const tenon_value* handle,
                             std::string_view what) {
  if (required(handle, what).owner != owner) fail("{} belongs to another graph", what);
  return handle->value;
}

Graph::Operands operands_of(const tenon_graph* owner, tenon_values values, std::string_view what,
                            bool may_leave_out = false) {
  Graph::Operands operands;
  for (const tenon_value* value : required_array(values.items, values.count, "a list of values")) {
    if (value == nullptr && may_leave_out) {
      operands.emplace_back(std::nullopt);
    } else {
      operands.emplace_back(value_of(owner, value, fmt::format("{} {}", what, operands.size())));
    }
  }
  return operands;
}

std::vector<std::string> texts_of(const char* const* texts, std::size_t count) {
  std::vector<std::string> copies;
  for (const char* text : required_array(texts, count, "a list of texts"))
    copies.emplace_back(required_text(text, "a text in a list"));
  return copies;
}

template <class T>
std::vector<T> numbers_of(const T* items, std::size_t count) {
  const std::span<const T> numbers = required_array(items, count, "the list");
  return {numbers.begin(), numbers.end()};
}

Graph::Dimensions dimensions_of(const tenon_size* sizes, std::size_t rank) {
  Graph::Dimensions shape;
  for (const tenon_size& size : required_array(sizes, rank, "a type's shape"))
    size.name != nullptr ? shape.emplace_back(size.name) : shape.emplace_back(size.fixed);
  return shape;
}

Graph::TensorType type_of(const tenon_type& type) {
  const std::optional<DType> dtype = dtype_numbered(type.dtype);
  if (!dtype) fail("{} is not the number of an element type", type.dtype);
  return {*dtype, dimensions_of(type.shape, type.rank)};
}

TensorView view_of(tenon_tensor tensor) {
  if (tensor.name == nullptr) tensor.name = "";
  TensorView view = std::get<TensorView>(CViews().of({&tensor, 1}).begin()->second);
  if (std::ranges::count(view.shape, 0) == 0)
    required_array(static_cast<const char*>(tensor.data), 1, "a tensor's data");
  return view;
}

Graph::Body body_of(tenon_graph* owner, const tenon_body& body) {
  if (body.build == nullptr) fail("a body's function is NULL");
  return [owner, body](const Graph::Values& values) {
    std::vector<tenon_value*> parameters(values.size());
    hand_out(owner, values, parameters.data());
    std::vector<tenon_value*> results(body.result_count);
    const std::unique_ptr<tenon_error, decltype(&tenon_error_free)> error(
        body.build(owner, {parameters.data(), parameters.size()}, results.data(), body.context),
        tenon_error_free);
    if (error) fail("{}", error->message);
    return operands_of(owner, {results.data(), results.size()}, "a body's result");
  };
}

Graph::Body optional_body(tenon_graph* owner, const tenon_body* body) {
  return body != nullptr ? body_of(owner, *body) : nullptr;
}

Graph::Subgraph subgraph_of(tenon_graph* owner, const tenon_subgraph& given) {
  Graph::Subgraph subgraph{.body = body_of(owner, given.body)};
  for (const tenon_type& type :
       required_array(given.parameters, given.parameter_count, "a list of types"))
    subgraph.parameters.push_back(type_of(type));
  return subgraph;
}

Graph::Attribute attribute_of(tenon_graph* owner, const tenon_attribute& given) {
  switch (given.kind) {
    case TENON_INTEGER: return given.integer;
    case TENON_REAL: return given.real;
    case TENON_TEXT: return required_text(given.text, "the text");
    case TENON_INTEGERS: return numbers_of(given.integers, given.count);
    case TENON_REALS: return numbers_of(given.reals, given.count);
    case TENON_TEXTS: return texts_of(given.texts, given.count);
    case TENON_TENSOR: return Tensor::copy_of(view_of(required(given.tensor, "the tensor")));
    case TENON_TYPE: return type_of(required(given.type, "the type"));
    case TENON_SUBGRAPH: return subgraph_of(owner, required(given.subgraph, "the subgraph"));
    default: fail("{} is not the number of a kind of attribute", given.kind);
  }
}

Graph::Attributes attributes_of(tenon_graph* owner, tenon_attributes list) {
  Graph::Attributes attributes;
  for (const tenon_attribute& given :
       required_array(list.items, list.count, "a list of attributes")) {
    const std::string name = required_text(given.name, "an attribute's name");
    in_context("attribute " + name, [&] {
      if (!attributes.emplace(name, attribute_of(owner, given)).second) fail("it is given twice");
    });
  }
  return attributes;
}

std::map<std::string, Graph::Operand> inputs_of(const tenon_graph* owner,
                                                std::span<const tenon_named_value> given) {
  std::map<std::string, Graph::Operand> inputs;
  for (const auto& [name, value] : given) {
    const std::string what = "input " + quote(required_text(name, "an input's name"));
    if (!inputs.emplace(name, value_of(owner, value, what)).second) fail("{} is given twice", what);
  }
  return inputs;
}

Graph::Values chosen(const std::vector<std::pair<std::string, Graph::Value>>& outputs,
                     std::span<const tenon_named_value> wanted) {
  Graph::Values values;
  for (const tenon_named_value& entry : wanted) {
    const std::string_view name = required_text(entry.name, "an output's name");
    const auto found =
        std::ranges::find(outputs, name, &std::pair<std::string, Graph::Value>::first);
    if (found == outputs.end()) {
      fail("the model has no output {}; it has {}", quote(name),
           join(outputs, ", ", [](const auto& output) { return quote(output.first); }));
    }
    values.push_back(found->second);
  }
  return values;
}

const std::vector<tenon_size>& kept_shape(tenon_graph& owner, const Graph::Dimensions& shape) {
  auto& [dimensions, sizes] = *owner.shapes.try_emplace(shape).first;
  sizes.resize(dimensions.size());
  std::ranges::transform(dimensions, sizes.begin(), [](const TensorInfo::Dimension& size) {
    const auto* name = std::get_if<std::string>(&size);
    return name != nullptr ? tenon_size{-1, name->c_str()} : tenon_size{std::get<int64_t>(size)};
  });
  return sizes;
}

NamedGraph named_graph(const tenon_source& source) {
  const std::string name = required_text(source.name, "a graph's name");
  if ((source.graph == nullptr) == (source.path == nullptr))
    fail("graph {} needs exactly one of a graph and a path", quote(name));
  if (source.graph != nullptr) return {name, source.graph->graph};
  return {name, std::string(source.path)};
}

Options options_from_c(const char* json) {
  return options_from_json(json != nullptr ? json : "{}");
}

}  // namespace
}  // namespace tenon

using namespace tenon;

tenon_error* tenon_error_new(const char* message) {
  return guarded([&] { fail("{}", required_text(message, "the message")); });
}

tenon_error* tenon_graph_new(const char* const* plugins, size_t plugin_count, tenon_graph** graph) {
  return guarded([&] {
    required(graph, "the place for the graph") = nullptr;
    *graph = new tenon_graph{Graph(texts_of(plugins, plugin_count))};
  });
}

void tenon_graph_free(tenon_graph* graph) { delete graph; }

tenon_error* tenon_graph_input(tenon_graph* graph, const char* name, tenon_type type,
                               tenon_value** value) {
  return making(graph, value, [&](Graph& built) {
    const auto [dtype, shape] = type_of(type);
    return built.input(required_text(name, "the name"), dtype, shape);
  });
}

tenon_error* tenon_graph_constant(tenon_graph* graph, tenon_tensor tensor, tenon_value** value) {
  return making(graph, value, [&](Graph& built) {
    return built.constant(view_of(tensor), tensor.name != nullptr ? tensor.name : "");
  });
}

tenon_error* tenon_graph_output(tenon_graph* graph, const char* name, const tenon_value* value) {
  return building(graph, [&](Graph& built) {
    built.output(required_text(name, "the name"), value_of(graph, value, "the value"));
  });
}

tenon_error* tenon_graph_variable(tenon_graph* graph, tenon_tensor initial, const tenon_size* shape,
                                  tenon_value** variable) {
  return making(graph, variable, [&](Graph& built) {
    std::optional<Graph::Dimensions> sizes;
    if (shape != nullptr) sizes = dimensions_of(shape, initial.rank);
    return built.variable(required_text(initial.name, "the name"), view_of(initial), sizes);
  });
}

tenon_error* tenon_graph_assign(tenon_graph* graph, const tenon_value* variable,
                                const tenon_value* value) {
  return building(graph, [&](Graph& built) {
    built.assign(value_of(graph, variable, "the variable"), value_of(graph, value, "the value"));
  });
}

tenon_error* tenon_graph_read(tenon_graph* graph, const tenon_value* variable,
                              tenon_value** value) {
  return making(graph, value, [&](Graph& built) {
    return built.read(value_of(graph, variable, "the variable"));
  });
}

tenon_error* tenon_graph_op(tenon_graph* graph, const char* name, tenon_values operands,
                            tenon_attributes attributes, tenon_value** results,
                            size_t result_count) {
  return building(graph, [&](Graph& built) {
    const std::string op = required_text(name, "the operator's name");
    const auto [inputs, settings] = in_context(op, [&] {
      required_array(results, result_count, "the place for the results");
      return std::pair(operands_of(graph, operands, "operand", /*may_leave_out=*/true),
                       attributes_of(graph, attributes));
    });
    hand_out(graph, built.op(op, inputs, settings, result_count), results);
  });
}

tenon_error* tenon_graph_call(tenon_graph* graph, const char* path, const tenon_named_value* inputs,
                              size_t input_count, tenon_named_value* outputs, size_t output_count) {
  return building(graph, [&](Graph& built) {
    const std::string file = required_text(path, "the path");
    const auto given = inputs_of(graph, required_array(inputs, input_count, "a list of inputs"));
    const auto wanted = required_array(outputs, output_count, "a list of outputs");
    const Graph::Values values = chosen(built.call(file, given), wanted);
    for (size_t i = 0; i < output_count; ++i) hand_out(graph, {values[i]}, &outputs[i].value);
  });
}

tenon_error* tenon_graph_if_else(tenon_graph* graph, const tenon_value* condition,
                                 const tenon_body* then_branch, const tenon_body* else_branch,
                                 tenon_value** results) {
  return building(graph, [&](Graph& built) {
    const Graph::Body yes = body_of(graph, required(then_branch, "the first branch"));
    required_array(results, then_branch->result_count, "the place for the results");
    const Graph::Value test = value_of(graph, condition, "the condition");
    hand_out(graph, built.if_else(test, yes, optional_body(graph, else_branch)), results);
  });
}

tenon_error* tenon_graph_loop(tenon_graph* graph, const tenon_value* trips, tenon_values initial,
                              const tenon_body* body, const tenon_body* condition,
                              tenon_value** results) {
  return building(graph, [&](Graph& built) {
    const Graph::Body step = body_of(graph, required(body, "the body"));
    required_array(results, body->result_count, "the place for the results");
    Graph::Operand limit = std::nullopt;
    if (trips != nullptr) limit = value_of(graph, trips, "the number of trips");
    const Graph::Operands first = operands_of(graph, initial, "initial value");
    hand_out(graph, built.loop(limit, first, step, optional_body(graph, condition)), results);
  });
}

tenon_error* tenon_graph_type_of(tenon_graph* graph, const tenon_value* value, tenon_type* type) {
  return guarded([&] {
    const Graph::Value& known = value_of(&required(graph, "the graph"), value, "the value");
    const std::vector<tenon_size>& sizes = kept_shape(*graph, known.shape());
    required(type, "the place for the type") = {static_cast<int32_t>(known.dtype()), sizes.size(),
                                                sizes.data()};
  });
}

tenon_error* tenon_compile(const char* path, const char* options, tenon_model** model) {
  return make_handle(
      model, [&] { return compile(required_text(path, "the path"), options_from_c(options)); });
}

tenon_error* tenon_compile_graph(const tenon_graph* graph, const char* options,
                                 tenon_model** model) {
  return make_handle(
      model, [&] { return compile(required(graph, "the graph").graph, options_from_c(options)); });
}

tenon_error* tenon_compile_graphs(const tenon_source* sources, size_t count, const char* options,
                                  tenon_model** model) {
  return make_handle(model, [&] {
    std::vector<NamedGraph> graphs;
    for (const tenon_source& source : required_array(sources, count, "a list of graphs"))
      graphs.push_back(named_graph(source));
    return compile(graphs, options_from_c(options));
  });
}
