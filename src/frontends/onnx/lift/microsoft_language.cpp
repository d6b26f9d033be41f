// ONNX Runtime's small operators for language models: rotary embeddings, gates and norms.
#include "frontends/onnx/lift/microsoft.h"
#include "frontends/onnx/terms.h"
#include "ops/activations.h"
#include "ops/heads.h"
#include "support/error.h"

namespace tenon::onnx {
namespace {

using enum DType;

/// `rows_of` gives a table's entries as [batch, length, pairs], for that length.
Term rotate_input(Call& node, const std::function<Term(const Term&, const Size&)>& rows_of) {
  refuse_flags(node, {"is_packed_batching"});
  const Term given = node.input(0);
  const Size width = 2 * node.input(2).size(-1);
  if (const int64_t declared = node.integer("rotary_embedding_dim", 0); declared != 0) {
    node.require(equals(width, declared), "{} does not fit rotary_embedding_dim",
                 node.input(2).type());
  }
  const int64_t heads = node.integer("num_heads", 0);
  const Term x = given.rank() == 3
                     ? split_heads(given, heads > 0 ? heads : floor_div(given.size(2), width))
                     : given;
  require_rank(x, 4);
  const Term y = rotate(x, rows_of(node.input(2), x.size(2)), rows_of(node.input(3), x.size(2)),
                        node.flag("interleaved"));
  return given.rank() == 3 ? merge_heads(y) : y;
}

Term rotary_embedding(Call& node) {
  if (node.number("scale", 1) != 1) fail("attribute scale is not supported");
  return rotate_input(node, [&](const Term& table, const Size& length) {
    const Term ids = cast(node.input(1), I64);
    // A single number is the position of the first token.
    return gather(
        table, ids.rank() < 2 ? unsqueeze(reshape(ids, {}) + positions(node, length), {0}) : ids);
  });
}

/// Each pair turns by a token's time, height or width. Those take runs of pairs, or take turns.
Term multimodal_rotary_embedding(Call& node) {
  const Shape sections = per_axis(node, "mrope_section", 3);
  const int64_t layout = node.integer("mrope_layout", 0);
  if (layout != 0 && layout != 1) fail("mrope_layout must be 0 or 1, not {}", layout);
  const Size pairs = input_of_rank(node, 2, 2).size(1);
  node.require(equals(sections[0] + sections[1] + sections[2], pairs),
               "mrope_section {} should add up to {}", sections, pairs);
  const Term pair = positions(node, pairs);
  const auto follows = [&](int axis) {
    if (layout == 0) return !less(pair, pair.scalar(sections[0] + (axis == 2 ? sections[1] : 0)));
    return equal(call("Rem", {pair, pair.scalar(3)}), pair.scalar(axis)) &
           less(pair, pair.scalar(3 * sections[axis]));
  };
  const Term ids = input_of_rank(node, 1, 3);
  return rotate_input(node, [&](const Term& table, const Size&) {
    const auto at = [&](int axis) { return gather(table, item(ids, axis)); };
    return where(follows(2), at(2), where(follows(1), at(1), at(0))) * node.number("scale", 1);
  });
}

/// Normalises each run of `width` along the last axis, in f32.
Term normalise_runs(Call& node, const Term& x, const Size& width) {
  const Term runs = reshape(
      widened(x), concatenated(part(x.shape(), 0, -1), {floor_div(x.size(-1), width), width}));
  return call("RMSNormalization", {runs, expand(runs.scalar(1), {width})},
              {{"axes", Shape{x.rank()}}, {"epsilon", node.number("epsilon", 1e-5F)}});
}

Term gated_rms_norm(Call& node) {
  const Term x = node.input();
  const Term gain = widened(input_of_rank(node, 1, 1));
  const Term gate = widened(with_shape(node, "gate", node.input(2), x.shape()));
  const bool is_plain = node.choice("activation", {"silu", "swish", "sigmoid"}) == "sigmoid";
  const Term y = reshape(normalise_runs(node, x, gain.size(0)) * gain, x.shape());
  return cast(y * call(is_plain ? "Sigmoid" : "Silu", gate), x.dtype());
}

Terms linear_attention_gate(Call& node) {
  const Term steps =
      activations().at("Softplus").formula(widened(node.input()) + node.input(1), 0, 0);
  const std::optional<Term> rate = node.optional_input(3);
  return {cast(steps * node.input(2), node.input().dtype()),
          rate ? call("Sigmoid", *rate) : node.unwanted()};
}

Term scaled_silu(Call& node) {
  const Term x = widened(node.input());
  const Term scale = node.optional_input(1).value_or(x.scalar(node.number("alpha", 1)));
  const Term z = cast(x * cast(reshape(scale, {}), x.dtype()), node.input().dtype());
  return z * call("Sigmoid", z);
}

/// The streams of a hyper-connection as [..., branches, features], however the model holds them.
Term branches_of(Call& node) {
  const Term x = widened(node.input());
  const int64_t count = node.integer("num_branches", 0);
  if (count <= 0) return x;
  return reshape(x, concatenated(part(x.shape(), 0, -1), {count, floor_div(x.size(-1), count)}));
}

/// A factor for each branch, or for each of its features.
Term branch_gates(Call& node, std::size_t input, const Term& branches) {
  const Term gates = cast(node.input(input), branches.dtype());
  if (gates.rank() == branches.rank()) return gates;
  const Size& count = branches.size(-2);
  return reshape(
      gates, concatenated(part(gates.shape(), 0, -1), {count, floor_div(gates.size(-1), count)}));
}

Term branchwise_rms_norm(Call& node) {
  const Term x = branches_of(node);
  Term y = reshape(normalise_runs(node, x, x.size(-1)), x.shape());
  if (const std::optional<Term> gain = node.optional_input(1)) {
    const Shape shape{floor_div(gain->type().count(), x.size(-1)), x.size(-1)};
    y = y * reshape(cast(*gain, y.dtype()), shape);
  }
  return cast(reshape(y, node.input().shape()), node.input().dtype());
}

Term join_branches(Call& node) {
  const Term x = branches_of(node);
  const Term sum = squeeze(total(x * branch_gates(node, 1, x), {-2}), {-2});
  return cast(sum * node.number("reduction_scale", 1), node.input().dtype());
}

Term feed_branches(Call& node) {
  Term x = branches_of(node);
  if (const std::optional<Term> mix = node.optional_input(3))
    x = matmul(move_axis(cast(*mix, x.dtype()), -1, -2), x);
  const Term y = x + branch_gates(node, 2, x) * unsqueeze(widened(node.input(1)), {-2});
  return cast(reshape(y, node.input().shape()), node.input().dtype());
}

/// How well a key and a query agree decides how much of one value each branch gets.
Terms engram_gate(Call& node) {
  const Term keys = input_of_rank(node, 0, 4);
  const auto normalised = [&](const Term& x, std::size_t gain) {
    return reshape(normalise_runs(node, x, keys.size(3)), x.shape()) * widened(node.input(gain));
  };
  const Term sum = total(normalised(keys, 3) * normalised(node.input(1), 4), {3});
  const Term dot = sum / call("Sqrt", sum.scalar(keys.size(3)));
  const Term root = call("Sign", dot) * call("Sqrt", max(magnitude(dot), dot.scalar(1e-6)));
  const Term y = call("Sigmoid", root) * unsqueeze(widened(node.input(2)), {2});
  return {cast(y, keys.dtype()),
          node.optional_input(5) ? cast(normalised(y, 5), keys.dtype()) : node.unwanted()};
}

Terms causal_conv(Call& node) {
  if (node.integer("ndim", 1) != 1) fail("attribute ndim must be 1");
  refuse_flags(node, {"state_window", "channels_last", "state_update_capacity"});
  return as_standard(node, "CausalConvWithState");
}

}  // namespace

void add_microsoft_language_lifters(Lifters& lifters) {
  lifters.add("com.microsoft.RotaryEmbedding", rotary_embedding);
  lifters.add("com.microsoft.MRotaryEmbedding", multimodal_rotary_embedding);
  lifters.add("com.microsoft.GatedRMSNorm", gated_rms_norm);
  lifters.add("com.microsoft.GatedAdd",
              [](Call& node) { return node.input(0) + node.input(1) * node.input(2); });
  lifters.add("com.microsoft.ScaledSiLU", scaled_silu);
  lifters.add("com.microsoft.BranchwiseRMSNorm", branchwise_rms_norm);
  lifters.add("com.microsoft.HyperConnectionPreMix", join_branches);
  lifters.add("com.microsoft.HyperConnectionPostMix", feed_branches);
  lifters.add("com.microsoft.EngramGate", engram_gate);
  lifters.add("com.microsoft.CausalConvWithState", causal_conv);
  lifters.add("com.microsoft.LinearAttentionGate", linear_attention_gate);
}

}  // namespace tenon::onnx
