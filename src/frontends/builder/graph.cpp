// A graph's ports, variables and operators, and the models that it inlines.
#include <algorithm>

#include "frontends/builder/graph_state.h"
#include "frontends/builder/inlining.h"
#include "frontends/onnx/compounds.h"
#include "support/error.h"
#include "support/text.h"

namespace tenon {
namespace {

using State = Graph::State;
using onnx::Text;

Tensor host_copy(const TensorView& view) {
  if (!view.location.is_host()) fail("the tensor must lie in the host's memory");
  return Tensor::copy_of(view);
}

/// Leaves `body` with the inputs that are given, and returns their values. The others have
/// initializers, which the importer finds by their names.
State::Texts bind_inputs(State& state, onnx::GraphProto& body,
                         const std::map<std::string, Graph::Operand>& given) {
  for (const auto& [name, operand] : given) {
    if (std::ranges::count(body.inputs, name, &onnx::ValueInfoProto::name) != 0) continue;
    fail("the model has no input {}; it has {}", quote(name),
         join(body.inputs, ", ", [](const auto& input) { return quote(input.name); }));
  }
  std::set<Text> defaults;
  for (const onnx::TensorProto& tensor : body.initializers) defaults.insert(tensor.name);
  std::erase_if(body.inputs, [&](const onnx::ValueInfoProto& input) {
    return defaults.contains(input.name) && !given.contains(std::string(input.name));
  });
  State::Texts values;
  for (const onnx::ValueInfoProto& input : body.inputs) {
    in_context("input " + quote(input.name), [&] {
      const auto operand = given.find(std::string(input.name));
      if (operand == given.end()) fail("it is missing");
      const Text value = state.resolve(operand->second, dtype_numbered(input.elem_type));
      const bool is_plain = !input.is_sequence && !input.is_optional && input.key_type == 0;
      values.push_back(is_plain ? state.fitted(value, input) : value);
    });
  }
  return values;
}

std::vector<std::pair<std::string, Graph::Value>> inline_model(
    State& state, onnx::ModelFile model, const std::map<std::string, Graph::Operand>& inputs) {
  state.checker.refuse_unsupported(model);
  const std::string name = fmt::format("call_{}", state.next_number++);
  std::vector<onnx::FunctionProto> functions = as_functions(model, name, state.builder);
  onnx::GraphProto& body = functions[0].body;
  const State::Texts values = bind_inputs(state, body, inputs);
  for (const onnx::FunctionProto& function : functions) state.checker.add_function(function);
  const State::Texts results = state.add(state.builder.make_node(
      name, fmt::format("{}.{}", inlined_domain, name), values, body.outputs.size()));
  std::vector<std::pair<std::string, Graph::Value>> outputs;
  outputs.reserve(results.size());
  for (std::size_t i = 0; i < results.size(); ++i)
    outputs.emplace_back(body.outputs[i].name, state.handle(results[i]));
  for (onnx::FunctionProto& function : functions) state.builder.add_function(std::move(function));
  return outputs;
}

}  // namespace

DType Graph::Value::dtype() const { return state_->dtype_of(state_->content_of(*this)); }

Graph::Dimensions Graph::Value::shape() const {
  const tenon::Value* value = state_->checker.find(state_->content_of(*this));
  if (onnx::is_compound(value)) fail("the value is a {}, which has no one shape", type());
  Dimensions shape;
  for (const Size& size : value->shape())
    size.is_constant() ? shape.emplace_back(size.constant()) : shape.emplace_back(size.str());
  return shape;
}

std::string Graph::Value::type() const {
  const bool has_ended = std::ranges::count(state_->blocks, block_) == 0;
  return has_ended ? "out of scope" : state_->type_of(state_->content_of(*this));
}

Graph::Value Graph::input(const std::string& name, DType dtype, const Dimensions& shape) {
  return in_context("input " + quote(name), [&] {
    state_->require_outermost("declare it");
    state_->require_new_name(name);
    const TensorType type{dtype, shape};
    return state_->handle(state_->add_input(name, state_->record_type(name, type), type));
  });
}

Graph::Value Graph::constant(const TensorView& value, const std::string& name) {
  return in_context(name.empty() ? "constant" : "constant " + quote(name), [&] {
    if (name.empty()) return state_->outermost_handle(state_->add_constant(host_copy(value)));
    state_->require_new_name(name);
    if (std::ranges::count(state_->outputs, name, &std::pair<std::string, Text>::first) != 0)
      fail("an output has that name already");
    const Text kept = state_->add_constant(host_copy(value), name);
    state_->names.insert(name);
    state_->constant_names.insert(name);
    return state_->outermost_handle(kept);
  });
}

void Graph::output(const std::string& name, const Operand& value) {
  in_context("output " + quote(name), [&] {
    state_->require_outermost("declare it");
    if (name.empty()) fail("the name is empty");
    if (state_->constant_names.contains(name) ||
        std::ranges::count(state_->outputs, name, &std::pair<std::string, Text>::first) != 0)
      fail("an output or a constant has that name already");
    state_->outputs.emplace_back(name, state_->resolve(value));
  });
}

Graph::Value Graph::variable(const std::string& name, const TensorView& initial,
                             const std::optional<Dimensions>& shape) {
  return in_context("variable " + quote(name), [&] {
    state_->require_outermost("declare it");
    state_->require_new_name(name);
    if (initial.dtype == DType::String) fail("only a tensor of numbers can be a variable");
    const TensorType declared{
        initial.dtype, shape.value_or(Dimensions(initial.shape.begin(), initial.shape.end()))};
    const onnx::ValueInfoProto type = state_->record_type(name, declared);
    const Tensor tensor = host_copy(initial);
    if (shape) state_->fitted(state_->add_constant(tensor), type);
    state_->contents[type.name] = state_->add_input(name, type, declared);
    state_->builder.add_constant(name, tensor);
    state_->variables[type.name] = type;
    return state_->handle(type.name, true);
  });
}

void Graph::assign(const Value& variable, const Operand& value) {
  state_->in_call("assign", {variable, value}, [&] {
    const DType dtype = state_->dtype_of(state_->content_of(variable));
    if (!State::is_variable(variable)) fail("only a variable can be assigned");
    const Text name = State::name_of(variable);
    state_->contents[name] =
        state_->fitted(state_->resolve(value, dtype), state_->variables.at(name));
    return Values();
  });
}

Graph::Value Graph::read(const Value& variable) {
  return state_->handle(state_->content_of(variable));
}

Graph::Value Graph::op(const std::string& name, const Operands& operands,
                       const Attributes& attributes) {
  return op(name, operands, attributes, 1)[0];
}

Graph::Values Graph::op(const std::string& name, const Operands& operands,
                        const Attributes& attributes, std::size_t result_count) {
  return state_->in_call(name, operands, [&] {
    if (result_count == 0 || result_count > onnx::max_nodes)
      fail("it cannot have {} results", result_count);
    State::Texts inputs = state_->resolve_inputs(operands, name);
    std::vector<onnx::AttributeProto> recorded;
    for (const auto& [key, value] : attributes) recorded.push_back(state_->record(key, value));
    return state_->handles(state_->add(name, std::move(inputs), std::move(recorded), result_count));
  });
}

Graph::Value Graph::binary(const std::string& name, const Operand& a, const Operand& b) {
  const auto* value = std::get_if<Value>(&a.content);
  if (value == nullptr) value = std::get_if<Value>(&b.content);
  if (value == nullptr) fail("{}: one operand must be a value of a graph", name);
  State& state = State::of(value->graph());
  return state.in_call(name, {a, b}, [&] {
    const DType dtype = value->dtype();
    return state.handles(state.add(name, {state.resolve(a, dtype), state.resolve(b, dtype)}));
  })[0];
}

std::vector<std::pair<std::string, Graph::Value>> Graph::call(
    const Onnx& model, const std::map<std::string, Operand>& inputs) {
  const auto* path = std::get_if<std::string>(&model);
  return in_context(path != nullptr ? "call of " + *path : "call", [&] {
    return inline_model(*state_,
                        path != nullptr ? onnx::ModelFile::open(*path)
                                        : onnx::ModelFile::from_bytes(std::get<1>(model)),
                        inputs);
  });
}

}  // namespace tenon
