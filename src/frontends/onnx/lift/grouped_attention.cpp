// GroupQueryAttention. Each batch entry's cache holds its positions in order from row 0, so new
// rows belong after that entry's own last one. A Concat makes room, which `state` does in place.
// Then a step writes only the new rows, and reads only those that each entry has.
#include <cmath>

#include "frontends/onnx/lift/key_cache.h"
#include "frontends/onnx/lift/microsoft.h"
#include "frontends/onnx/terms.h"
#include "ops/heads.h"
#include "support/error.h"

namespace tenon::onnx {
namespace {

using enum DType;

enum Input : std::uint8_t {
  past_keys = 3,
  past_values,
  last_positions,
  total_length,
  cosines,
  sines,
  position_ids,
  attention_bias,
  head_sinks,
  key_scale,
  value_scale,
  query_gain,
  key_gain,
  query_counts
};

/// Where a step's rows lie. Each term has a number for each batch entry.
struct Step {
  Term first;  ///< the position of the first query
  Term end;    ///< the number of positions after the step
  Term kept;   ///< the number of positions that the past stands for
  Term added;  ///< the number of new rows that are stored
  Size total;
  Size least_kept;
  /// No entry's first query is further on than this.
  Size latest;
  /// Whether every run lengthens the cache by all the new rows.
  bool appends;
  /// Whether one causal offset serves all entries: their queries start together, or each has one.
  bool is_aligned;
};

Attention grouped_operands(Call& node) {
  const int64_t own = positive(node, "num_heads");
  const int64_t shared = positive(node, "kv_num_heads");
  if (node.optional_input(1)) {
    const Term queries = split_heads(node.input(0), own);
    const auto heads = [&](std::size_t i, const char* name) {
      const Shape shape{queries.size(0), input_of_rank(node, 1, 3).size(1),
                        queries.size(3) * shared};
      return split_heads(with_shape(node, name, node.input(i), shape), shared);
    };
    return {queries, heads(1, "key"), heads(2, "value")};
  }
  const Term all = split_heads(node.input(0), Size(own) + 2 * Size(shared));
  return {slice(all, 1, 0, own), slice(all, 1, own, shared), slice(all, 1, own + shared, shared)};
}

void normalise_heads(Call& node, Attention& attention) {
  const double shared_epsilon = node.number("qk_norm_epsilon", 1e-6F);
  if (!node.optional_input(query_gain) && !node.optional_input(key_gain)) return;
  const auto normalised = [&](const Term& x, Input gain, Text epsilon) {
    return call("RMSNormalization",
                {x, with_shape(node, "a norm's weight", node.input(gain), {x.size(3)})},
                {{"axes", Shape{3}}, {"epsilon", node.number(epsilon, shared_epsilon)}});
  };
  attention.queries = normalised(attention.queries, query_gain, "q_norm_epsilon");
  attention.keys = normalised(attention.keys, key_gain, "k_norm_epsilon");
}

/// `capacity` is the past's length. A sliding cache stands for more positions than that.
Step read_step(Call& node, const Attention& fresh, const Size& capacity, bool slides) {
  const Size& length = fresh.queries.size(2);
  const Size& rows = fresh.keys.size(2);
  node.require(either(equals(rows, length), equals(rows, 0)),
               "{} queries need as many new keys or none, not {}", length, rows);
  const auto counts_in = [&](const Term& x) {
    return per_entry(reshape(cast(x, I64), {fresh.queries.size(0)}));
  };
  const Size total = node.size(node.input(total_length));
  const std::optional<Term> given = node.optional_input(query_counts);
  const Term end = counts_in(node.input(last_positions)) + 1;
  const Term real = given ? counts_in(*given) : min(end, end.scalar(length));
  const Term first = end - real;
  const Term kept = rows == length ? first : end - min(real, end.scalar(rows));
  const auto extreme = [&](std::string_view op, const Term& x) {
    return min(node.size(reduce(op, flat(x), {0})), total);
  };

  Term fits = is_within(real, length + 1) & is_within(first, total + 1) & is_within(end, total + 1);
  if (!slides) fits = fits & is_within(kept, capacity + 1);
  const Size least_kept = extreme("ReduceMin", where(fits, kept, kept.scalar(-1)));
  node.require(at_most(0, least_kept),
               "the sequences' lengths do not fit a past of {}, {} new keys and a total of {}",
               capacity, rows, total);
  const bool appends =
      !slides && !given && rows == length && node.assume(equals(total, capacity + rows));
  const Size latest = appends ? capacity : max(extreme("ReduceMax", first), 0);
  const bool is_aligned = !given && !slides && rows == length;
  if (is_aligned) {
    node.require(either(at_most(length, 1), at_most(latest, least_kept)),
                 "sequences with pasts of different lengths take one token at a time");
  }
  const Term added = given ? min(real, end.scalar(rows)) : end.scalar(rows);
  return {first, end, kept, added, total, least_kept, latest, appends, is_aligned};
}

/// Of a first prompt's ids, only the very first counts: every batch entry goes on from it.
Term rotary_positions(Call& node, const std::optional<Term>& ids, const Step& step,
                      const Size& length) {
  const Term steps = unsqueeze(positions(node, length), {0});
  const bool has_counts = node.optional_input(query_counts).has_value();
  if (!ids) {
    const Term own = steps + squeeze(step.first, {2, 3});
    // Padding may lie beyond the tables.
    return has_counts ? min(own, max(squeeze(step.end, {2, 3}) - 1, own.scalar(0))) : own;
  }
  require_rank(*ids, 2);
  const Term given = cast(*ids, I64);
  if (has_counts) return given;
  Term first = given;
  for (const int64_t axis : {0, 1}) first = slice(first, axis, 0, min(given.size(axis), 1));
  const Term from_first = first + steps;
  if (step.total == length) return from_first;
  return where(is_zero(steps.scalar(step.total - length)), from_first, given);
}

void rotate_heads(Call& node, Attention& attention, const Step& step) {
  const bool interleaved = node.flag("rotary_interleaved");
  const std::optional<Term> ids = node.optional_input(position_ids);
  for (const Input unused : {cosines, sines}) node.optional_input(unused);
  if (!node.flag("do_rotary")) return;
  const Term positions = rotary_positions(node, ids, step, attention.queries.size(2));
  const Term cos = gather(node.input(cosines), positions);
  const Term sin = gather(node.input(sines), positions);
  const Size rows = attention.keys.size(2);
  attention.queries = rotate(attention.queries, cos, sin, interleaved);
  attention.keys =
      rotate(attention.keys, slice(cos, 1, 0, rows), slice(sin, 1, 0, rows), interleaved);
}

/// A cache either has room for the total already, or takes all the new rows.
Size growth_of(Call& node, const Step& step, const Size& capacity, const Size& rows) {
  if (step.appends) return rows;
  const Size excess = max(step.total - capacity, 0);
  const Condition fits =
      step.is_aligned ? either(equals(excess, 0), equals(excess, rows)) : at_most(excess, rows);
  node.require(fits, "total_sequence_length is {}, which does not fit a past of {} and {} new keys",
               step.total, capacity, rows);
  // As a choice between two lengths, a session can make room before it has read the total.
  return step.is_aligned ? if_zero(excess, capacity, capacity + rows) - capacity : excess;
}

/// For caches that hold every position. They are as long as the past or the total.
Terms extend_caches(Call& node, const Step& step, const Terms& pasts, const Terms& fresh) {
  const Size capacity = pasts[0].size(2);
  const Size rows = fresh[0].size(2);
  const Size growth = growth_of(node, step, capacity, rows);
  Terms caches;
  for (const int i : {0, 1}) {
    if (step.appends && capacity == 0) {
      caches.push_back(fresh[i]);
      continue;
    }
    // Unused rows are cleared only where the past has to be copied anyway.
    const Term past = is_read_only(node, pasts[i]) ? first_rows(pasts[i], step.kept) : pasts[i];
    const Term room = expand(past.scalar(0), slice(fresh[i], 2, 0, growth).shape());
    const Term added = step.is_aligned ? fresh[i] : first_rows(fresh[i], step.added);
    caches.push_back(overwritten(capacity == 0 ? room : concat({past, room}, 2), step.kept, added));
  }
  return caches;
}

/// What attention reads, and what is handed on.
struct Caches {
  Terms visible;
  Terms present;
  /// The position that each entry has in its first visible row.
  Term origin;
  /// The row that `Step::latest` would have, if the step is aligned.
  Size latest_row;
};

Caches whole_caches(Call& node, const Step& step, const Terms& pasts, const Terms& fresh,
                    const Size& length, int64_t window) {
  Caches caches{{}, extend_caches(node, step, pasts, fresh), step.first};
  const Size rows = caches.present[0].size(2);
  const Size end = step.appends ? rows : min(step.latest + length, rows);
  const Size start =
      window > 0 && step.is_aligned ? min(max(step.least_kept - window + 1, 0), end) : 0;
  for (const Term& cache : caches.present)
    caches.visible.push_back(slice(cache, 2, start, end - start));
  caches.origin = step.first.scalar(start);
  caches.latest_row = step.latest - start;
  return caches;
}

/// The step's first queries may need rows that its last ones evict, so eviction comes last.
Caches sliding_caches(Call& node, const Step& step, const Terms& pasts, const Terms& fresh,
                      int64_t window) {
  const Size capacity = pasts[0].size(2);
  node.require(at_most(window, capacity), "a sliding cache of {} rows cannot hold a window of {}",
               capacity, Size(window));
  Caches caches{{}, {}, evicted_rows(step.kept, capacity, window)};
  const Term dropped = evicted_rows(step.end, capacity, window) - caches.origin;
  for (const int i : {0, 1}) {
    const Term all = with_rows_after(pad_axis(pasts[i], 2, 0, fresh[i].size(2)),
                                     step.kept - caches.origin, fresh[i], step.added);
    caches.visible.push_back(slice(all, 2, 0, min(step.total, all.size(2))));
    caches.present.push_back(rows_from(all, dropped, step.end - caches.origin, capacity));
  }
  return caches;
}

void hide_keys(Call& node, Attention& attention, const Step& step, const Caches& caches,
               int64_t window) {
  const Term behind = attention.distances(step.first - caches.origin);
  attention.lengths = step.end - caches.origin;
  if (!node.flag("causal", true)) {
    if (window >= 0) fail("local_window_size needs causal attention");
  } else if (step.is_aligned) {
    attention.causal_offset = caches.latest_row;
  } else {
    attention.allow_only(!below_zero(behind));
  }
  if (window >= 0) attention.allow_only(less(behind, behind.scalar(Size(window))));
}

/// Of each key that attention reads, its position among `total`, as [batch, heads, queries, keys].
Term key_columns(const Attention& attention, const Caches& caches, const Shape& rows,
                 const Size& total) {
  const Term keys = attention.key_positions() + caches.origin;
  return expand(min(keys, keys.scalar(total - 1)), concatenated(rows, {attention.keys.size(2)}));
}

void add_bias_by_position(Call& node, Attention& attention, const Step& step,
                          const Caches& caches) {
  if (!node.optional_input(attention_bias)) return;
  const Term bias = input_of_rank(node, attention_bias, 4);
  node.require(equals(bias.size(3), step.total), "the bias {} should have {} columns", bias.type(),
               step.total);
  const Shape rows{caches.origin.rank() == 0 ? bias.size(0) : attention.queries.size(0),
                   bias.size(1), bias.size(2)};
  attention.add_bias(gather_elements(expand(bias, concatenated(rows, {bias.size(3)})),
                                     key_columns(attention, caches, rows, step.total), 3));
}

/// The scores before or after the softmax, with a column for each position and 0 where hidden.
Term shown_scores(Call& node, const Attention& attention, const Step& step, const Caches& caches) {
  const int64_t mode = node.integer("qk_output", 0);
  if (mode != 1 && mode != 2) fail("output 3 needs a qk_output of 1 or 2, not {}", mode);
  const DType dtype = attention.queries.dtype();
  Term scores = attention.stage(Attention::Stage::Biased, dtype);
  if (mode == 2) scores = attention.weights();
  const Shape rows = part(scores.shape(), 0, 3);
  return scatter(expand(scores.scalar(0), concatenated(rows, {step.total})),
                 key_columns(attention, caches, rows, step.total),
                 masked(less(scores.scalar(-INFINITY), scores), scores), 3, "add");
}

void read_softmax(Call& node, Attention& attention) {
  if (node.number("scale", 0) != 0) attention.scale = node.number("scale");
  attention.softcap = node.number("softcap", 0);
  const Shape heads{attention.queries.size(1)};
  if (node.integer("smooth_softmax", 0) == 1)
    attention.sinks = expand(attention.queries.scalar(0), heads);
  if (const std::optional<Term> sinks = node.optional_input(head_sinks))
    attention.sinks = with_shape(node, "head_sink", *sinks, heads);
}

Terms group_query_attention(Call& node) {
  Attention attention = grouped_operands(node);
  normalise_heads(node, attention);
  const int64_t window = node.integer("local_window_size", -1);
  const Size capacity =
      node.optional_input(past_keys) ? input_of_rank(node, past_keys, 4).size(2) : 0;
  // A session starts a cache of open length empty, with no room to slide in. So that one grows.
  const bool slides =
      node.flag("sliding_window_cache") && (capacity.is_constant() || !is_state(node, past_keys));
  if (slides && window < 1) fail("sliding_window_cache needs a local_window_size");
  const Step step = read_step(node, attention, capacity, slides);
  rotate_heads(node, attention, step);

  const CacheFormat key_format(node, attention.keys, "k_quant_type", key_scale);
  const CacheFormat value_format(node, attention.values, "v_quant_type", value_scale);
  const Terms fresh{key_format.encode(attention.keys), value_format.encode(attention.values)};
  Terms pasts;
  for (const int i : {0, 1}) {
    pasts.push_back(node.optional_input(past_keys)
                        ? past_like(node, past_keys + i, capacity, fresh[i])
                        : slice(fresh[i], 2, 0, 0));
  }
  const Caches caches =
      slides ? sliding_caches(node, step, pasts, fresh, window)
             : whole_caches(node, step, pasts, fresh, attention.queries.size(2), window);
  attention.keys = key_format.decode(caches.visible[0]);
  attention.values = value_format.decode(caches.visible[1]);

  read_softmax(node, attention);
  hide_keys(node, attention, step, caches, window);
  add_bias_by_position(node, attention, step, caches);
  node.ignore({"qk_output"});
  return {merge_heads(attention.result()), caches.present[0], caches.present[1],
          node.wants(3) ? shown_scores(node, attention, step, caches) : node.unwanted()};
}

}  // namespace

void add_grouped_attention_lifters(Lifters& lifters) {
  lifters.add("com.microsoft.GroupQueryAttention", group_query_attention);
}

}  // namespace tenon::onnx
