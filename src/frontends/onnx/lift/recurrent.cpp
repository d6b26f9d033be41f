// RNN, GRU and LSTM, as a Loop for each direction. The inputs of all time steps are projected
// before it by one MatMul, which leaves only the product with the state inside.
#include <algorithm>
#include <cctype>
#include <deque>

#include "frontends/onnx/lift/activations.h"
#include "frontends/onnx/lifters.h"
#include "frontends/onnx/loop_builder.h"
#include "frontends/onnx/terms.h"
#include "support/error.h"
#include "support/text.h"

namespace tenon::onnx {
namespace {

using Function = std::function<Term(const Term&)>;

/// The activations of every direction. Each takes the next alpha and beta, if it has one.
std::vector<Function> read_activations(Call& node, const std::vector<Text>& fallback) {
  const std::vector<double> given_alphas = node.numbers("activation_alpha", std::vector<double>());
  const std::vector<double> given_betas = node.numbers("activation_beta", std::vector<double>());
  std::deque<double> alphas(given_alphas.begin(), given_alphas.end());
  std::deque<double> betas(given_betas.begin(), given_betas.end());
  const auto next = [](std::deque<double>& values, std::optional<double> usual) {
    if (!usual || values.empty()) return usual.value_or(0);
    const double value = values.front();
    values.pop_front();
    return value;
  };
  const auto lower = [](unsigned char c) { return std::tolower(c); };
  std::vector<Function> functions;
  for (const Text name : node.texts("activations", fallback)) {
    const auto found = std::ranges::find_if(activations(), [&](const auto& entry) {
      return std::ranges::equal(entry.first, name, {}, lower, lower);
    });
    if (found == activations().end()) fail("the activation {} is not supported", quote(name));
    const Activation& activation = found->second;
    functions.emplace_back(
        [formula = activation.formula, alpha = next(alphas, activation.alpha),
         beta = next(betas, activation.beta)](const Term& x) { return formula(x, alpha, beta); });
  }
  if (functions.size() < fallback.size()) fail("needs {} activations", fallback.size());
  return functions;
}

/// One direction of a layer. Its terms are made outside the loop.
struct Cell {
  Call& node;
  int64_t direction;
  int64_t directions;
  Size hidden;
  std::vector<Function> activations;
  std::optional<double> clip;
  Term recurrence;  ///< [hidden, gates * hidden]
  Term input_bias;
  Term state_bias;

  /// `count` gates of a tensor whose last axis holds them all.
  Term gate(const Term& x, int64_t first, int64_t count = 1) const {
    return slice(x, -1, hidden * first, hidden * count);
  }
  Term activate(std::size_t which, const Term& x) const {
    return activations[which](clip ? clamp(x, x.scalar(-*clip), x.scalar(*clip)) : x);
  }
};

/// The next states, from one step's projected input and the present states. The first state is the
/// output. A formula puts a term of the loop on its left, since that is where its nodes are built.
using Step = std::function<Terms(const Term& input, const Terms& states)>;

struct Recurrence {
  Term bias;  ///< all that can be added before the loop
  Step step;
};

Recurrence plain_cell(const Cell& c) {
  return {c.input_bias + c.state_bias, [c](const Term& input, const Terms& states) {
            return Terms{c.activate(0, input + matmul(states[0], c.recurrence))};
          }};
}

/// The gates are update, reset and candidate.
Recurrence gru_cell(const Cell& c) {
  const bool resets_last = c.node.flag("linear_before_reset");
  const Term first_weights = c.gate(c.recurrence, 0, resets_last ? 3 : 2);
  const Term candidate_weights = c.gate(c.recurrence, 2);
  const Term candidate_bias = c.gate(c.state_bias, 2);
  return {c.input_bias + pad_axis(c.gate(c.state_bias, 0, 2), 0, 0, c.hidden),
          [=](const Term& input, const Terms& states) {
            const Term& h = states[0];
            const Term products = matmul(h, first_weights);
            const Term update = c.activate(0, c.gate(input, 0) + c.gate(products, 0));
            const Term reset = c.activate(0, c.gate(input, 1) + c.gate(products, 1));
            const Term memory = resets_last ? reset * (c.gate(products, 2) + candidate_bias)
                                            : matmul(reset * h, candidate_weights) + candidate_bias;
            return Terms{(1 - update) * c.activate(1, c.gate(input, 2) + memory) + update * h};
          }};
}

/// The gates are input, output, forget and candidate.
Recurrence lstm_cell(const Cell& c) {
  const bool is_coupled = c.node.flag("input_forget");
  Terms peepholes;
  if (const std::optional<Term> given = c.node.optional_input(7)) {
    const Term all = widened(with_shape(c.node, "P", *given, {c.directions, 3 * c.hidden}));
    for (const int64_t i : {0, 1, 2}) peepholes.push_back(c.gate(item(all, c.direction), i));
  }
  return {c.input_bias + c.state_bias, [=](const Term& input, const Terms& states) {
            const Term sums = matmul(states[0], c.recurrence) + input;
            const auto gate = [&](int64_t i, const Term& cell) {
              const Term sum = c.gate(sums, i);
              return c.activate(0, peepholes.empty() ? sum : sum + cell * peepholes[i]);
            };
            const Term admit = gate(0, states[1]);
            const Term keep = is_coupled ? 1 - admit : gate(2, states[1]);
            const Term cell = keep * states[1] + admit * c.activate(1, c.gate(sums, 3));
            return Terms{gate(1, cell) * c.activations[2](cell), cell};
          }};
}

struct LayerKind {
  int64_t gates;
  int64_t states;
  std::vector<Text> activations;
  Recurrence (*make)(const Cell&);
};

/// The outputs of all steps, and then the last states. A sequence that has ended, or backwards has
/// not begun, keeps its state and puts out zeros.
Terms run_steps(Call& node, const Term& inputs, const std::optional<Term>& lengths,
                const Terms& initial, const Step& step, bool backward) {
  const Size& steps = inputs.size(0);
  const auto body = [&](Builder& inner, const Size& counter, const Terms& states) {
    const Size time = backward ? steps - 1 - counter : counter;
    Terms next = step(item({inner, inputs}, time), states);
    Term output = next[0];
    if (lengths) {
      const Term is_active = less(Term(inner, *lengths).scalar(time), *lengths);
      output = masked(is_active, output);
      for (std::size_t i = 0; i < next.size(); ++i) next[i] = where(is_active, next[i], states[i]);
    }
    return Iteration{next, node.wants(0) ? Terms{output} : Terms{}};
  };
  const Terms results = LoopBuilder(node.builder(), steps, initial).run(body);
  if (!node.wants(0)) return concatenated({node.unwanted()}, results);
  return concatenated({backward ? reversed(results.back()) : results.back()}, part(results, 0, -1));
}

Terms recurrent_layer(Call& node, const LayerKind& kind) {
  const bool batch_first = node.flag("layout");
  const auto swapped = [&](const Term& x) { return batch_first ? move_axis(x, 0, 1) : x; };
  const Term x = swapped(widened(input_of_rank(node, 0, 3)));
  const Text way = node.choice("direction", {"forward", "reverse", "bidirectional"});
  const int64_t directions = way == "bidirectional" ? 2 : 1;
  const Size hidden =
      node.has("hidden_size") ? positive(node, "hidden_size") : node.input(2).size(-1);
  const Size width = hidden * kind.gates;
  const std::vector<Function> functions = read_activations(
      node, directions == 2 ? concatenated(kind.activations, kind.activations) : kind.activations);
  const std::optional<double> clip =
      node.has("clip") ? std::optional(node.number("clip")) : std::nullopt;
  std::optional<Term> lengths = node.optional_input(4);
  if (lengths) lengths = along(sequence_lengths(node, *lengths, x.size(1), x.size(0)), 0, 2);

  std::vector<Terms> outputs(1 + kind.states);
  for (int64_t d = 0; d < directions; ++d) {
    // This direction's part of an input, or zeros if that is left out.
    const auto own = [&](const std::optional<Term>& all, const char* name, const Shape& shape) {
      if (!all) return expand(x.scalar(0), shape);
      return item(widened(with_shape(node, name, *all, concatenated({directions}, shape))), d);
    };
    const Term weights = transpose(own(node.input(1), "W", {width, x.size(2)}), {1, 0});
    const Term recurrence = transpose(own(node.input(2), "R", {width, hidden}), {1, 0});
    const Term biases = own(node.optional_input(3), "B", {2 * width});
    const Recurrence cell =
        kind.make({node, d, directions, hidden, part(functions, d * std::ssize(kind.activations)),
                   clip, recurrence, slice(biases, 0, 0, width), slice(biases, 0, width, width)});
    Terms initial;
    for (int64_t i = 0; i < kind.states; ++i) {
      const std::optional<Term> given = node.optional_input(5 + i);
      initial.push_back(
          own(given ? swapped(*given) : given, "an initial state", {x.size(1), hidden}));
    }
    const Terms results = run_steps(node, matmul(x, weights) + cell.bias, lengths, initial,
                                    cell.step, way == "reverse" || d == 1);
    for (std::size_t i = node.wants(0) ? 0 : 1; i < outputs.size(); ++i) {
      outputs[i].push_back(cast(results[i], node.input().dtype()));
    }
  }
  Terms results{node.unwanted()};
  if (node.wants(0)) results[0] = move_axis(stack(outputs[0], 1), 2, batch_first ? 0 : 2);
  for (const Terms& state : part(outputs, 1)) results.push_back(swapped(stack(state, 0)));
  return results;
}

}  // namespace

void add_recurrent_lifters(Lifters& lifters) {
  const auto add = [&](const char* name, const LayerKind& kind) {
    lifters.add(name, [kind](Call& node) { return recurrent_layer(node, kind); });
  };
  add("RNN", {1, 1, {"Tanh"}, plain_cell});
  add("GRU", {3, 1, {"Sigmoid", "Tanh"}, gru_cell});
  add("LSTM", {4, 2, {"Sigmoid", "Tanh", "Tanh"}, lstm_cell});
}

}  // namespace tenon::onnx
