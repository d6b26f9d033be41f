// ONNX Runtime's attention operators. A cache that shares one buffer between past and present is
// refused: Tenon's `state` does that job.
#include "frontends/onnx/lift/quantised.h"
#include "frontends/onnx/lifters.h"
#include "frontends/onnx/terms.h"
#include "ops/heads.h"
#include "support/error.h"

namespace tenon::onnx {
namespace {

using enum DType;

void refuse_flags(Call& node, std::initializer_list<Text> names) {
  for (const Text name : names) {
    if (node.flag(name)) fail("attribute {} is not supported", name);
  }
}

void read_scale(Call& node, Attention& attention) {
  if (node.number("scale", 0) != 0) attention.scale = node.number("scale");
}

/// A mask is a length for each batch entry (then perhaps a start for each), or holds zeros for the
/// keys to hide. Those keys get a large penalty, not an infinite one.
void apply_key_mask(Call& node, Attention& attention, std::size_t input) {
  const double penalty = node.number("mask_filter_value", -10000);
  const std::optional<Term> given = node.optional_input(input);
  if (!given) return;
  const Term mask = cast(*given, I64);
  const Size batch = attention.queries.size(0);
  const auto hide_all_but = [&](const Term& allowed) {
    attention.add_bias(bias_from(allowed, attention.queries.dtype(), penalty));
  };
  if (mask.rank() == 2 || mask.rank() == 3) {
    return hide_all_but(unsqueeze(less(mask.scalar(0), mask), iota(1, 5 - mask.rank())));
  }
  require_rank(mask, 1);
  const auto bound = [&](const Size& start) {
    return unsqueeze(slice(mask, 0, start, batch), {1, 2, 3});
  };
  Term allowed = less(attention.key_positions(), bound(0));
  if (mask.size(0) == 2 * batch) {
    allowed = allowed & less_equal(bound(batch), attention.key_positions());
  } else {
    node.require(equals(mask.size(0), batch), "the mask {} is not supported", given->type());
  }
  hide_all_but(allowed);
}

/// The rest of Attention and QAttention, once the input is projected.
Terms attend_to_projection(Call& node, const Term& projected, std::size_t mask_input,
                           std::size_t past_input, const std::optional<Term>& bias) {
  refuse_flags(node, {"do_rotary", "past_present_share_buffer", "rotary_embedding_dim"});
  require_rank(projected, 3);
  Shape widths(3, floor_div(projected.size(2), 3));
  if (node.has("qkv_hidden_sizes")) widths = shape_of(node.integers("qkv_hidden_sizes"));
  if (widths.size() != 3) fail("qkv_hidden_sizes should have 3 values");
  const auto heads = [&](const Size& start, const Size& width) {
    return split_heads(slice(projected, 2, start, width), positive(node, "num_heads"));
  };
  Attention attention{heads(0, widths[0]), heads(widths[0], widths[1]),
                      heads(widths[0] + widths[1], widths[2])};
  if (const std::optional<Term> past = node.optional_input(past_input)) {
    attention.keys = concat({item(*past, 0), attention.keys}, 2);
    attention.values = concat({item(*past, 1), attention.values}, 2);
  }
  read_scale(node, attention);
  apply_key_mask(node, attention, mask_input);
  if (bias) attention.add_bias(*bias);
  if (node.flag("unidirectional")) {
    attention.causal_offset = attention.keys.size(2) - projected.size(1);
  }
  const Term y = merge_heads(attention.result());
  if (!node.wants(1)) return {y};
  return {y, stack({attention.keys, attention.values}, 0)};
}

Terms projected_attention(Call& node) {
  Term projected = matmul(node.input(0), node.input(1));
  if (const std::optional<Term> bias = node.optional_input(2)) projected = projected + *bias;
  return attend_to_projection(node, projected, 3, 4, node.optional_input(5));
}

Terms quantised_attention(Call& node) {
  const Term sums =
      integer_product(node.input(0), node.optional_input(6), node.input(1), node.optional_input(7));
  const Term scale = cast(node.input(3), F32) * cast(node.input(4), F32);
  const Term projected =
      cast(Quantisation{scale}.dequantise(sums), node.input(2).dtype()) + node.input(2);
  return attend_to_projection(node, projected, 5, 8, {});
}

/// MultiHeadAttention's causal mask. ONNX Runtime lets the last query see every key, which makes a
/// difference where the new keys outnumber the queries.
void hide_later_keys(Attention& attention, const Size& past_length) {
  const Size length = attention.queries.size(2);
  if (known_at_most(attention.keys.size(2), past_length + length)) {
    attention.causal_offset = past_length;
  } else if (length != 1) {
    const Term query = unsqueeze(iota(attention.queries.builder(), length), {1});
    const Term is_later = below_zero(attention.distances(query.scalar(past_length)));
    attention.allow_only((!is_later) | equal(query, query.scalar(length - 1)));
  }
}

Terms multi_head_attention(Call& node) {
  const int64_t count = positive(node, "num_heads");
  const std::optional<Term> bias = node.optional_input(3);
  Size start = 0;
  // Keys and values that already have heads come from a cache, and have had their bias.
  const auto heads = [&](std::size_t i) {
    Term x = node.input(i);
    if (x.rank() == 4 && i > 0) return x;
    require_rank(x, 3);
    if (bias) x = x + slice(*bias, 0, start, x.size(2));
    start += x.size(2);
    return split_heads(x, count);
  };
  Attention attention{heads(0), heads(1), heads(2)};
  Size past_length = 0;
  if (const std::optional<Term> past = node.optional_input(6)) {
    attention.keys = concat({*past, attention.keys}, 2);
    attention.values = concat({node.input(7), attention.values}, 2);
    past_length = past->size(2);
  }
  read_scale(node, attention);
  apply_key_mask(node, attention, 4);
  if (const std::optional<Term> extra = node.optional_input(5)) attention.add_bias(*extra);
  if (node.flag("unidirectional")) hide_later_keys(attention, past_length);
  return {merge_heads(attention.result()), attention.keys, attention.values};
}

Attention grouped_operands(Call& node) {
  const int64_t own = positive(node, "num_heads");
  const int64_t shared = positive(node, "kv_num_heads");
  if (node.optional_input(1)) {
    return {split_heads(node.input(0), own), split_heads(node.input(1), shared),
            split_heads(node.input(2), shared)};
  }
  const Term all = split_heads(node.input(0), Size(own) + 2 * Size(shared));
  return {slice(all, 1, 0, own), slice(all, 1, own, shared), slice(all, 1, own + shared, shared)};
}

/// Of a first prompt's `ids`, only the very first counts: every batch entry goes on from it.
Term rotary_positions(Call& node, const std::optional<Term>& ids, const Size& past_length,
                      const Size& length) {
  const Term steps = unsqueeze(positions(node, length), {0});
  if (!ids) return steps + steps.scalar(past_length);
  require_rank(*ids, 2);
  const Term given = cast(*ids, I64);
  Term first = given;
  for (const int64_t axis : {0, 1}) first = slice(first, axis, 0, min(given.size(axis), 1));
  const Term from_first = first + steps;
  if (past_length == 0) return from_first;
  return where(is_zero(steps.scalar(past_length)), from_first, given);
}

/// New keys go to the end of the cache. Where a batch entry is shorter, ONNX Runtime writes them
/// into the middle, which is refused. A first prompt may be padded on the right.
Terms group_query_attention(Call& node) {
  refuse_flags(node, {"qk_output", "sliding_window_cache"});
  if (node.integer("smooth_softmax", 0) == 1 || !node.flag("causal", true)) {
    fail("only the plain causal softmax is supported");
  }
  Attention attention = grouped_operands(node);
  const std::optional<Term> past = node.optional_input(3);
  const Size past_length = past ? past->size(2) : 0;
  const Size length = attention.queries.size(2);
  node.require(equals(node.size(node.input(6)), past_length + length),
               "total_sequence_length must be the past's {} plus the input's {}", past_length,
               length);
  const Term last = reshape(cast(node.input(5), I64), {attention.queries.size(0)});
  node.require(either(equals(past_length, 0),
                      equals(node.size(reduce("ReduceMin", last, {0})) + 1, past_length + length)),
               "sequences of different lengths cannot share a past");

  const bool interleaved = node.flag("rotary_interleaved");
  const std::optional<Term> ids = node.optional_input(9);
  if (node.flag("do_rotary")) {
    const Term positions = rotary_positions(node, ids, past_length, length);
    const Term cos = gather(node.input(7), positions);
    const Term sin = gather(node.input(8), positions);
    attention.queries = rotate(attention.queries, cos, sin, interleaved);
    attention.keys = rotate(attention.keys, cos, sin, interleaved);
  }
  if (past) {
    attention.keys = concat({*past, attention.keys}, 2);
    attention.values = concat({node.input(4), attention.values}, 2);
  }
  read_scale(node, attention);
  attention.softcap = node.number("softcap", 0);
  attention.causal_offset = past_length;
  if (length != 1 && past_length.range().contains(0)) {
    attention.allow_only(less_equal(attention.key_positions(), unsqueeze(last, {1, 2, 3})));
  }
  if (const std::optional<Term> bias = node.optional_input(10)) attention.add_bias(*bias);
  if (const int64_t window = node.integer("local_window_size", -1); window >= 0) {
    attention.allow_only(
        less(attention.distances(last.scalar(past_length)), last.scalar(Size(window))));
  }
  return {merge_heads(attention.result()), attention.keys, attention.values};
}

Term rotary_embedding(Call& node) {
  refuse_flags(node, {"is_packed_batching"});
  if (node.number("scale", 1) != 1) fail("attribute scale is not supported");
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
  // A single number is the position of the first token.
  Term positions = cast(node.input(1), I64);
  if (positions.rank() < 2) {
    positions = unsqueeze(reshape(positions, {}) + iota(node.builder(), x.size(2)), {0});
  }
  const Term y = rotate(x, gather(node.input(2), positions), gather(node.input(3), positions),
                        node.flag("interleaved"));
  return given.rank() == 3 ? merge_heads(y) : y;
}

}  // namespace

void add_microsoft_attention_lifters(Lifters& lifters) {
  lifters.add("com.microsoft.Attention", projected_attention);
  lifters.add("com.microsoft.QAttention", quantised_attention);
  lifters.add("com.microsoft.MultiHeadAttention", multi_head_attention);
  lifters.add("com.microsoft.GroupQueryAttention", group_query_attention);
  lifters.add("com.microsoft.RotaryEmbedding", rotary_embedding);
}

}  // namespace tenon::onnx
