// RNN, GRU, LSTM and ONNX Runtime's quantised LSTM, as one Recurrent for each direction.
#include "ops/recurrent.h"

#include <algorithm>
#include <cctype>
#include <deque>
#include <utility>

#include "frontends/onnx/lifters.h"
#include "frontends/onnx/terms.h"
#include "ops/activations.h"
#include "ops/quantisation.h"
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
  bool is_quantised = false;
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

/// One direction's matrix, as [depth, width], from input 1 or 2. `shape` has the directions first.
Term read_matrix(Call& node, const LayerKind& kind, std::size_t input, const Shape& shape,
                 int64_t direction) {
  const char* name = input == 1 ? "W" : "R";
  if (!kind.is_quantised) {
    const Term all = with_shape(node, name, node.input(input), {shape[0], shape[2], shape[1]});
    return transpose(item(widened(all), direction), {1, 0});
  }
  const auto parameter = [&](std::size_t i) {
    const Term all = node.input(i);
    return item(with_shape(node, "a scale or zero point", all,
                           all.rank() == 1 ? Shape{shape[0]} : Shape{shape[0], shape[2]}),
                direction);
  };
  return Quantisation{parameter(6 + 2 * input), parameter(7 + 2 * input)}.dequantise(
      item(with_shape(node, name, node.input(input), shape), direction));
}

/// What shares a scale depends on how sequences of different lengths are lined up. ONNX Runtime
/// starts them together, also backwards, and leaves out the steps that none reaches.
Terms build_quantised(Call& node, RecurrentLayer layer) {
  layer.rounds_to_bytes = true;
  if (!layer.lengths) return layer.build();
  const Term time = positions(node, layer.inputs.size(0), 0, 3);
  const Term lengths = along(*layer.lengths, 1, 3);
  const bool turns = std::exchange(layer.is_backward, false);
  const auto in_order = [&](const Term& x) {
    if (!turns) return x;
    return gather_elements(
        x, expand(where(less(time, lengths), lengths - time - 1, time), x.shape()), 0);
  };
  layer.inputs = masked(less(time, reduce("ReduceMax", lengths, {0})), in_order(layer.inputs));
  Terms results = layer.build();
  results[0] = in_order(results[0]);
  return results;
}

Terms recurrent_layer(Call& node, const LayerKind& kind) {
  const bool batch_first = node.flag("layout");
  const auto swapped = [&](const Term& x) { return batch_first ? move_axis(x, 0, 1) : x; };
  const Term x = swapped(widened(input_of_rank(node, 0, 3)));
  const Text way = node.choice("direction", {"forward", "reverse", "bidirectional"});
  const int64_t directions = way == "bidirectional" ? 2 : 1;
  const Size hidden = node.has("hidden_size") ? positive(node, "hidden_size")
                                              : node.input(2).size(kind.is_quantised ? -2 : -1);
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
        .weights = read_matrix(node, kind, 1, {directions, x.size(2), width}, d),
        .recurrence = read_matrix(node, kind, 2, {directions, hidden, width}, d),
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
    const Terms results = kind.is_quantised ? build_quantised(node, layer) : layer.build();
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
  lifters.add("com.microsoft.DynamicQuantizeLSTM", [](Call& node) {
    return recurrent_layer(node, {"LSTM", 4, 2, {"Sigmoid", "Tanh", "Tanh"}, true});
  });
}

}  // namespace tenon::onnx
