#include "compiler/signature.h"

#include <algorithm>

#include "compiler/replaceable_weights.h"
#include "ir/editing.h"
#include "support/error.h"
#include "support/tensor_data.h"
#include "support/text.h"

namespace tenon {
namespace {

std::vector<std::unique_ptr<plan::DimensionT>> describe(const Shape& shape,
                                                        const std::vector<std::string>& labels) {
  std::vector<std::unique_ptr<plan::DimensionT>> dimensions;
  for (std::size_t axis = 0; axis < shape.size(); ++axis) {
    plan::DimensionT& dimension = *dimensions.emplace_back(std::make_unique<plan::DimensionT>());
    dimension.size = shape[axis].is_constant() ? shape[axis].constant() : -1;
    if (dimension.size >= 0) continue;
    dimension.name =
        axis < labels.size() && !labels[axis].empty() ? labels[axis] : shape[axis].str();
  }
  return dimensions;
}

std::vector<std::unique_ptr<plan::CompoundT>> describe(const std::vector<CompoundPort>& ports) {
  std::vector<std::unique_ptr<plan::CompoundT>> compounds;
  for (const CompoundPort& port : ports) {
    plan::CompoundT& compound = *compounds.emplace_back(std::make_unique<plan::CompoundT>());
    compound.name = port.name;
    compound.item_table = port.table;
    compound.presence = port.presence;
    compound.keys = port.keys;
    compound.rank = port.rank;
    compound.has_item_shape = port.item_shape.has_value();
    compound.item_shape = describe(port.item_shape.value_or(Shape()), {});
  }
  return compounds;
}

/// Whether `next` is `current` and more, in at least one branch.
bool grows(const Size& next, const Size& current) {
  const Atom* choice = next.as_atom();
  if (choice != nullptr && choice->kind == Atom::Kind::IfZero) {
    return grows(choice->operands[1], current) || grows(choice->operands[2], current);
  }
  if (choice != nullptr && choice->kind == Atom::Kind::Broadcast) return false;
  std::set<std::string> symbols;
  collect_symbols(next, symbols);
  return next != current && symbols.contains(current.str());
}

/// A dimension of one of the caller's inputs that is the same as `size`, or that an operator needs
/// to be.
std::optional<plan::Pair> find_source(const IrGraph& graph, const Size& size,
                                      const plan::ProgramT& program) {
  const std::vector<Value*> parameters = graph.body().parameters();
  const auto is_tied = [&](const Size& other) {
    const Condition broadcasts =
        either(either(equals(size, 1), equals(other, 1)), equals(size, other));
    const Condition reversed =
        either(either(equals(other, 1), equals(size, 1)), equals(size, other));
    return other == size || std::ranges::any_of(graph.body().checks(), [&](const Check& check) {
             const Size& found = check.condition.violation;
             return found == equals(size, other).violation || found == broadcasts.violation ||
                    found == reversed.violation;
           });
  };
  for (int i = 0; i < std::ssize(parameters); ++i) {
    const Shape& shape = parameters[i]->shape();
    const auto axis = std::ranges::find_if(
        shape, [&](const Size& other) { return !other.is_constant() && is_tied(other); });
    if (axis == shape.end() || is_state(graph, i) || !graph.inputs[i].has_rank) continue;
    const auto input = std::ranges::find(program.inputs, graph.inputs[i].name,
                                         [](const auto& port) { return port->name; });
    return plan::Pair(static_cast<int>(input - program.inputs.begin()),
                      static_cast<int>(axis - shape.begin()));
  }
  return std::nullopt;
}

void set_default(plan::InputT& input, const Tensor& value, WeightPool& weights,
                 std::optional<int64_t> replaceable = std::nullopt) {
  input.default_offset = replaceable ? weights.use_replaceable(*replaceable) : weights.add(value);
  input.default_shape = value.shape();
}

/// Whether `initial` is the zeros that the state would start as without it. It then takes no room
/// in the file, and leaves the first run free to choose sizes such as the batch.
bool is_implied(const Tensor& initial, const plan::InputT& state) {
  for (std::size_t axis = 0; axis < state.shape.size(); ++axis) {
    const bool starts_empty = state.shape[axis]->size < 0 && state.first_sizes[axis].first() < 0;
    if (starts_empty && initial.shape()[axis] != 0) return false;
  }
  return std::ranges::all_of(bytes_in(initial), [](std::byte byte) { return byte == std::byte{}; });
}

void describe_initial_value(const Tensor& initial, const Type& type, plan::InputT& state,
                            WeightPool& weights) {
  if (is_implied(initial, state)) return;
  const auto fits = [](const Size& size, int64_t given) {
    return !size.is_constant() || size.constant() == given;
  };
  if (!std::ranges::equal(type.shape, initial.shape(), fits)) {
    fail("state {}: its initializer is {}, which does not fit {}", quote(state.name),
         type_text(initial.dtype(), initial.shape()), type.str());
  }
  set_default(state, initial, weights);
}

void describe_state(const IrGraph& graph, std::size_t output, Company company,
                    const plan::ProgramT& program, plan::InputT& state, WeightPool& weights) {
  const int input = graph.outputs[output].input;
  const std::optional<Tensor>& initial = graph.inputs[input].fallback;
  const Type& type = graph.body().parameters()[input]->type;
  const Shape& current = type.shape;
  const Shape& next = graph.body().results()[output]->shape();
  state.is_state = true;
  for (int axis = 0; axis < std::ssize(current); ++axis) {
    std::optional<plan::Pair> source;
    if (grows(next[axis], current[axis])) {
      if (state.growing_axis < 0) state.growing_axis = axis;
    } else if (!current[axis].is_constant()) {
      source = find_source(graph, current[axis], program);
      if (!source && !initial && company == Company::None && next[axis] == current[axis]) {
        fail("state {}: no input gives the size {}; fix it with the `dims` option (--dim)",
             quote(state.name), quote(state.shape[axis]->name));
      }
    }
    state.first_sizes.push_back(source.value_or(plan::Pair(-1, -1)));
  }
  if (initial) describe_initial_value(*initial, type, state, weights);
}

void describe_inputs(const IrGraph& general, plan::ProgramT& program, WeightPool& weights,
                     const ReplaceableWeights* replaceable) {
  const std::vector<Value*> parameters = general.body().parameters();
  for (std::size_t i = 0; i < parameters.size(); ++i) {
    const GraphInput& given = general.inputs[i];
    plan::InputT& input = *program.inputs.emplace_back(std::make_unique<plan::InputT>());
    input.name = given.name;
    input.dtype = static_cast<int>(parameters[i]->dtype());
    input.has_rank = given.has_rank;
    if (given.has_rank) input.shape = describe(parameters[i]->shape(), given.labels);
    input.is_overwritten = given.donated;
    if (!given.fallback || is_state(general, static_cast<int>(i))) continue;
    set_default(input, *given.fallback, weights,
                replaceable != nullptr ? replaceable->number_of(given.name) : std::nullopt);
  }
}

bool has_one_rank(std::span<const IrGraph* const> variants, std::size_t output) {
  const IrGraph& usual = *variants.front();
  const auto varies = [&](const CompoundPort& port) {
    return port.name == usual.outputs[output].name && !port.rank.empty();
  };
  const auto agrees = [&](const IrGraph* other) {
    return other->body().results()[output]->rank() == usual.body().results()[output]->rank();
  };
  return std::ranges::none_of(usual.compound_outputs, varies) &&
         std::ranges::all_of(variants, agrees);
}

void describe_outputs(std::span<const IrGraph* const> variants, Company company,
                      plan::ProgramT& program, WeightPool& weights) {
  const IrGraph& usual = *variants.front();
  const IrGraph& general = *variants.back();
  for (std::size_t i = 0; i < usual.outputs.size(); ++i) {
    const Type& type = usual.body().results()[i]->type;
    plan::OutputT& output = *program.outputs.emplace_back(std::make_unique<plan::OutputT>());
    output.name = usual.outputs[i].name;
    output.dtype = static_cast<int>(type.dtype);
    output.has_rank = has_one_rank(variants, i);
    if (output.has_rank) output.shape = describe(type.shape, {});
    output.input = general.outputs[i].input;
    if (usual.outputs[i].kind == GraphOutput::Kind::Alias) {
      output.kind = plan::OutputKind::Alias;
      program.inputs[output.input]->is_overwritten = true;
    } else if (usual.outputs[i].kind == GraphOutput::Kind::State) {
      output.kind = plan::OutputKind::State;
      describe_state(usual, i, company, program, *program.inputs[output.input], weights);
    }
  }
}

}  // namespace

void describe_signature(std::span<const IrGraph* const> variants, Company company,
                        plan::ProgramT& program, WeightPool& weights,
                        const ReplaceableWeights* replaceable) {
  const IrGraph& usual = *variants.front();
  const IrGraph& general = *variants.back();
  for (const IrGraph* other : variants) {
    if (!std::ranges::equal(usual.outputs, other->outputs, {}, &GraphOutput::name,
                            &GraphOutput::name)) {
      fail("whether an output is optional depends on the inputs' sizes or defaults; fix them");
    }
    // They share one pool, which grew as they were imported.
    if (other->strings.size() > program.strings.size()) program.strings = other->strings;
  }
  describe_inputs(general, program, weights, replaceable);
  describe_outputs(variants, company, program, weights);
  program.compound_inputs = describe(general.compound_inputs);
  program.compound_outputs = describe(general.compound_outputs);
  for (const auto& [name, text] : usual.metadata) {
    plan::MetadataT& entry = *program.metadata.emplace_back(std::make_unique<plan::MetadataT>());
    entry.name = name;
    entry.text = text;
  }
}

}  // namespace tenon
