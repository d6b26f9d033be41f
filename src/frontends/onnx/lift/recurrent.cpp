// RNN, GRU and LSTM, as one Recurrent for each direction.
#include "ops/recurrent.h"

#include <algorithm>
#include <cctype>
#include <deque>

#include "frontends/onnx/lifters.h"
#include "frontends/onnx/terms.h"
#include "ops/activations.h"
#include "support/error.h"
#include "support/text.h"

namespace tenon::onnx {
namespace {

using Function = RecurrentLayer::Function;

struct LayerKind {
  std::string cell;
  int64_t gates;
  int64_t states;
  std::vector<Text> activations;
};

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
    functions.push_back({std::string(found->first), next(alphas, found->second.alpha),
                         next(betas, found->second.beta)});
  }
  if (functions.size() < fallback.size()) fail("needs {} activations", fallback.size());
  return functions;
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
  std::optional<Term> lengths = node.optional_input(4);
  if (lengths) lengths = sequence_lengths(node, *lengths, x.size(1), x.size(0));

  std::vector<Terms> outputs(1 + kind.states);
  for (int64_t d = 0; d < directions; ++d) {
    // This direction's part of an input, or zeros if that is left out.
    const auto own = [&](const std::optional<Term>& all, const char* name, const Shape& shape) {
      if (!all) return expand(x.scalar(0), shape);
      return item(widened(with_shape(node, name, *all, concatenated({directions}, shape))), d);
    };
    const int64_t count = std::ssize(kind.activations);
    RecurrentLayer layer{
        .cell = kind.cell,
        .inputs = x,
        .weights = transpose(own(node.input(1), "W", {width, x.size(2)}), {1, 0}),
        .recurrence = transpose(own(node.input(2), "R", {width, hidden}), {1, 0}),
        .biases = reshape(own(node.optional_input(3), "B", {2 * width}), {2, width}),
        .lengths = lengths,
        .functions = part(functions, d * count, (d + 1) * count),
        .is_backward = way == "reverse" || d == 1,
        .resets_last = kind.cell == "GRU" && node.flag("linear_before_reset"),
        .is_coupled = kind.cell == "LSTM" && node.flag("input_forget")};
    if (node.has("clip")) layer.clip = node.number("clip");
    if (kind.cell == "LSTM" && node.optional_input(7))
      layer.peepholes = own(node.input(7), "P", {3 * hidden});
    for (int64_t i = 0; i < kind.states; ++i) {
      const std::optional<Term> given = node.optional_input(5 + i);
      layer.initial.push_back(
          own(given ? swapped(*given) : given, "an initial state", {x.size(1), hidden}));
    }
    const Terms results = layer.build();
    for (std::size_t i = 0; i < outputs.size(); ++i)
      outputs[i].push_back(cast(results[i], node.input().dtype()));
  }
  Terms results{move_axis(stack(outputs[0], 1), 2, batch_first ? 0 : 2)};
  for (const Terms& state : part(outputs, 1)) results.push_back(swapped(stack(state, 0)));
  return results;
}

}  // namespace

void add_recurrent_lifters(Lifters& lifters) {
  for (const LayerKind& kind : {LayerKind{"RNN", 1, 1, {"Tanh"}},
                                {"GRU", 3, 1, {"Sigmoid", "Tanh"}},
                                {"LSTM", 4, 2, {"Sigmoid", "Tanh", "Tanh"}}}) {
    lifters.add(kind.cell, [kind](Call& node) { return recurrent_layer(node, kind); });
  }
}

}  // namespace tenon::onnx
