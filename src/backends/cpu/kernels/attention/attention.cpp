// Attention in one pass. A tile is a few queries of one head: their scores, the softmax and the
// weighted values all stay in the thread's scratch, so the whole score matrix never exists.
//
// Where a head's keys and values would not stay in the cache, a run of tiles takes them a chunk at
// a time, and an online softmax joins each query's results.
//
// With only a query or two, as in decoding, packing a head would cost more than it saves, so each
// score is then a plain dot product.
#include <cmath>

#include "backends/cpu/kernels/attention/hidden_keys.h"
#include "backends/cpu/kernels/attention/online_softmax.h"
#include "backends/cpu/kernels/attention/packed_head.h"
#include "backends/cpu/kernels/families.h"
#include "backends/cpu/kernels/long_sum.h"
#include "codegen/math.h"
#include "support/tensor_data.h"

namespace tenon {
namespace {

using enum AttentionStep::Input;

constexpr int64_t most_queries_without_packing = 2;
/// Enough that a chunk comes from memory seldom.
constexpr int64_t tiles_in_a_run = 16;

/// The keys that a tile takes at once. Its scores are numbered from the first.
struct Chunk {
  Val begin;
  Val end;
  /// Whether these are all that the tile can see.
  Val is_whole;

  Val length() const { return end - begin; }
};

/// In whole panels.
int64_t keys_in_a_chunk(const AttentionStep& a, const CpuTarget& cpu, const TileShape& tile) {
  constexpr int64_t usual_features = 128;
  const Size both = a.depth + a.features;
  const int64_t bytes =
      (both.is_constant() ? both.constant() : 2 * usual_features) * bytes_of(a.dtype);
  const int64_t fitting = cpu.l2_bytes * 3 / 4 / std::max<int64_t>(bytes, 1);
  return std::max<int64_t>(fitting / tile.width(), 2) * tile.width();
}

MatrixInstruction instruction_for(const AttentionStep& a, const CpuTarget& cpu) {
  const auto* narrow = std::get_if<DType>(a.node.attributes.find("products"));
  return narrow == nullptr ? MatrixInstruction::multiply_add(a.dtype)
                           : cpu.dot_product(*narrow, *narrow);
}

/// One shape serves both products. Any suits the keys, so it is the one that wastes least on the
/// features of the values.
TileShape tile_for(const CpuTarget& target, DType dtype, const Size& features) {
  const int64_t widest = target.panel_width(dtype, Size::symbol("any"));
  return target.tile(dtype, target.panel_width(dtype, max(features, widest)));
}

/// A mask with a row for each query is too large for the cache, and the softmax would wait for it.
void prefetch_masks(const Head& head, const Scope& corner, const TileShape& tile) {
  for (std::size_t input = FirstMask; input < FirstMask + head.step.masks().size(); ++input) {
    if (head.stride(input, 0) == 0 || head.stride(input, 1) != 1) continue;
    const Index at = head.step.in_mask(input);
    const Ptr start = head.pointer(input) + corner.scalar(head.address(input, at[0], at[1]));
    for (int row = 0; row < tile.rows; ++row) {
      for (int64_t key = 0; key < tile.width(); key += buffer_alignment / bytes_of(start.dtype))
        prefetch(start + head.builder.size(head.stride(input, 0) * row + key), CacheLevel::L2);
    }
  }
}

/// A head's rows are short and lie far apart, which the CPU does not foresee. Each tile fetches
/// the next head's rows that have the numbers of its own queries.
void prefetch_rows(const Head& next, const Val& first, int count) {
  KernelBuilder& b = next.builder;
  for (const std::size_t input : {Queries, Keys, Values}) {
    const int across = input == Keys ? 1 : 0;
    const Size length = next.step.matrix(input)[1 - across];
    const Size stride = next.stride(input, across);
    if (next.stride(input, 1 - across) != 1 || stride == length) continue;
    const Ptr start = next.start_of(input) + first * b.size(stride);
    b.for_range(b.integer(0), b.size(length), buffer_alignment / bytes_of(start.dtype),
                [&](const Val& i) {
                  for (int row = 0; row < count; ++row)
                    prefetch(start + i + b.size(stride * row), CacheLevel::L2);
                });
  }
}

/// Of an exponent that is not positive. Returns what it stores.
Val store_exp(const Ptr& weights, const Val& exponent) {
  if (weights.dtype == DType::BF16) {
    // Ties may go up, and a NaN may be lost, since it reaches the sum of the row.
    const Val weight = coarse_exp_of_non_positive(exponent);
    store(weights.as(DType::U16),
          convert((reinterpret(weight, DType::U32) + 0x8000) >> 16, DType::U16));
    return weight;
  }
  const Val weight = exponent.dtype == DType::F32 ? exp_of_non_positive(exponent)
                                                  : emit_function(MathFunction::Exp, exponent);
  store(weights, weight);
  return weight;
}

class AttentionKernel {
 public:
  AttentionKernel(Step& step, const CpuTarget& cpu)
      : b_(step.builder),
        a_(step),
        instruction_(instruction_for(a_, cpu)),
        lanes_(b_.machine().lanes(a_.dtype)),
        tile_(tile_for(cpu, a_.dtype, a_.features)),
        chunk_keys_(keys_in_a_chunk(a_, cpu, tile_)),
        over_depth_(a_.dtype, a_.depth, largest_tile()),
        over_keys_(a_.dtype, a_.most_keys, largest_tile()),
        value_vectors_(static_cast<int>(
            std::clamp<int64_t>(ceil_div(a_.features, lanes_).range().max, 1, tile_.vectors))),
        // An odd number of vectors keeps the rows from sharing cache sets.
        row_stride_((2 * ceil_div(a_.most_keys, 2 * lanes_) + 1) * lanes_),
        sums_stride_(ceil_div(a_.features, value_vectors_ * lanes_) * value_vectors_ * lanes_),
        totals_(step.scratch(DType::U8,
                             std::max(over_depth_.scratch_bytes(), over_keys_.scratch_bytes()))),
        factors_(step.scratch(a_.dtype, tile_.rows)),
        shifts_(step.scratch(a_.dtype, tile_.rows)),
        exponentials_(step.scratch(a_.dtype, tile_.rows)),
        visible_(step.scratch(DType::I64, tiles_in_a_run)),
        sums_(step.scratch(a_.dtype, tile_.rows * sums_stride_)),
        scores_(step.scratch(a_.dtype, tile_.rows * row_stride_)),
        weights_(has_pairs() ? step.scratch(instruction_.left, tile_.rows * row_stride_) : scores_),
        packed_(a_, instruction_, tile_, sums_stride_),
        hidden_(a_, tile_.rows),
        online_(step, a_.dtype, has_chunks() ? tiles_in_a_run * tile_.rows : 0, sums_stride_) {}

  void emit() {
    const Size row_tiles = ceil_div(a_.most_queries, tile_.rows);
    a_.step.call.tiles = a_.heads * row_tiles * min(a_.features, 1);
    if (a_.step.call.tiles == 0) return;
    const Scope top(b_);
    const Var next(b_.begin());
    b_.while_loop(
        [&] { return next < b_.end(); },
        [&] {
          const Head head(a_, top, quotient(next, row_tiles));
          const Val first = next - head.number * b_.size(row_tiles);
          const Val end = min(first + min(b_.end() - next, tiles_in_a_run), b_.size(row_tiles));
          // A ragged head may have fewer queries than its tiles have rows.
          const Val needed = quotient(head.queries + (tile_.rows - 1), b_.integer(tile_.rows));
          b_.if_else(first < needed, [&] { emit_run(head, first, min(end, needed)); });
          next.set(next + (end - first));
        });
  }

 private:
  bool has_pairs() const { return instruction_.depth > 1; }
  bool has_chunks() const { return !known_at_most(a_.most_keys, chunk_keys_); }
  int64_t largest_tile() const {
    return std::max(tile_.rows * tile_.width(), int64_t{lanes_} * lanes_);
  }
  Val vectors_in(const Val& count) const {
    return quotient(count + (lanes_ - 1), b_.integer(lanes_));
  }
  Ptr weights_of(const Val& row) const { return weights_ + row * b_.size(row_stride_); }

  Chunk all_of(const Val& keys) const { return {b_.integer(0), keys, b_.integer(1, DType::Bool)}; }

  void emit_run(const Head& head, const Val& first_tile, const Val& end_tile) const {
    const auto one_at_a_time = [&] {
      b_.for_range(head.queries, [&](const Val& query) {
        weigh(head, query, b_.integer(1), 1, all_of(head.keys));
        finish(head, query, b_.integer(1));
      });
    };
    const auto in_tiles = [&] {
      packed_.enter(head);
      const Val keys = has_chunks() ? max(head.keys, 1) : b_.integer(1);
      b_.for_range(b_.integer(0), keys, chunk_keys_, [&](const Val& first_key) {
        b_.for_range(first_tile, end_tile, 1, [&](const Val& number) {
          emit_tile(head, number, number - first_tile, first_key);
        });
      });
    };
    if (head.stride(Keys, 0) != 1 || head.stride(Queries, 1) != 1) return in_tiles();
    b_.if_else(head.queries <= most_queries_without_packing, one_at_a_time, in_tiles);
  }

  /// The chunk from `first_key`, for the tile that has this `place` in its run.
  void emit_tile(const Head& head, const Val& number, const Val& place,
                 const Val& first_key) const {
    const Val first = number * tile_.rows;
    const Val rows = min(head.queries - first, tile_.rows);
    const auto start = [&] {
      const Scope top(b_);
      prefetch_rows(Head(a_, top, head.number + 1), first, tile_.rows);
      return hidden_.count_visible(head, number, rows);
    };
    if (!has_chunks()) {
      weigh(head, first, rows, tile_.rows, all_of(start()));
      return finish(head, first, rows);
    }
    b_.if_else(equal(first_key, 0), [&] { store(visible_ + place, start()); });
    const Val visible = load(visible_ + place);
    const Val end = min(first_key + chunk_keys_, visible);
    const Val is_last = equal(end, visible);
    const Var begin(first_key);
    const Var is_pending(equal(first_key, 0) | (first_key < visible));
    b_.while_loop([&] { return is_pending.get(); },
                  [&] {
                    const Chunk chunk{begin, end, equal(begin, 0) & is_last};
                    weigh(head, first, rows, tile_.rows, chunk);
                    is_pending.set(b_.integer(0, DType::Bool));
                    b_.if_else(!chunk.is_whole, [&] {
                      // What becomes of a NaN, or of a query that sees no key, is decided for all
                      // keys at once.
                      is_pending.set((!join(place, rows, chunk)) & is_last);
                      begin.set(b_.integer(0));
                    });
                    b_.if_else(is_last & !is_pending, [&] { finish(head, first, rows); });
                  });
  }

  /// Leaves each row's result so far among the sums. Tells whether each has seen only numbers, and
  /// at least one.
  Val join(const Val& place, const Val& rows, const Chunk& chunk) const {
    const Var are_ordinary(b_.integer(1, DType::Bool));
    b_.for_range(rows, [&](const Val& row) {
      const OnlineSoftmax::Part part{load(shifts_ + row), load(exponentials_ + row),
                                     sums_ + row * b_.size(sums_stride_), load(factors_ + row)};
      const Val total = online_.add(place * tile_.rows + row, part, equal(chunk.begin, 0));
      are_ordinary.set(are_ordinary & (0 < total));
      store(factors_ + row, total.like(1));
    });
    return are_ordinary;
  }

  /// Leaves the weighted values among the sums. `height` is the number of rows in registers. Those
  /// past `rows` repeat the last, and are dropped.
  void weigh(const Head& head, const Val& first, const Val& rows, int height,
             const Chunk& chunk) const {
    std::vector<Val> row_numbers;
    row_numbers.reserve(height);
    for (int row = 0; row < height; ++row) row_numbers.push_back(min(rows - 1, row));

    if (height == 1) {
      score_by_dot_products(head, first, chunk.end);
    } else {
      score_from_packed_keys(head, first, row_numbers, chunk);
    }
    b_.for_range(rows, [&](const Val& row) { softmax(head, first + row, row, chunk); });
    const Var is_pending(b_.integer(1, DType::Bool));
    b_.while_loop([&] { return is_pending.get(); },
                  [&] {
                    weigh_values(head, row_numbers, chunk);
                    is_pending.set(normalise_if_overflown(rows, chunk.length()));
                  });
  }

  void finish(const Head& head, const Val& first, const Val& rows) const {
    b_.for_range(rows, [&](const Val& row) {
      const Val factor = load(factors_ + row);
      head.scope.with(a_.query, first + row)
          .for_lanes(a_.feature, b_.integer(0), b_.size(a_.features), lanes_, [&](Scope& lanes) {
            lanes.set_accumulators(
                {load(sums_ + (row * b_.size(sums_stride_) + lanes.scalar(a_.feature)), lanes_) *
                 factor});
            lanes.store(a_.result.target, lanes(a_.result.value));
          });
    });
  }

  void score_by_dot_products(const Head& head, const Val& query, const Val& visible) const {
    const Ptr q = head.start_of(Queries) + query * b_.size(head.stride(Queries, 0));
    b_.for_range(b_.integer(0), visible, lanes_, [&](const Val& first) {
      const RegisterTile products(b_, {lanes_, 1, lanes_}, a_.dtype);
      over_depth_.add_all(products, totals_, vectors_in(b_.size(a_.depth)), 1, [&](const Val& k) {
        const Val position = k * lanes_;
        const Val part = load(q + position, lanes_, head.lanes_below(a_.depth, position, lanes_));
        const std::vector<Val> vectors = head.load_keys(first, position);
        products.accumulate([&](int key) { return vectors[key]; }, [&](int) { return part; });
      });
      std::vector<Val> sums(lanes_);
      for (int key = 0; key < lanes_; ++key) sums[key] = products.at(key, 0);
      store(scores_ + first, sum_each(sums));
    });
  }

  void score_from_packed_keys(const Head& head, const Val& first, const std::vector<Val>& rows,
                              const Chunk& chunk) const {
    const auto query_lane = packed_.queries(head, first, rows);
    const Val steps = b_.size(floor_div(a_.depth, instruction_.depth));
    const Size all_vectors = hidden_.may_skip() ? Size::symbol("any") : ceil_div(a_.keys, lanes_);
    b_.for_range(chunk.begin, chunk.end, tile_.width(), [&](const Val& key) {
      const Scope queries_start = head.scope.with(a_.query, first);
      prefetch_masks(head, queries_start.with(a_.key, key), tile_);
      const Val vectors = min(vectors_in(chunk.end - key), tile_.vectors);
      dispatch_count(vectors, all_vectors, tile_.vectors, [&](int count) {
        const RegisterTile tile(b_, {tile_.rows, count, lanes_}, instruction_);
        const Ptr panel = packed_.panel_of(key);
        over_depth_.add_all(tile, totals_, steps, 2, [&](const Val& k) {
          tile.accumulate([&](int row) { return query_lane(row, k); }, panel + k * tile_.width());
        });
        tile.store_to(scores_ + (key - chunk.begin), b_.size(row_stride_));
      });
    });
  }

  /// Leaves the exponentials among the weights, and the reciprocal of their sum among the factors.
  void softmax(const Head& head, const Val& query, const Val& row, const Chunk& chunk) const {
    const Scope scope = head.scope.with(a_.query, query);
    const Ptr scores = scores_ + row * b_.size(row_stride_);
    const Val zero = splat(b_.number(0, a_.dtype), lanes_);
    // The maximum may miss a NaN, since the NaN reaches the sum either way.
    const Var largest(zero - INFINITY);
    scope.for_lanes(a_.key, chunk.begin, chunk.end, lanes_, [&](Scope& lanes) {
      const Ptr place = scores + (lanes.scalar(a_.key) - chunk.begin);
      const Val score = head.masked_score(lanes, load(place, lanes_));
      store(place, score);
      largest.set(select(largest < score, score, largest));
    });
    const Val top =
        fold_lanes(largest, [](const Val& x, const Val& y) { return select(x < y, y, x); });
    // A chunk that is wholly hidden gets weights of zero.
    const Val shift = select(chunk.is_whole | (-INFINITY < top), top, top.like(0));
    const RegisterTile total(b_, {1, 1, lanes_}, a_.dtype);
    over_keys_.add_all(total, totals_, vectors_in(chunk.length()), 1, [&](const Val& vector) {
      const Val exponent = load(scores + vector * lanes_, lanes_) - shift;
      total.at(0, 0).set(total.at(0, 0) + store_exp(weights_of(row) + vector * lanes_, exponent));
    });
    const Val sum = fold_lanes(ExprKind::Add, total.at(0, 0));
    store(factors_ + row, select(equal(sum, 0), sum, 1 / sum));
    store(shifts_ + row, top);
    store(exponentials_ + row, sum);
    if (!a_.zeros_nan_rows() && !a_.zeros_masked_rows()) return;
    b_.if_rarely(is_nan(sum) & chunk.is_whole, [&] {
      b_.if_else(a_.zeros_nan_rows() ? b_.integer(1, DType::Bool) : sees_no_key(head, scope),
                 [&] { change_weights(row, chunk.end, [&](const Val&) { return zero; }); });
    });
  }

  /// By the masks alone, whatever the scores are.
  Val sees_no_key(const Head& head, const Scope& query) const {
    const Var sees(splat(b_.integer(0, DType::Bool), lanes_));
    query.for_lanes(a_.key, b_.integer(0), head.keys, lanes_, [&](Scope& lanes) {
      sees.set(sees | !equal(head.masks_alone(lanes), -INFINITY));
    });
    return !any_lane(sees);
  }

  /// Leaves the row's weights in their final form, which needs no factor.
  void change_weights(const Val& row, const Val& visible,
                      const std::function<Val(const Val&)>& change) const {
    const Ptr weights = weights_of(row);
    b_.for_range(b_.integer(0), visible, lanes_, [&](const Val& key) {
      store(weights + key, change(load(weights + key, lanes_)));
    });
    store(factors_ + row, b_.number(1, a_.dtype));
  }

  /// The factor comes last, so the weighted sum of large values may overflow where their mean does
  /// not. Such a row takes its factor first. Tells whether there is one.
  Val normalise_if_overflown(const Val& rows, const Val& visible) const {
    const Var is_any(b_.integer(0, DType::Bool));
    b_.for_range(rows, [&](const Val& row) {
      const Var total(splat(b_.number(0, a_.dtype), lanes_));
      b_.for_range(b_.integer(0), b_.size(a_.features), lanes_, [&](const Val& feature) {
        total.set(fma(load(sums_ + (row * b_.size(sums_stride_) + feature), lanes_),
                      b_.number(0, a_.dtype), total));
      });
      const Val factor = load(factors_ + row);
      b_.if_rarely(any_lane(is_nan(total)) & (factor < 1), [&] {
        change_weights(row, visible, [&](const Val& weight) { return weight * factor; });
        is_any.set(b_.integer(1, DType::Bool));
      });
    });
    return is_any;
  }

  void weigh_values(const Head& head, const std::vector<Val>& rows, const Chunk& chunk) const {
    const TileShape shape{static_cast<int>(rows.size()), value_vectors_, lanes_};
    const bool by_pairs = has_pairs() && rows.size() > 1;
    std::vector<Ptr> weights;
    weights.reserve(rows.size());
    for (const Val& row : rows)
      weights.push_back(by_pairs ? weights_of(row).as(DType::U32) : weights_of(row));
    b_.for_range(b_.integer(0), b_.size(a_.features), shape.width(), [&](const Val& feature) {
      const Ptr values =
          head.start_of(Values) + (chunk.begin * b_.size(head.stride(Values, 0)) + feature);
      std::vector<Mask> masks;
      masks.reserve(shape.vectors);
      for (int i = 0; i < shape.vectors; ++i)
        masks.push_back(head.lanes_below(a_.features, feature + i * lanes_, shape.width()));
      const auto vector_of = [&](const Val& step, int i) {
        if (by_pairs)
          return packed_.pair_of_values((chunk.begin >> 1) + step, feature + i * lanes_);
        return load(values + (step * b_.size(head.stride(Values, 0)) + i * lanes_), lanes_,
                    masks[i]);
      };
      const RegisterTile tile(b_, shape,
                              by_pairs ? instruction_ : MatrixInstruction::multiply_add(a_.dtype));
      const Val steps = by_pairs ? (chunk.length() + 1) >> 1 : chunk.length();
      over_keys_.add_all(tile, totals_, steps, 2, [&](const Val& step) {
        tile.accumulate([&](int row) { return load(weights[row] + step); },
                        [&](int i) { return vector_of(step, i); });
      });
      tile.store_to(sums_ + feature, b_.size(sums_stride_));
    });
  }

  KernelBuilder& b_;
  AttentionStep a_;
  MatrixInstruction instruction_;
  int lanes_;
  TileShape tile_;
  int64_t chunk_keys_;
  LongSum over_depth_;
  LongSum over_keys_;
  int value_vectors_;
  Size row_stride_;
  Size sums_stride_;
  // In scratch.
  Ptr totals_;   // of a long sum
  Ptr factors_;  // by query
  Ptr shifts_;
  Ptr exponentials_;  // their total
  Ptr visible_;       // how many keys, by tile of a run
  Ptr sums_;          // of the weighted values
  Ptr scores_;
  Ptr weights_;  // in the place of the scores, unless they are rounded
  PackedHead packed_;
  HiddenKeys hidden_;
  OnlineSoftmax online_;
};

}  // namespace

void emit_attention(Step& step, const CpuTarget& cpu) { AttentionKernel(step, cpu).emit(); }

}  // namespace tenon
