// Mixtures of experts. The tokens are sorted by expert, so that each multiplies one run of rows.
// Each has products of its own, whose weights are packed ahead like any others. An expert that no
// token chose has no rows, and reads no weights.
#include <cmath>

#include "frontends/onnx/lift/block_products.h"
#include "frontends/onnx/lift/microsoft.h"
#include "frontends/onnx/terms.h"
#include "ops/quantisation.h"
#include "support/error.h"

namespace tenon::onnx {
namespace {

using enum DType;

/// From a tensor that has a row for each output of each expert, those that one product needs.
using Rows = std::function<Term(const Term&)>;

/// What an expert makes of its own tokens.
using RunExpert = std::function<Term(const Term& x, int64_t expert)>;

/// The weights of the chosen experts, from the router's scores and the choice.
using SharesOf = std::function<Term(const Term& scores, const Term& chosen)>;

/// One of the two layers, for all experts.
struct Layer {
  /// As [inputs, outputs].
  std::function<Term(const Rows&)> weights;
  std::optional<Term> bias;

  Term apply(const Term& x, const Rows& rows) const {
    const Term y = matmul(x, weights(rows));
    return bias ? y + widened(rows(*bias)) : y;
  }
};

struct Sizes {
  int64_t experts;
  Size hidden;
  Size inner;
  /// With SwiGLU, the rows of the first layer are gates and values by turns.
  int64_t ways;

  Shape first() const { return {experts, inner * ways, hidden}; }
  Shape second() const { return {experts, hidden, inner}; }
};

Text activation_of(Call& node) {
  return node.choice("activation_type", {"relu", "gelu", "silu", "identity", "swiglu"});
}

/// `second_count` is the number of weights in the second layer.
Sizes read_sizes(Call& node, const Size& second_count) {
  const Size experts = input_of_rank(node, 2, 3).size(0);
  if (!experts.is_constant() || experts == 0) fail("needs a fixed number of experts");
  const bool is_gated = activation_of(node) == "swiglu";
  if (node.integer("swiglu_fusion", 0) != 1 && is_gated) fail("SwiGLU needs swiglu_fusion=1");
  refuse_flags(node, {"swiglu_limit_after_activation"});
  // As ONNX Runtime does on a CPU.
  node.ignore({"use_sparse_mixer"});
  const Size hidden = node.input().size(-1);
  return {experts.constant(), hidden, floor_div(second_count, experts * hidden), is_gated ? 2 : 1};
}

std::optional<Term> read_bias(Call& node, std::size_t input, const Shape& weights) {
  const std::optional<Term> bias = node.optional_input(input);
  return bias ? with_shape(node, "a bias", *bias, part(weights, 0, 2)) : bias;
}

Term swiglu(Call& node, const Term& gate, const Term& value) {
  const Term limit = gate.scalar(node.number("swiglu_limit", INFINITY));
  const Term capped = min(gate, limit);
  return capped * call("Sigmoid", capped * node.number("activation_alpha", 1)) *
         (clamp(value, -limit, limit) + node.number("activation_beta", 0));
}

Term run_expert(Call& node, const Term& x, int64_t expert, const Layer& first,
                const Layer& second) {
  const auto every = [=](int64_t step, int64_t start) {
    return [=](const Term& all) {
      return slice(item(all, expert), 0, start, floor_div(all.size(1), step), step);
    };
  };
  const Text name = activation_of(node);
  if (name == "swiglu") {
    const Term gate = first.apply(x, every(2, 0));
    return second.apply(swiglu(node, gate, first.apply(x, every(2, 1))), every(1, 0));
  }
  node.ignore({"swiglu_limit", "activation_alpha", "activation_beta"});
  Term inner = first.apply(x, every(1, 0));
  if (name != "identity")
    inner = call(name == "relu" ? "Relu" : name == "gelu" ? "GeluTanh" : "Silu", inner);
  return second.apply(inner, every(1, 0));
}

/// Each token's best experts, as [tokens, k]. Of equal ones, the last comes first.
Term best_experts(Call& node, const Term& scores) {
  const Term from_back = call("TopPositions", {reversed(scores, 1)},
                              {{"count", Size(positive(node, "k", 1))}, {"largest", Size(1)}});
  return from_back.scalar(scores.size(1) - 1) - from_back;
}

/// What each chosen expert makes of its token, as [tokens, k, hidden].
Term expert_results(Call& node, const Term& tokens, const Term& chosen, int64_t experts,
                    const RunExpert& run) {
  const Term choices = flat(chosen);
  const Term order = call("RowOrder", unsqueeze(choices, {1}));
  const Term sorted = gather(tokens, order / order.scalar(chosen.size(1)));
  const Term loads = scatter(expand(order.scalar(0), {experts}), choices,
                             expand(order.scalar(1), choices.shape()), 0, "add");
  Terms results;
  Size start = 0;
  for (const Size& end : node.sizes(running_total(loads), counts)) {
    const Term own = slice(sorted, 0, start, end - start);
    results.push_back(run(own, std::ssize(results)));
    start = end;
  }
  const Term place = scatter(order, order, positions(node, order.size(0)));
  return gather(concat(results, 0), reshape(place, chosen.shape()));
}

Term mix(Call& node, int64_t experts, const RunExpert& run, const SharesOf& shares_of) {
  const Term x = node.input();
  const Size count = product(part(x.shape(), 0, -1));
  const Term scores = widened(with_shape(node, "router_probs", node.input(1), {count, experts}));
  const Term chosen = best_experts(node, scores);
  const Term tokens = widened(reshape(x, {count, x.size(-1)}));
  const Term results = expert_results(node, tokens, chosen, experts, run);
  const Term y = total(results * unsqueeze(shares_of(scores, chosen), {2}), {1});
  return reshape(cast(y, x.dtype()), x.shape());
}

RunExpert through(Call& node, const Layer& first, const Layer& second) {
  return [=, &node](const Term& x, int64_t expert) {
    return run_expert(node, x, expert, first, second);
  };
}

Term softmax_of_chosen(const Term& scores, const Term& chosen) {
  return reduce("Softmax", gather_elements(scores, chosen, 1), {1});
}

SharesOf softmax_shares(Call& node) {
  if (node.flag("normalize_routing_weights")) return softmax_of_chosen;
  return [](const Term& scores, const Term& chosen) {
    return gather_elements(reduce("Softmax", scores, {1}), chosen, 1);
  };
}

/// GatedExperts(x, scores, gate, up, down, ...) has three matrices [outputs, inputs] for each
/// expert, which may be stored in any way.
Term gated_experts(Call& node) {
  constexpr int64_t each = 3;
  const Terms matrices = node.inputs(2);
  if (matrices.empty() || matrices.size() % each != 0) fail("needs three matrices for each expert");
  require_rank(node.input(), 2);
  for (const Term& matrix : matrices) require_rank(matrix, 2);
  const Text activation = node.choice("activation", {"Silu", "Gelu", "GeluTanh"});
  const auto run = [&](const Term& x, int64_t expert) {
    const auto apply = [&](int64_t layer, const Term& operand) {
      return matmul(operand, widened(move_axis(matrices[expert * each + layer], 0, 1)));
    };
    const Term gate = call(activation, apply(0, x));
    return apply(2, gate * apply(1, x));
  };
  return mix(node, std::ssize(matrices) / each, run, softmax_shares(node));
}

Term mixture_of_experts(Call& node) {
  const Sizes sizes = read_sizes(node, node.input(4).type().count());
  const auto layer = [&](std::size_t input, const Shape& shape) {
    const Term all = reshape(node.input(input), shape);
    return Layer{[all](const Rows& rows) { return widened(move_axis(rows(all), 0, 1)); },
                 read_bias(node, input + 1, shape)};
  };
  return mix(node, sizes.experts, through(node, layer(2, sizes.first()), layer(4, sizes.second())),
             softmax_shares(node));
}

/// Its weights, scales and bias are the inputs from `input` on.
Layer quantised_layer(Call& node, std::size_t input, std::size_t zero_input, const Shape& shape,
                      int64_t bits) {
  const Size& depth = shape[2];
  const bool has_blocks = node.integer("block_size", 0) > 0 && node.input(input + 1).rank() == 3;
  const Size block = has_blocks ? node.integer("block_size") : depth;
  const Size blocks = ceil_div(depth, block);
  const auto rows_of = [&](const Term& x, const Size& width) {
    return reshape(x, {shape[0], shape[1], width});
  };
  const Term bytes = rows_of(node.input(input), ceil_div(depth * bits, 8));
  const Term scales = rows_of(node.input(input + 1), blocks);
  std::optional<Term> zeros = node.optional_input(zero_input);
  if (zeros && has_blocks) {
    zeros = rows_of(*zeros, ceil_div(blocks * bits, 8));
  } else if (zeros) {
    zeros = rows_of(cast(slice(unpack_fields(*zeros, 1, bits), 1, 0, shape[1]), F32), 1);
  }
  const bool rounds = allows_bytes(node);
  const auto weights = [=](const Rows& rows) {
    // The 4-bit kernels want scales that are a constant of their own, and a large view is not
    // folded into one.
    const Term own_scales = rows(scales) * scales.scalar(1);
    return BlockMatrix{rows(bytes), own_scales, zeros ? rows(*zeros) : zeros, bits, block, depth,
                       {},          rounds}
        .dequantised(F32);
  };
  return {weights, read_bias(node, input + 2, shape)};
}

/// Without `router_weights`, ONNX Runtime's shares add up to 1 whatever the attribute says.
Term quantised_mixture_of_experts(Call& node) {
  node.choice("quant_type", {"int"});
  if (node.integer("weights_prepacked", -1) == 1)
    fail("weights that are packed for a GPU are not supported");
  const int64_t usual_bits = code_bits(node, "expert_weight_bits", 4);
  const int64_t first_bits = code_bits(node, "fc1_expert_weight_bits", usual_bits);
  const int64_t second_bits = code_bits(node, "fc2_expert_weight_bits", usual_bits);
  node.ignore({"fc3_expert_weight_bits"});
  const Sizes sizes = read_sizes(node, node.input(5).type().count() * (8 / second_bits));
  const bool normalises = node.flag("normalize_routing_weights");
  const auto shares = [&](const Term& scores, const Term& chosen) {
    const std::optional<Term> given = node.optional_input(14);
    if (!given) return softmax_of_chosen(scores, chosen);
    const Term own = gather_elements(
        widened(with_shape(node, "router_weights", *given, scores.shape())), chosen, 1);
    const Term sum = total(own, {1});
    return normalises ? masked(!is_zero(sum), own / sum) : own;
  };
  return mix(node, sizes.experts,
             through(node, quantised_layer(node, 2, 11, sizes.first(), first_bits),
                     quantised_layer(node, 5, 12, sizes.second(), second_bits)),
             shares);
}

/// Whether each entry of a row is among its `count` largest.
Term is_among_best(const Term& rows, const Size& count) {
  const Term best = call("TopPositions", {rows}, {{"count", count}, {"largest", Size(1)}});
  return cast(
      scatter(expand(best.scalar(0), rows.shape()), best, expand(best.scalar(1), best.shape()), 1),
      Bool);
}

/// Chooses groups of experts by their best members, and then experts from those groups.
Terms route_by_groups(Call& node) {
  Term logits = widened(node.input());
  if (const std::optional<Term> weights = node.optional_input(2))
    logits = matmul(logits, move_axis(widened(*weights), 0, 1));
  const Shape shape{product(part(logits.shape(), 0, -1)), logits.size(-1)};
  const Term shares = call("Sigmoid", reshape(logits, shape));
  const Term scores = shares + with_shape(node, "expert_bias", node.input(1), {shape[1]});

  const Size groups = positive(node, "n_group", 1);
  const Size members = floor_div(shape[1], groups);
  const Term by_group = reshape(scores, {shape[0] * groups, members});
  const Term leaders =
      masked(is_among_best(by_group, min(positive(node, "group_topk", 2), members)), by_group);
  const Term is_open = is_among_best(reshape(total(leaders, {1}), {shape[0], groups}),
                                     positive(node, "topk_group", 1));
  const Term candidates = where(repeat_each(is_open, 1, members), scores, scores.scalar(-INFINITY));
  const Term logs = where(is_among_best(candidates, positive(node, "top_k")),
                          call("Log", max(shares, shares.scalar(1e-20))),
                          shares.scalar(node.number("router_sentinel", -10000)));
  return {cast(logs, node.input().dtype()), scores, shares};
}

}  // namespace

void add_expert_lifters(Lifters& lifters) {
  lifters.add("ai.tenon.GatedExperts", gated_experts);
  lifters.add("com.microsoft.MoE", mixture_of_experts);
  lifters.add("com.microsoft.MoEGroupRouter", route_by_groups);
  lifters.add("com.microsoft.QMoE", quantised_mixture_of_experts);
}

}  // namespace tenon::onnx
