#include "frontends/onnx/lift/heads.h"

#include <cmath>

#include "support/error.h"

namespace tenon::onnx {
namespace {

Size group_size(const Attention& attention) {
  for (const Term& x : {attention.queries, attention.keys, attention.values}) require_rank(x, 4);
  const Size heads = attention.queries.size(1);
  const Size shared = attention.keys.size(1);
  attention.queries.builder().require(
      {equals(floor_mod(heads, shared), 0),
       Message("{} query heads cannot share {} key heads", heads, shared)});
  return floor_div(heads, shared);
}

/// Splits the head axis in two, so that a head of keys broadcasts over its group.
Term grouped(const Term& x, const Size& group) {
  if (x.size(1) == 1 || group == 1) return unsqueeze(x, {2});
  return reshape(x, {x.size(0), floor_div(x.size(1), group), group, x.size(2), x.size(3)});
}

Term ungrouped(const Term& x) {
  return reshape(x, {x.size(0), x.size(1) * x.size(2), x.size(3), x.size(4)});
}

Term shared_product(const Term& own, const Term& shared, const Size& group) {
  return ungrouped(matmul(grouped(own, group), unsqueeze(shared, {2})));
}

/// Each step is rounded to `dtype`. A row whose bias is all minus infinity gives zeros.
Term softmax_of_visible(const Term& x, const std::optional<Term>& bias, DType dtype) {
  const auto rounded = [&](const Term& step) { return widened(cast(step, dtype)); };
  const Term scores = rounded(x);
  const Term highest = reduce("ReduceMax", scores, {3});
  const Term powers = rounded(call("Exp", rounded(scores - highest)));
  const Term shares = rounded(powers / rounded(reduce("ReduceSum", powers, {3})));
  if (!bias) return shares;
  const Term most_open = reduce("ReduceMax", with_rank(*bias, 4), {3});
  const Term is_masked = equal(most_open, most_open.scalar(-INFINITY));
  return reshape(where(is_masked, shares.scalar(0), shares), shares.shape());
}

}  // namespace

Term split_heads(const Term& x, const Size& heads) {
  require_rank(x, 3);
  if (heads == 1) return unsqueeze(x, {1});
  return move_axis(reshape(x, {x.size(0), x.size(1), heads, floor_div(x.size(2), heads)}), 2, 1);
}

Term merge_heads(const Term& x) {
  return reshape(move_axis(x, 1, 2), {x.size(0), x.size(2), x.size(1) * x.size(3)});
}

Term bias_from(const Term& allowed, DType dtype, double penalty) {
  const Term zero = allowed.term(allowed.builder().scalar(dtype, 0));
  return where(allowed, zero, zero.scalar(penalty));
}

void Attention::add_bias(const Term& term) {
  if (term.rank() > 4) fail("the mask {} has too many axes", term.type().str());
  const Term typed = cast(term, queries.dtype());
  bias = bias ? *bias + typed : typed;
}

void Attention::allow_only(const Term& allowed) {
  add_bias(bias_from(allowed, queries.dtype(), -INFINITY));
}

Term Attention::key_positions() const { return iota(keys.builder(), keys.size(2)); }

Term Attention::distances(const Term& offset) const {
  return unsqueeze(iota(queries.builder(), queries.size(2)), {1}) + offset - key_positions();
}

Attention::Stages Attention::stages(DType softmax_type) const {
  const Size group = group_size(*this);
  Attention masked = *this;
  if (causal_offset) {
    const Term behind = distances(key_positions().scalar(*causal_offset));
    masked.allow_only(less_equal(behind.scalar(0), behind));
  }
  // The standard defines each stage in 16 bits, and a fused kernel would skip those roundings.
  const DType dtype = queries.dtype();
  const auto rounded = [&](const Term& x) { return widened(cast(x, dtype)); };
  // Each operand takes the root of the scale, which keeps f16 in range.
  const Term q = widened(queries);
  const Term factor = scale ? q.scalar(*scale) : 1 / call("Sqrt", q.scalar(queries.size(3)));
  const Term root = rounded(call("Sqrt", call("Abs", factor)));
  const Term products =
      rounded(shared_product(rounded(q * (scale.value_or(1) < 0 ? -root : root)),
                             move_axis(rounded(widened(keys) * root), 2, 3), group));
  const Term capped = softcap > 0 ? rounded(call("Tanh", products / softcap) * softcap) : products;
  const Term biased =
      masked.bias ? reshape(rounded(capped + widened(*masked.bias)), capped.shape()) : capped;
  const Term weights = rounded(softmax_of_visible(biased, masked.bias, softmax_type));
  const Term result = shared_product(weights, cast(values, weights.dtype()), group);
  return {cast(products, dtype), cast(capped, dtype), cast(biased, dtype), cast(weights, dtype),
          cast(result, dtype)};
}

Term Attention::result() const {
  const Size group = group_size(*this);
  if (values.dtype() != queries.dtype() || !(scale || queries.size(3).is_constant())) {
    return stages(queries.dtype()).result;
  }
  Terms inputs{grouped(queries, group), unsqueeze(move_axis(keys, 2, 3), {2}),
               unsqueeze(values, {2})};
  if (bias) {
    const Term mask = with_rank(*bias, 4);
    const Size heads = mask.size(1) == 1 ? 1 : queries.size(1);
    inputs.push_back(
        grouped(expand(mask, {mask.size(0), heads, mask.size(2), mask.size(3)}), group));
  }
  const double factor = scale.value_or(1 / std::sqrt(queries.size(3).constant()));
  const Term result = call("Attention", inputs,
                           {{"scale", factor},
                            {"softcap", std::max(softcap, 0.0)},
                            {"causal", Size(causal_offset ? 1 : 0)},
                            {"causal_offset", causal_offset.value_or(0)},
                            {"zero_masked_rows", Size(bias || causal_offset ? 1 : 0)}});
  return reshape(result, concatenated(part(queries.shape(), 0, 3), {values.size(3)}));
}

Term rotate(const Term& x, const Term& cos, const Term& sin, bool interleaved) {
  require_rank(cos, 3);
  const Size& pairs = cos.size(2);
  const Shape outer = part(x.shape(), 0, 3);
  const int64_t side = interleaved ? 4 : 3;
  const Term paired = reshape(slice(x, 3, 0, 2 * pairs),
                              concatenated(outer, interleaved ? Shape{pairs, 2} : Shape{2, pairs}));
  // (a, b) becomes (a, b) * cos + (-b, a) * sin.
  const Term signs = cast(iota(x.builder(), 2), x.dtype()) * 2 - 1;
  const Term turned = slice(paired, side, 1, 2, -1) * (interleaved ? signs : unsqueeze(signs, {1}));
  const Term rotated =
      reshape(paired * unsqueeze(cos, {1, side}) + turned * unsqueeze(sin, {1, side}),
              concatenated(outer, {2 * pairs}));
  if (x.size(3) == 2 * pairs) return rotated;
  return concat({rotated, slice(x, 3, 2 * pairs, x.size(3) - 2 * pairs)}, 3);
}

}  // namespace tenon::onnx
