// A recurrent layer decomposes into a Loop. The inputs of all time steps are projected before it by
// one MatMul, which leaves only the product with the state inside.
#include "ops/recurrent.h"

#include <cmath>
#include <ranges>

#include "ops/activations.h"
#include "ops/builtin.h"
#include "ops/loop_builder.h"
#include "ops/quantisation.h"
#include "support/error.h"
#include "support/tensor_data.h"
#include "support/text.h"

namespace tenon {
namespace {

/// The next states, from one step's projected input and the present states. The first state is the
/// output. A formula puts a term of the loop on its left, since that is where its nodes are built.
using Step = std::function<Terms(const Term& input, const Terms& states)>;

struct Recurrence {
  Term bias;  ///< all that can be added before the loop
  Step step;
};

/// A layer, with what its cells' formulas are written in. Its terms are made outside the loop.
struct Cell : RecurrentLayer {
  const Size& hidden() const { return recurrence.size(0); }
  Term input_bias() const { return item(biases, 0); }
  Term state_bias() const { return item(biases, 1); }
  /// `count` gates of a tensor whose last axis holds them all.
  Term gate(const Term& x, int64_t first, int64_t count = 1) const {
    return slice(x, -1, hidden() * first, hidden() * count);
  }
  Term project(const Term& x, const Term& matrix) const {
    if (!rounds_to_bytes) return matmul(x, matrix);
    const Terms bytes = quantise_dynamically(x);
    return matmul(Quantisation{bytes[1], bytes[2]}.dequantise(bytes[0]), matrix);
  }
  Term apply(std::size_t which, const Term& x) const {
    const Function& function = functions[which];
    return activations().at(function.name).formula(x, function.alpha, function.beta);
  }
  Term activate(std::size_t which, const Term& x) const {
    return apply(which, clip ? clamp(x, x.scalar(-*clip), x.scalar(*clip)) : x);
  }
};

Recurrence plain_cell(const Cell& c) {
  return {c.input_bias() + c.state_bias(), [&c](const Term& input, const Terms& states) {
            return Terms{c.activate(0, input + matmul(states[0], c.recurrence))};
          }};
}

Recurrence gru_cell(const Cell& c) {
  const Term first_weights = c.gate(c.recurrence, 0, c.resets_last ? 3 : 2);
  const Term candidate_weights = c.gate(c.recurrence, 2);
  const Term candidate_bias = c.gate(c.state_bias(), 2);
  return {c.input_bias() + pad_axis(c.gate(c.state_bias(), 0, 2), 0, 0, c.hidden()),
          [=, &c](const Term& input, const Terms& states) {
            const Term& h = states[0];
            const Term products = matmul(h, first_weights);
            const Term update = c.activate(0, c.gate(input, 0) + c.gate(products, 0));
            const Term reset = c.activate(0, c.gate(input, 1) + c.gate(products, 1));
            const Term memory = c.resets_last
                                    ? reset * (c.gate(products, 2) + candidate_bias)
                                    : matmul(reset * h, candidate_weights) + candidate_bias;
            return Terms{(1 - update) * c.activate(1, c.gate(input, 2) + memory) + update * h};
          }};
}

Recurrence lstm_cell(const Cell& c) {
  Terms peepholes;
  for (int64_t i = 0; c.peepholes && i < 3; ++i) peepholes.push_back(c.gate(*c.peepholes, i));
  return {c.input_bias() + c.state_bias(), [=, &c](const Term& input, const Terms& states) {
            const Term sums = c.project(states[0], c.recurrence) + input;
            const auto gate = [&](int64_t i, const Term& cell) {
              const Term sum = c.gate(sums, i);
              return c.activate(0, peepholes.empty() ? sum : sum + cell * peepholes[i]);
            };
            const Term admit = gate(0, states[1]);
            const Term keep = c.is_coupled ? 1 - admit : gate(2, states[1]);
            const Term cell = keep * states[1] + admit * c.activate(1, c.gate(sums, 3));
            return Terms{gate(1, cell) * c.apply(2, cell), cell};
          }};
}

struct CellKind {
  int64_t gates;
  std::size_t states;
  std::size_t functions;
  Recurrence (*make)(const Cell&);
};

CellKind kind_named(const std::string& cell) {
  if (cell == "RNN") return {1, 1, 1, plain_cell};
  if (cell == "GRU") return {3, 1, 2, gru_cell};
  if (cell == "LSTM") return {4, 2, 3, lstm_cell};
  fail("there is no recurrent cell {}", quote(cell));
}

/// The operands before the initial states.
constexpr std::size_t fixed_operands = 4;

std::vector<RecurrentLayer::Function> functions_of(const Attributes& attributes) {
  const Tensor& parameters = attributes.tensor("parameters");
  std::vector<RecurrentLayer::Function> functions;
  for (const auto& part : attributes.text("functions") | std::views::split(',')) {
    const int64_t at = 2 * std::ssize(functions);
    const std::string name(part.begin(), part.end());
    if (!activations().contains(name) || at + 2 > parameters.size())
      fail("the activation {} is unknown, or lacks its parameters", quote(name));
    functions.push_back({name, number_at(parameters, at), number_at(parameters, at + 1)});
  }
  return functions;
}

void infer_recurrent(Inference& in) {
  const CellKind kind = kind_named(in.attributes.text("cell"));
  if (in.type(0).rank() != 3 || in.type(2).rank() != 2 ||
      functions_of(in.attributes).size() != kind.functions)
    fail("this is no layer of {} cells", in.attributes.text("cell"));
  const Size& batch = in.shape(0)[1];
  const Size& hidden = in.shape(2)[0];
  const Size width = hidden * kind.gates;
  std::vector<Type> expected;
  for (const Shape& shape : {in.shape(0), {in.shape(0)[2], width}, {hidden, width}, {2, width}})
    expected.push_back({in.dtype(), shape});
  expected.resize(fixed_operands + kind.states, {in.dtype(), {batch, hidden}});
  if (in.attributes.integer("has_peepholes") != 0) expected.push_back({in.dtype(), {3 * hidden}});
  if (in.attributes.integer("has_lengths") != 0) expected.push_back({DType::I64, {batch}});
  if (!std::ranges::equal(expected, in.node.inputs(), {}, {}, &Value::type))
    fail("the operands do not fit {} cells of size {}", in.attributes.text("cell"), hidden.str());
  in.result(in.dtype(), {in.shape(0)[0], batch, hidden});
  for (std::size_t i = 0; i < kind.states; ++i) in.result(in.dtype(), {batch, hidden});
}

Cell cell_of(Builder& builder, const Node& node) {
  const Attributes& given = node.attributes;
  const auto flag = [&](const char* name) { return given.integer(name) != 0; };
  const Terms operands = terms_of(builder, node.inputs());
  Cell cell{{given.text("cell"), operands[0], operands[1], operands[2], operands[3]}};
  const auto rest = operands.begin() + fixed_operands + std::ssize(node.outputs()) - 1;
  cell.initial.assign(operands.begin() + fixed_operands, rest);
  if (flag("has_peepholes")) cell.peepholes = *rest;
  if (flag("has_lengths")) cell.lengths = along(operands.back(), 0, 2);
  cell.functions = functions_of(given);
  if (given.number("clip") != INFINITY) cell.clip = given.number("clip");
  cell.is_backward = flag("backward");
  cell.resets_last = flag("resets_last");
  cell.is_coupled = flag("coupled");
  cell.rounds_to_bytes = flag("rounds_to_bytes");
  return cell;
}

std::vector<Value*> decompose_recurrent(Builder& builder, const Node& node) {
  const Cell cell = cell_of(builder, node);
  const Recurrence recurrence = kind_named(cell.cell).make(cell);
  const Term inputs = cell.project(cell.inputs, cell.weights) + recurrence.bias;
  const Size& steps = inputs.size(0);
  const bool collects = !node.output(0)->uses().empty();
  const auto body = [&](Builder& inner, const Size& counter, const Terms& states) {
    const Size time = cell.is_backward ? steps - 1 - counter : counter;
    Terms read = states;
    if (cell.rounds_to_bytes && cell.lengths) {
      // A sequence that has put out its zeros no longer widens the range of the others.
      read[0] = masked(less_equal(Term(inner, *cell.lengths).scalar(time), *cell.lengths), read[0]);
    }
    Terms next = recurrence.step(item({inner, inputs}, time), read);
    Term output = next[0];
    if (cell.lengths) {
      const Term is_active = less(Term(inner, *cell.lengths).scalar(time), *cell.lengths);
      output = masked(is_active, output);
      for (std::size_t i = 0; i < next.size(); ++i) next[i] = where(is_active, next[i], states[i]);
    }
    return Iteration{next, collects ? Terms{output} : Terms{}};
  };
  const Terms results = LoopBuilder(builder, steps, cell.initial).run(body);
  std::vector<Value*> parts{nullptr};
  if (collects) parts[0] = cell.is_backward ? reversed(results.back()) : results.back();
  parts.insert(parts.end(), results.begin(), results.begin() + std::ssize(cell.initial));
  return parts;
}

}  // namespace

Terms RecurrentLayer::build() const {
  Terms operands = concatenated({inputs, weights, recurrence, biases}, initial);
  for (const std::optional<Term>& extra : {peepholes, lengths}) {
    if (extra) operands.push_back(*extra);
  }
  const Tensor parameters(DType::F64, {std::ssize(functions), 2});
  for (int64_t i = 0; i < std::ssize(functions); ++i) {
    set_number(parameters, 2 * i, functions[i].alpha);
    set_number(parameters, 2 * i + 1, functions[i].beta);
  }
  const auto flag = [](bool is_set) { return Size(is_set ? 1 : 0); };
  const Node& node = inputs.builder().node(
      "Recurrent", {operands.begin(), operands.end()},
      {{"cell", cell},
       {"functions", join(functions, ",", [](const Function& f) { return f.name; })},
       {"parameters", parameters},
       {"clip", clip.value_or(INFINITY)},
       {"backward", flag(is_backward)},
       {"resets_last", flag(resets_last)},
       {"coupled", flag(is_coupled)},
       {"rounds_to_bytes", flag(rounds_to_bytes)},
       {"has_peepholes", flag(peepholes.has_value())},
       {"has_lengths", flag(lengths.has_value())}});
  return terms_of(inputs.builder(), node.outputs());
}

void define_recurrent_layers(Registry& ops) {
  // Its operands are those of `RecurrentLayer`, in that order.
  Definition layer = ops.op("Recurrent")
                         .input("X", {DType::F32, DType::F64})
                         .input("others", {DType::F32, DType::F64, DType::I64})
                         .variadic(fixed_operands)
                         .attribute("cell", AttributeKind::String)
                         .attribute("functions", AttributeKind::String)
                         .attribute("parameters", AttributeKind::Tensor)
                         .attribute("clip", double{INFINITY})
                         .infer(infer_recurrent)
                         .decompose(decompose_recurrent);
  for (const char* flag :
       {"backward", "resets_last", "coupled", "rounds_to_bytes", "has_peepholes", "has_lengths"})
    layer.attribute(flag, Size(0));
}

}  // namespace tenon
