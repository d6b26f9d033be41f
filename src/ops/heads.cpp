#include "ops/heads.h"

#include <cmath>

#include "ops/builtin.h"
#include "support/error.h"

namespace tenon {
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

/// The five stages, in the order of `Attention::Stage`. They are worked in at least f32.
Terms stages_of(Attention a, DType softmax_type) {
  const Size group = group_size(a);
  if (a.causal_offset) {
    const Term behind = a.distances(a.key_positions().scalar(*a.causal_offset));
    a.allow_only(less_equal(behind.scalar(0), behind));
  }
  const auto rounded = [&](const Term& x) { return widened(cast(x, a.queries.dtype())); };
  // Each operand takes the root of the scale, which keeps f16 in range.
  const Term q = widened(a.queries);
  const Term factor = a.scale ? q.scalar(*a.scale) : 1 / call("Sqrt", q.scalar(q.size(3)));
  const Term root = rounded(call("Sqrt", call("Abs", factor)));
  const Term products =
      rounded(shared_product(rounded(q * (a.scale.value_or(1) < 0 ? -root : root)),
                             move_axis(rounded(widened(a.keys) * root), 2, 3), group));
  const Term capped =
      a.softcap > 0 ? rounded(call("Tanh", products / a.softcap) * a.softcap) : products;
  const Term biased = a.bias ? reshape(rounded(capped + widened(*a.bias)), capped.shape()) : capped;
  const Term weights = rounded(softmax_of_visible(biased, a.bias, softmax_type));
  return {products, capped, biased, weights,
          shared_product(weights, cast(a.values, weights.dtype()), group)};
}

void infer_staged_attention(Inference& in) {
  const int64_t stage = in.attributes.integer("stage");
  const auto last = static_cast<int64_t>(Attention::Stage::Result);
  if (stage < 0 || stage > last) fail("attention has no stage {}", stage);
  for (std::size_t i = 0; i < 3; ++i) {
    if (in.type(i).rank() != 4) fail("{} should have rank 4", in.type(i).str());
  }
  Shape shape = in.shape(0);
  for (std::size_t i = 1; i < (stage == last ? 3 : 2); ++i)
    shape[0] = in.broadcast({shape[0]}, {in.shape(i)[0]}, in.type(), in.type(i))[0];
  shape[3] = stage == last ? in.shape(2)[3] : in.shape(1)[2];
  in.result(in.dtype(), shape);
}

std::vector<Value*> compute_in_stages(Builder& builder, const Node& node) {
  const Terms stages =
      stages_of(Attention::of_staged(builder, node), node.attributes.dtype("softmax_type"));
  const Type& type = node.output()->type;
  return {reshape(cast(stages[node.attributes.integer("stage")], type.dtype), type.shape)};
}

/// `masks` are added to the scores, as the attention's own bias is.
Term in_one_kernel(const Attention& a, Terms masks) {
  const Size group = group_size(a);
  Terms inputs{grouped(a.queries, group), unsqueeze(move_axis(a.keys, 2, 3), {2}),
               unsqueeze(a.values, {2})};
  if (a.bias) masks.push_back(*a.bias);
  for (const Term& given : masks) {
    const Term mask = with_rank(given, 4);
    const Size heads = mask.size(1) == 1 ? 1 : a.queries.size(1);
    inputs.push_back(
        grouped(expand(mask, {mask.size(0), heads, mask.size(2), mask.size(3)}), group));
  }
  if (a.lengths) inputs.push_back(unsqueeze(*a.lengths, {2}));
  const double factor = a.scale.value_or(1 / std::sqrt(a.queries.size(3).constant()));
  const Term result =
      call(a.lengths ? "CachedAttention" : "Attention", inputs,
           {{"scale", factor},
            {"softcap", std::max(a.softcap, 0.0)},
            {"causal", Size(a.causal_offset ? 1 : 0)},
            {"causal_offset", a.causal_offset.value_or(0)},
            {"zero_masked_rows", Size(a.bias || a.causal_offset || a.lengths ? 1 : 0)}});
  return reshape(result, concatenated(part(a.queries.shape(), 0, 3), {a.values.size(3)}));
}

/// A sink is a first key of zeros that every query sees, with a value of zeros and a bias.
Attention with_sink_key(Attention a) {
  if (a.bias) {
    const Term bias = with_rank(*a.bias, 4);
    a.bias =
        pad_axis(expand(bias, concatenated(part(bias.shape(), 0, 3), {a.keys.size(2)})), 3, 1, 0);
  }
  for (Term* rows : {&a.keys, &a.values}) {
    Shape first = rows->shape();
    first[2] = 1;
    *rows = concat({expand(rows->scalar(0), first), *rows}, 2);
  }
  if (a.causal_offset) *a.causal_offset += 1;
  if (a.lengths) a.lengths = *a.lengths + 1;
  a.sinks.reset();
  return a;
}

Term sink_scores(const Attention& a) {
  return pad_axis(along(cast(a.sinks.value(), a.queries.dtype()), 1, 4), 2, 0, a.keys.size(2));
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

Term first_rows(const Term& x, const Term& count) {
  return masked(less(along(iota(x.builder(), x.size(2)), 2, 4), count), x);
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

Term Attention::stage(Stage wanted, DType softmax_type) const {
  if (lengths) {
    Attention whole = *this;
    whole.lengths.reset();
    whole.keys = first_rows(keys, *lengths);
    whole.values = first_rows(values, *lengths);
    whole.allow_only(less(key_positions(), *lengths));
    return whole.stage(wanted, softmax_type);
  }
  const Terms operands{queries, keys, values};
  return call("StagedAttention", bias ? concatenated(operands, {*bias}) : operands,
              {{"stage", Size(static_cast<int64_t>(wanted))},
               {"softmax_type", softmax_type},
               {"scale", scale.value_or(NAN)},
               {"softcap", softcap},
               {"causal", Size(causal_offset ? 1 : 0)},
               {"causal_offset", causal_offset.value_or(0)}});
}

Attention Attention::of_staged(Builder& builder, const Node& node) {
  const Terms operands = terms_of(builder, node.inputs());
  const Attributes& given = node.attributes;
  Attention attention{operands[0], operands[1], operands[2]};
  if (operands.size() > 3) attention.bias = operands[3];
  if (!std::isnan(given.number("scale"))) attention.scale = given.number("scale");
  attention.softcap = given.number("softcap");
  if (given.integer("causal") != 0) attention.causal_offset = given.size("causal_offset");
  return attention;
}

bool Attention::has_kernel() const {
  return values.dtype() == queries.dtype() && (scale || queries.size(3).is_constant());
}

Term Attention::weights() const {
  if (!sinks) return stage(Stage::Weights, queries.dtype());
  Attention wider = with_sink_key(*this);
  wider.add_bias(sink_scores(*this));
  return slice(wider.weights(), 3, 1, keys.size(2));
}

Term Attention::result() const {
  if (!sinks)
    return has_kernel() ? in_one_kernel(*this, {}) : stage(Stage::Result, queries.dtype());
  Attention wider = with_sink_key(*this);
  // Joined to the other masks, it would make them as large as the scores.
  if (has_kernel()) return in_one_kernel(wider, {sink_scores(*this)});
  wider.add_bias(sink_scores(*this));
  return wider.result();
}

Term rotate(const Term& x, const Term& cos, const Term& sin, bool interleaved) {
  require_rank(cos, 3);
  const Size& pairs = cos.size(2);
  const Term turning = slice(x, 3, 0, 2 * pairs);
  const Term rotated =
      reshape(call("RotaryEmbedding", {turning, unsqueeze(cos, {1}), unsqueeze(sin, {1})},
                   {{"interleaved", Size(interleaved ? 1 : 0)}}),
              turning.shape());
  if (x.size(3) == 2 * pairs) return rotated;
  return concat({rotated, slice(x, 3, 2 * pairs, x.size(3) - 2 * pairs)}, 3);
}

void define_staged_attention(Registry& ops) {
  ops.op("StagedAttention")
      .input("Q", floats)
      .input("K", floats)
      .input("V", floats)
      .input("bias", "Q")
      .optional()
      .attribute("stage", AttributeKind::Int)
      .attribute("softmax_type", AttributeKind::DType)
      // NaN stands for one over the root of the head size.
      .attribute("scale", AttributeKind::Float)
      .attribute("softcap", 0.0)
      .attribute("causal", Size(0))
      .attribute("causal_offset", Size(0))
      .infer(infer_staged_attention)
      .decompose(compute_in_stages);
}

}  // namespace tenon
