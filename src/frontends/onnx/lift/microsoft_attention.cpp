// ONNX Runtime's attention operators, but for GroupQueryAttention.
#include "frontends/onnx/lift/key_cache.h"
#include "frontends/onnx/lift/microsoft.h"
#include "frontends/onnx/lift/quantised.h"
#include "frontends/onnx/lifters.h"
#include "frontends/onnx/terms.h"
#include "ops/heads.h"
#include "support/error.h"

namespace tenon::onnx {
namespace {

using enum DType;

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
    // After the lengths, the longest form has offsets that only a GPU needs.
    node.require(either(equals(mask.size(0), batch), equals(mask.size(0), 3 * batch + 2)),
                 "the mask {} is not supported", given->type());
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

/// Under beam search, `sources` is [batch, beams, rows], and says which beam holds each old row.
Term follow_beams(Call& node, const Term& rows, const Term& sources, const Size& old) {
  require_rank(sources, 3);
  const Size& beams = sources.size(1);
  const Term entry = positions(node, rows.size(0), 0, 4);
  const Term beam =
      reshape(cast(slice(sources, 2, 0, rows.size(2)), I64), {rows.size(0), 1, rows.size(2), 1});
  const Term is_old = less(positions(node, rows.size(2), 2, 4), entry.scalar(old));
  const Term first = entry / entry.scalar(beams) * entry.scalar(beams);
  return gather_elements(rows, expand(where(is_old, first + beam, entry), rows.shape()), 0);
}

/// Writes the new rows into buffers of which `length` rows are in use, and returns those.
Terms fill_buffers(Call& node, Attention& attention, const Size& length) {
  const Size end = length + attention.keys.size(2);
  Terms buffers;
  for (Term* rows : {&attention.keys, &attention.values}) {
    const Term past = input_of_rank(node, 6 + buffers.size(), 4);
    node.require(at_most(end, past.size(2)), "{} has no room for {} rows", past.type(), end);
    const Term fresh = with_shape(node, "a new row", *rows,
                                  {past.size(0), past.size(1), rows->size(2), past.size(3)});
    buffers.push_back(overwritten(past, node.list({length}), fresh));
    *rows = slice(buffers.back(), 2, 0, end);
    if (const std::optional<Term> sources = node.optional_input(9)) {
      // As in ONNX Runtime, only a step of one token follows them.
      *rows = follow_beams(node, *rows, *sources, if_zero(fresh.size(2) - 1, length, 0));
    }
  }
  return buffers;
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
  Terms buffers;
  if (const std::optional<Term> in_use = node.optional_input(8)) {
    past_length = node.size(*in_use, counts);
    buffers = fill_buffers(node, attention, past_length);
  } else if (const std::optional<Term> past = node.optional_input(6)) {
    attention.keys = concat({*past, attention.keys}, 2);
    attention.values = concat({node.input(7), attention.values}, 2);
    past_length = past->size(2);
  }
  read_scale(node, attention);
  apply_key_mask(node, attention, 4);
  if (const std::optional<Term> extra = node.optional_input(5)) attention.add_bias(*extra);
  if (node.flag("unidirectional")) hide_later_keys(attention, past_length);
  if (buffers.empty()) buffers = {attention.keys, attention.values};
  return {merge_heads(attention.result()), buffers[0], buffers[1],
          node.wants(3) ? attention.stage(Attention::Stage::Biased, attention.queries.dtype())
                        : node.unwanted()};
}

}  // namespace

void add_microsoft_attention_lifters(Lifters& lifters) {
  lifters.add("com.microsoft.Attention", projected_attention);
  lifters.add("com.microsoft.QAttention", quantised_attention);
  lifters.add("com.microsoft.MultiHeadAttention", multi_head_attention);
}

}  // namespace tenon::onnx
