// The standard's operators for language models.
#include <cmath>
#include <numbers>

#include "frontends/onnx/lift/microsoft.h"
#include "frontends/onnx/terms.h"
#include "ops/heads.h"
#include "ops/loop_builder.h"
#include "ops/window.h"
#include "support/error.h"

namespace tenon::onnx {
namespace {

/// Keys that the mask does not reach are hidden.
void apply_mask(Attention& attention, const Term& given) {
  const DType dtype = attention.queries.dtype();
  Term bias =
      given.dtype() == DType::Bool ? bias_from(given, dtype, -INFINITY) : cast(given, dtype);
  const Size missing = attention.keys.size(2) - bias.size(-1);
  if (missing != 0) {
    given.builder().require(
        {at_most(0, missing), Message("the mask {} is too long", given.type())});
    const Shape before(bias.rank(), 0);
    bias = call("Pad", {bias, bias.scalar(-INFINITY)},
                {{"before", before}, {"after", concatenated(part(before, 1), {missing})}});
  }
  attention.add_bias(bias);
}

/// The causal rule, the sliding window and the padding of a cache of fixed size.
void limit_positions(Call& node, Attention& attention, const Size& past_length) {
  const Term keys = attention.key_positions();
  Term offset = keys.scalar(past_length);
  int64_t right = node.integer("right_window_size", -1);
  const int64_t left = node.integer("left_window_size", -1);
  if (left < -1 || right < -1) fail("a window size must be -1 or more");
  const bool causal = node.flag("is_causal");
  if (const std::optional<Term> valid = node.optional_input(6)) {
    if (node.optional_input(4)) fail("nonpad_kv_seqlen cannot be combined with a past");
    const Term lengths = reshape(*valid, {attention.queries.size(0), 1, 1, 1});
    attention.allow_only(less(keys, lengths));
    offset = lengths - keys.scalar(attention.queries.size(2));
    if (causal) right = 0;
  } else if (causal) {
    attention.causal_offset = past_length;
  }
  const Term behind = attention.distances(offset);
  if (left >= 0) attention.allow_only(less_equal(behind, keys.scalar(Size(left))));
  if (right >= 0) attention.allow_only(less_equal(keys.scalar(Size(-right)), behind));
}

Terms attention(Call& node) {
  using Stage = Attention::Stage;
  const bool is_flat = node.input(0).rank() == 3;
  const auto heads = [&](std::size_t i, Text attribute) {
    const Term x = is_flat ? split_heads(node.input(i), positive(node, attribute)) : node.input(i);
    require_rank(x, 4);
    if (node.has(attribute)) {
      node.require(equals(x.size(1), positive(node, attribute)), "{} has another head count",
                   x.type());
    }
    return x;
  };
  Attention attention{heads(0, "q_num_heads"), heads(1, "kv_num_heads"), heads(2, "kv_num_heads")};
  Size past_length = 0;
  if (node.optional_input(4) || node.optional_input(5)) {
    attention.keys = concat({node.input(4), attention.keys}, 2);
    attention.values = concat({node.input(5), attention.values}, 2);
    past_length = node.input(4).size(2);
  }
  if (node.has("scale")) attention.scale = node.number("scale");
  attention.softcap = node.number("softcap", 0);
  if (const std::optional<Term> mask = node.optional_input(3)) apply_mask(attention, *mask);
  limit_positions(node, attention, past_length);

  const DType dtype = attention.queries.dtype();
  const DType softmax_type = node.dtype("softmax_precision", dtype);
  const int64_t mode = node.integer("qk_matmul_output_mode", 0);
  if (mode < 0 || mode > 3) fail("qk_matmul_output_mode {} is not supported", mode);
  const auto shaped = [&](const Term& y) { return is_flat ? merge_heads(y) : y; };
  const bool is_plain = softmax_type == dtype && !half_floats.contains(dtype);
  const Term y = is_plain ? attention.result() : attention.stage(Stage::Result, softmax_type);
  return {
      shaped(y), attention.keys, attention.values,
      node.wants(3) ? attention.stage(static_cast<Stage>(mode), softmax_type) : node.unwanted()};
}

Term rotary_embedding(Call& node) {
  const Term given = node.input();
  const Term x = given.rank() == 3 ? split_heads(given, positive(node, "num_heads")) : given;
  node.ignore({"num_heads"});
  require_rank(x, 4);
  const int64_t width = node.integer("rotary_embedding_dim", 0);
  const auto table = [&](std::size_t i) {
    const std::optional<Term> positions = node.optional_input(3);
    node.require(equals(2 * node.input(i).size(-1), width == 0 ? x.size(3) : width),
                 "the table {} does not fit {}", node.input(i).type(), given.type());
    return positions ? gather(node.input(i), *positions) : node.input(i);
  };
  const Term y = rotate(x, table(1), table(2), node.flag("interleaved"));
  return given.rank() == 3 ? merge_heads(y) : y;
}

/// The operands of LinearAttention, each as [batch, state heads, length, ...].
struct Recurrence {
  Term queries;  ///< [..., group, key size]
  Term keys;     ///< [..., key size, 1]
  Term values;   ///< [..., 1, value size]
  std::optional<Term> decay;
  std::optional<Term> rate;

  /// Gives the next state, and collects the output.
  Iteration step(Builder& body, const Size& time, Term state) const {
    const auto now = [&](const Term& x) { return item({body, x}, time, 2); };
    if (decay) state = state * call("Exp", now(*decay));
    Term written = now(values);
    if (rate) written = now(*rate) * (written - reduce("ReduceSum", state * now(keys), {2}));
    state = state + now(keys) * written;
    const Term read = unsqueeze(now(queries), {4}) * unsqueeze(state, {2});
    return {{state}, {reduce("ReduceSum", read, {3})}};
  }
};

/// How many heads there are of each. The queries come in `query_groups` that read the same state.
struct HeadCounts {
  int64_t queries;
  int64_t query_groups;
  Size keys;
  int64_t states;
};

HeadCounts standard_head_counts(Call& node) {
  const int64_t keys = positive(node, "kv_num_heads");
  const int64_t values = node.integer("v_num_heads", 0);
  return {positive(node, "q_num_heads"), keys, keys, values == 0 ? keys : values};
}

/// ONNX Runtime's kv_num_heads counts the states, and the keys have as many heads as they hold.
HeadCounts microsoft_head_counts(Call& node) {
  refuse_flags(node, {"state_window"});
  const int64_t queries = positive(node, "q_num_heads");
  const int64_t states = positive(node, "kv_num_heads");
  const Size keys = floor_div(node.input(1).size(-1) * queries, node.input(0).size(-1));
  return {queries, std::min(queries, states), keys, states};
}

Recurrence read_recurrence(Call& node, const HeadCounts& count) {
  const int64_t heads = count.states;
  if (heads < 1 || count.queries % count.query_groups != 0 || heads % count.query_groups != 0)
    fail("the head counts must be multiples of kv_num_heads");
  node.require(equals(floor_mod(heads, max(count.keys, 1)), 0), "{} heads cannot share {} keys",
               Size(heads), count.keys);
  const auto operand = [&](std::size_t i, const Size& parts) {
    return split_heads(widened(node.input(i)), parts);
  };
  const auto shared = [&](const Term& x) { return repeat_each(x, 1, floor_div(heads, x.size(1))); };
  const Term queries = operand(0, count.query_groups);
  const Term keys = operand(1, count.keys);
  const Shape group{count.queries / count.query_groups, keys.size(3)};
  Recurrence result{shared(reshape(queries, concatenated(part(queries.shape(), 0, 3), group))),
                    shared(unsqueeze(keys, {4})), unsqueeze(operand(2, heads), {3})};
  const Text rule = node.choice("update_rule", {"gated_delta", "linear", "gated", "delta"});
  if (rule.starts_with("gated")) result.decay = unsqueeze(operand(4, heads), {4});
  if (rule.ends_with("delta")) result.rate = unsqueeze(operand(5, node.input(5).size(-1)), {4});
  return result;
}

Terms linear_attention(Call& node, const HeadCounts& count) {
  node.ignore({"chunk_size"});
  const Recurrence recurrence = read_recurrence(node, count);
  const Term& keys = recurrence.keys;
  const Shape state_shape{keys.size(0), keys.size(1), keys.size(3), recurrence.values.size(4)};
  const Term past = node.optional_input(3).value_or(expand(node.input().scalar(0), state_shape));
  if (keys.size(2) == 0) {
    const Size width = keys.size(1) * recurrence.queries.size(3) * state_shape[3];
    return {reshape(node.input(), {keys.size(0), 0, width}), past,
            slice(unsqueeze(past, {1}), 1, 0, 0)};
  }
  const Terms results =
      LoopBuilder(node.builder(), keys.size(2), {cast(reshape(past, state_shape), keys.dtype())})
          .run([&](Builder& body, const Size& time, const Terms& carried) {
            Iteration next = recurrence.step(body, time, carried[0]);
            if (node.wants(2)) next.collected.push_back(next.carried[0]);
            return next;
          });
  const double scale = node.number("scale", 0);
  Term y = move_axis(results[1], 0, 1);
  y = scale == 0 ? y / call("Sqrt", y.scalar(keys.size(3))) : y * scale;
  y = reshape(y, {y.size(0), y.size(1), product(part(y.shape(), 2))});
  return {cast(y, node.input().dtype()), cast(results[0], past.dtype()),
          node.wants(2) ? cast(move_axis(results[2], 0, 1), past.dtype()) : node.unwanted()};
}

Terms causal_conv(Call& node) {
  const Term x = input_of_rank(node, 0, 3);
  const Term weights = input_of_rank(node, 1, 3);
  const int64_t dilation = positive(node, "dilation", 1);
  const Size history = (weights.size(2) - 1) * dilation;
  const Shape past_shape{x.size(0), x.size(1), history};
  const Term past = node.optional_input(3).value_or(expand(x.scalar(0), past_shape));
  const Term whole = concat({reshape(past, past_shape), x}, 2);

  Attributes attributes = Window{{weights.size(2)}, {1}, {dilation}, {0}, {x.size(2)}}.attributes();
  attributes.set("groups", weights.size(0));
  Term y = call("Conv", {widened(move_axis(whole, 1, 2)), widened(transpose(weights, {2, 1, 0}))},
                attributes);
  if (const auto bias = node.optional_input(2)) y = y + widened(reshape(*bias, {x.size(1)}));
  y = cast(y, x.dtype());
  if (node.choice("activation", {"none", "silu", "swish"}) != "none") y = call("Silu", y);
  return {move_axis(y, 2, 1), slice(whole, 2, x.size(2), history)};
}

/// 1 + erf cancels on the negative side, and a gate's small values are multiplied up again. There,
/// Laplace's continued fraction for the normal distribution's tail keeps four digits in f32.
Term gelu_with_tail(const Term& x) {
  const Term plain = call("Gelu", x);
  if (x.dtype() == DType::F64) return plain;
  const Term u = x * x;
  const Term density = call("Exp", u * -0.5) * (std::numbers::inv_sqrtpi / std::numbers::sqrt2);
  const Term tail = -density * ((u + 9) * u + 8) / ((u + 10) * u + 15);
  return where(less(x.scalar(-20), x) & less(x, x.scalar(-3)), tail, plain);
}

/// The two inputs do not broadcast.
Term gated(Call& node, const Term& gate) {
  const Term value = node.input(1);
  require_rank(value, gate.rank());
  for (int64_t axis = 0; axis < gate.rank(); ++axis) {
    node.require(equals(gate.size(axis), value.size(axis)), "{} and {} differ in shape",
                 node.input(0).type(), value.type());
  }
  return cast(gate * widened(value), value.dtype());
}

/// A sum of products, so that the chosen matrices are read where they lie and never gathered.
Term grouped_matmul(Call& node) {
  const Term x = input_of_rank(node, 0, 2);
  const Term weights = input_of_rank(node, 1, 3);
  const Term groups = input_of_rank(node, 2, 2);
  const int64_t depth_axis = node.flag("transB") ? 3 : 2;
  node.require(equals(x.size(1), weights.size(depth_axis - 1)), "cannot multiply {} by {}",
               x.type(), weights.type());
  node.require(equals(x.size(0), groups.size(0)), "{} needs a row for each of {}", groups.type(),
               x.type());
  const Term products =
      unsqueeze(widened(x), {1, 5 - depth_axis}) * widened(gather(weights, groups));
  Term y = squeeze(reduce("ReduceSum", products, {depth_axis}), {depth_axis});
  if (const auto bias = node.optional_input(3)) y = y + widened(gather(*bias, groups));
  return cast(y, x.dtype());
}

}  // namespace

void add_language_lifters(Lifters& lifters) {
  lifters.add("Attention", attention);
  lifters.add("RotaryEmbedding", rotary_embedding);
  lifters.add("LinearAttention",
              [](Call& node) { return linear_attention(node, standard_head_counts(node)); });
  lifters.add("com.microsoft.LinearAttention",
              [](Call& node) { return linear_attention(node, microsoft_head_counts(node)); });
  lifters.add("CausalConvWithState", causal_conv);
  lifters.add("GroupedMatMul", grouped_matmul);
  lifters.add("SwiGLU", [](Call& node) {
    const Term x = widened(node.input());
    return gated(node, x * call("Sigmoid", x * node.number("alpha", 1)));
  });
  lifters.add("GeGLU", [](Call& node) {
    const bool exact = node.choice("approximate", {"none", "tanh"}) == "none";
    const Term x = widened(node.input());
    return gated(node, exact ? gelu_with_tail(x) : call("GeluTanh", x));
  });
}

}  // namespace tenon::onnx
