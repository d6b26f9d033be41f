// Attention in one pass. A tile is a few queries of one head: their scores, the softmax and the
// weighted values all stay in the thread's scratch, so the whole score matrix never exists.
//
// The keys of a head are transposed into scratch once for all its tiles. With only a query or two,
// as in decoding, that would cost more than it saves, so each score is then a plain dot product.
//
// Keys at the end that a mask hides from every query of a tile are skipped, but only where their
// weights are sure to be exactly zero: the operands must be tame, and each query must see some key.
#include <cmath>

#include "backends/cpu/kernels/families.h"
#include "backends/cpu/kernels/long_sum.h"
#include "codegen/attention_step.h"
#include "codegen/axes.h"
#include "codegen/math.h"
#include "support/tensor_data.h"

namespace tenon {
namespace {

constexpr int64_t most_queries_without_packing = 2;
/// With fewer keys, looking for hidden ones costs more than skipping them saves.
constexpr int64_t least_keys_to_skip = 160;
// With operands and a scale of up to `tame`, a score stays far below the gap between a mask that
// hides its key and one that leaves it open.
constexpr double tame = 1e7;
constexpr double hidden_mask = -1e38;
constexpr double open_mask = -1e30;

/// One shape serves both products. Any suits the keys, so it is the one that wastes least on the
/// features of the values.
TileShape tile_for(const CpuTarget& target, DType dtype, const Size& features) {
  const int64_t widest = target.panel_width(dtype, Size::symbol("any"));
  return target.tile(dtype, target.panel_width(dtype, max(features, widest)));
}

class AttentionKernel {
 public:
  AttentionKernel(Step& step, const CpuTarget& cpu)
      : b_(step.builder),
        a_(step),
        lanes_(b_.machine().lanes(a_.dtype)),
        tile_(tile_for(cpu, a_.dtype, a_.features)),
        over_depth_(a_.dtype, a_.depth, largest_tile()),
        over_keys_(a_.dtype, a_.keys, largest_tile()) {
    const Size vectors = ceil_div(a_.features, lanes_);
    value_vectors_ = static_cast<int>(std::clamp<int64_t>(vectors.range().max, 1, tile_.vectors));
    // An odd number of vectors keeps the rows from sharing cache sets.
    row_stride_ = (2 * ceil_div(a_.keys, 2 * lanes_) + 1) * lanes_;
    sums_stride_ = ceil_div(vectors, value_vectors_) * value_vectors_ * lanes_;

    totals_ =
        step.scratch(DType::U8, std::max(over_depth_.scratch_bytes(), over_keys_.scratch_bytes()));
    factors_ = step.scratch(a_.dtype, tile_.rows);
    sums_ = step.scratch(a_.dtype, tile_.rows * sums_stride_);
    scores_ = step.scratch(a_.dtype, tile_.rows * row_stride_);
    packed_keys_ =
        step.scratch(a_.dtype, packed_depth() * ceil_div(a_.keys, tile_.width()) * tile_.width());
    visible_counts_ = step.scratch(DType::I64, ceil_div(a_.queries, tile_.rows));
  }

  void emit() {
    const Size row_tiles = ceil_div(a_.queries, tile_.rows);
    a_.step.call.tiles = product(a_.batch) * row_tiles * min(a_.features, 1);
    if (a_.step.call.tiles == 0) return;

    const Var packed_offset(b_.integer(INT64_MIN));
    const Var is_head_tame(b_.integer(0, DType::Bool));
    const Scope top(b_);
    for_each_position(
        {product(a_.batch), row_tiles}, b_.begin(), b_.end(), [&](const std::vector<Val>& at) {
          const Val tile = at[0] * b_.size(row_tiles) + at[1];
          const Scope scope = top.with(a_.head, at[0]);
          const Val first = at[1] * tile_.rows;
          const Val rows = min(b_.size(a_.queries) - first, tile_.rows);
          const auto one_at_a_time = [&] {
            b_.for_range(rows, [&](const Val& row) {
              emit_queries(scope, first + row, b_.integer(1), 1, b_.size(a_.keys));
            });
          };
          const auto as_a_tile = [&] {
            // Grouped heads follow one another, and share their keys.
            const Val offset = scope.scalar(address(1, 0, 0));
            b_.if_else(!equal(offset, packed_offset), [&] { pack_keys(scope); });
            packed_offset.set(offset);
            prefetch_rows(top.with(a_.head, at[0] + 1), first);
            const Var visible(b_.size(a_.keys));
            b_.if_else(may_skip_keys(), [&] {
              b_.if_else(equal(tile, b_.begin()) | equal(first, 0), [&] {
                const Val keys_are_tame = is_tame(1, scope, b_.integer(0), b_.size(a_.keys));
                is_head_tame.set(keys_are_tame &
                                 is_tame(2, scope, b_.integer(0), b_.size(a_.keys)));
              });
              const Ptr count = visible_counts_ + at[1];
              const Val is_counted = (b_.begin() + b_.size(row_tiles) <= tile) &
                                     shares_masks(scope, top.with(a_.head, at[0] - 1));
              b_.if_else(!is_counted, [&] { store(count, count_visible(scope, first, rows)); });
              b_.if_else(is_head_tame & is_tame(0, scope, first, rows),
                         [&] { visible.set(load(count)); });
            });
            emit_queries(scope, first, rows, tile_.rows,
                         may_skip_keys().constant() == 0 ? b_.size(a_.keys) : visible.get());
          };
          if (!has_contiguous_keys()) return as_a_tile();
          b_.if_else(b_.size(a_.queries) <= most_queries_without_packing, one_at_a_time, as_a_tile);
        });
  }

 private:
  Size address(std::size_t input, const Size& row, const Size& column) const {
    return a_.step.layout(a_.node.input(input)).address(a_.index_of(input, row, column));
  }
  Ptr start_of(std::size_t input, const Scope& scope) const {
    return a_.step.pointer(a_.node.input(input)) + scope.scalar(address(input, 0, 0));
  }
  /// Along the rows (0) or the columns (1) of an operand's matrices.
  Size stride(std::size_t input, int which) const {
    return part(a_.step.layout(a_.node.input(input)).strides, -2)[which];
  }
  bool has_contiguous_keys() const { return stride(1, 0) == 1 && stride(0, 1) == 1; }

  int64_t largest_tile() const {
    return std::max(tile_.rows * tile_.width(), int64_t{lanes_} * lanes_);
  }

  Size packed_depth() const { return ceil_div(a_.depth, lanes_) * lanes_; }
  Ptr packed(const Val& key) const {
    const Val panel_start = quotient(key, b_.integer(tile_.width())) * tile_.width();
    return packed_keys_ + (panel_start * b_.size(packed_depth() - 1) + key);
  }

  Val vectors_in(const Val& count) const {
    return quotient(count + (lanes_ - 1), b_.integer(lanes_));
  }
  Mask lanes_below(const Size& extent, const Val& first, int64_t multiple) const {
    return floor_mod(extent, multiple) == 0 ? Mask() : first_lanes(b_.size(extent) - first, lanes_);
  }

  /// One vector of each of the next `lanes_` keys. Past the last key, it repeats.
  std::vector<Val> load_keys(const Ptr& keys, const Val& first, const Val& position) const {
    std::vector<Val> vectors;
    const Mask mask = lanes_below(a_.depth, position, lanes_);
    for (int i = 0; i < lanes_; ++i) {
      const Val key =
          floor_mod(a_.keys, lanes_) == 0 ? first + i : min(first + i, b_.size(a_.keys - 1));
      vectors.push_back(load(keys + (key * b_.size(stride(1, 1)) + position), lanes_, mask));
    }
    return vectors;
  }

  void pack_keys(const Scope& scope) const {
    if (stride(1, 0) != 1) {
      return b_.for_range(b_.size(a_.depth), [&](const Val& position) {
        scope.with(a_.along_depth, position)
            .for_lanes(a_.key, b_.integer(0), b_.size(a_.keys), lanes_, [&](Scope& lanes) {
              store(packed(lanes.scalar(a_.key)) + position * tile_.width(),
                    splat(lanes(a_.element(1)), lanes_));
            });
      });
    }
    const Ptr keys = start_of(1, scope);
    b_.for_range(b_.integer(0), b_.size(a_.keys), lanes_, [&](const Val& first) {
      b_.for_range(b_.integer(0), b_.size(a_.depth), lanes_, [&](const Val& position) {
        const std::vector<Val> columns = transpose(load_keys(keys, first, position));
        for (int i = 0; i < lanes_; ++i)
          store(packed(first) + (position + i) * tile_.width(), columns[i]);
      });
    });
  }

  Val may_skip_keys() const {
    const bool has_mask = a_.is_causal() || a_.node.inputs().size() > 3;
    if (!has_mask || std::abs(a_.node.attributes.number("scale")) > tame)
      return b_.integer(0, DType::Bool);
    return least_keys_to_skip <= b_.size(a_.keys);
  }

  Val shares_masks(const Scope& head, const Scope& other) const {
    Val shares = b_.integer(1, DType::Bool);
    for (std::size_t input = 3; input < a_.node.inputs().size(); ++input)
      shares =
          shares & equal(head.scalar(address(input, 0, 0)), other.scalar(address(input, 0, 0)));
    return shares;
  }

  /// Of `count` queries, keys or values, from `first`.
  Val is_tame(std::size_t input, const Scope& scope, const Val& first, const Val& count) const {
    const Size& inner = input == 2 ? a_.feature : a_.along_depth;
    const Size& outer = input == 0 ? a_.query : a_.key;
    const Var is_wild(splat(b_.integer(0, DType::Bool), lanes_));
    b_.for_range(count, [&](const Val& i) {
      scope.with(outer, first + i)
          .for_lanes(inner, b_.integer(0), b_.size(extent_of(inner)), lanes_, [&](Scope& lanes) {
            is_wild.set(is_wild |
                        !(native_function(MathFunction::Abs, lanes(a_.element(input))) <= tame));
          });
    });
    return !any_lane(is_wild);
  }

  /// A whole number of vectors, or all the keys.
  Val count_visible(const Scope& scope, const Val& first, const Val& rows) const {
    const Val keys = b_.size(a_.keys);
    const Var visible(b_.integer(0));
    b_.for_range(rows, [&](const Val& row) {
      const Scope query = scope.with(a_.query, first + row);
      const Var start((keys - 1) & -lanes_);
      const Var masks(splat(b_.number(0, a_.dtype), lanes_));
      const auto is_all_hidden = [&] {
        Scope lanes = query.with_lanes(a_.key, start, lanes_, first_lanes(keys - start, lanes_));
        masks.set(masked_score(lanes, splat(b_.number(0, a_.dtype), lanes_)));
        return (0 < start) & !any_lane(!(masks <= hidden_mask));
      };
      b_.while_loop(is_all_hidden, [&] { start.set(start - lanes_); });
      visible.set(
          max(visible, select(any_lane(open_mask <= masks), min(start + lanes_, keys), keys)));
    });
    return visible;
  }

  /// `height` is the number of rows in registers. Those past `rows` repeat the last, and are
  /// dropped.
  void emit_queries(const Scope& scope, const Val& first, const Val& rows, int height,
                    const Val& visible) const {
    std::vector<Val> row_numbers;
    row_numbers.reserve(height);
    for (int row = 0; row < height; ++row) row_numbers.push_back(min(rows - 1, row));

    if (height == 1) {
      score_by_dot_products(scope, first, visible);
    } else {
      score_from_packed_keys(scope, first, row_numbers, visible);
    }
    b_.for_range(rows,
                 [&](const Val& row) { softmax(scope.with(a_.query, first + row), row, visible); });
    const Var is_pending(b_.integer(1, DType::Bool));
    b_.while_loop([&] { return is_pending.get(); },
                  [&] {
                    weigh_values(scope, row_numbers, visible);
                    is_pending.set(normalise_if_overflown(rows, visible));
                  });
    b_.for_range(rows, [&](const Val& row) {
      const Val factor = load(factors_ + row);
      scope.with(a_.query, first + row)
          .for_lanes(a_.feature, b_.integer(0), b_.size(a_.features), lanes_, [&](Scope& lanes) {
            lanes.set_accumulators(
                {load(sums_ + (row * b_.size(sums_stride_) + lanes.scalar(a_.feature)), lanes_) *
                 factor});
            lanes.store(a_.result.target, lanes(a_.result.value));
          });
    });
  }

  void score_by_dot_products(const Scope& scope, const Val& query, const Val& visible) const {
    const Ptr q = start_of(0, scope) + query * b_.size(stride(0, 0));
    const Ptr keys = start_of(1, scope);
    b_.for_range(b_.integer(0), visible, lanes_, [&](const Val& first) {
      const RegisterTile products(b_, {lanes_, 1, lanes_}, a_.dtype);
      over_depth_.add_all(products, totals_, vectors_in(b_.size(a_.depth)), 1, [&](const Val& k) {
        const Val position = k * lanes_;
        const Val part = load(q + position, lanes_, lanes_below(a_.depth, position, lanes_));
        const std::vector<Val> vectors = load_keys(keys, first, position);
        products.accumulate([&](int key) { return vectors[key]; }, [&](int) { return part; });
      });
      std::vector<Val> sums(lanes_);
      for (int key = 0; key < lanes_; ++key) sums[key] = products.at(key, 0);
      store(scores_ + first, sum_each(sums));
    });
  }

  void score_from_packed_keys(const Scope& scope, const Val& first, const std::vector<Val>& rows,
                              const Val& visible) const {
    std::vector<Ptr> queries;
    queries.reserve(rows.size());
    for (const Val& row : rows)
      queries.push_back(start_of(0, scope) + (first + row) * b_.size(stride(0, 0)));
    const Val row_stride = b_.size(row_stride_);
    b_.for_range(b_.integer(0), visible, tile_.width(), [&](const Val& key) {
      const Val vectors = min(vectors_in(visible - key), tile_.vectors);
      const Size all_vectors =
          may_skip_keys().constant() != 0 ? Size::symbol("any") : ceil_div(a_.keys, lanes_);
      const Scope queries_start = scope.with(a_.query, first);
      prefetch_masks(queries_start.with(a_.key, key));
      dispatch_count(vectors, all_vectors, tile_.vectors, [&](int count) {
        const RegisterTile tile(b_, {tile_.rows, count, lanes_}, a_.dtype);
        const Ptr panel = packed(key);
        over_depth_.add_all(tile, totals_, b_.size(a_.depth), 2, [&](const Val& k) {
          tile.accumulate([&](int row) { return load(queries[row] + k * b_.size(stride(0, 1))); },
                          panel + k * tile_.width());
        });
        tile.store_to(scores_ + key, row_stride);
      });
    });
  }

  /// A mask with a row for each query is too large for the cache, and the softmax would wait for
  /// it.
  void prefetch_masks(const Scope& corner) const {
    for (std::size_t input = 3; input < a_.node.inputs().size(); ++input) {
      if (stride(input, 0) == 0 || stride(input, 1) != 1) continue;
      const Index at = broadcast_index({a_.query, a_.key}, {a_.queries, a_.keys}, a_.matrix(input));
      const Ptr start =
          a_.step.pointer(a_.node.input(input)) + corner.scalar(address(input, at[0], at[1]));
      for (int row = 0; row < tile_.rows; ++row) {
        for (int64_t key = 0; key < tile_.width(); key += buffer_alignment / bytes_of(start.dtype))
          prefetch(start + b_.size(stride(input, 0) * row + key), CacheLevel::L2);
      }
    }
  }

  /// A head's rows are short and lie far apart, which the CPU does not foresee. Each tile fetches
  /// the next head's rows that have the numbers of its own queries.
  void prefetch_rows(const Scope& next_head, const Val& first) const {
    for (const std::size_t input : {0, 1, 2}) {
      const int across = input == 1 ? 1 : 0;
      const Size length = a_.matrix(input)[1 - across];
      if (stride(input, 1 - across) != 1 || stride(input, across) == length) continue;
      const Ptr start = start_of(input, next_head) + first * b_.size(stride(input, across));
      b_.for_range(b_.integer(0), b_.size(length), buffer_alignment / bytes_of(start.dtype),
                   [&](const Val& i) {
                     for (int row = 0; row < tile_.rows; ++row)
                       prefetch(start + i + b_.size(stride(input, across) * row), CacheLevel::L2);
                   });
    }
  }

  Val masked_score(Scope& lanes, const Val& product) const {
    const Val unlimited = a_.score(product, a_.load_masks(lanes));
    Mask counts = lanes.mask();
    if (a_.is_causal()) {
      const Val reach = max(lanes.scalar(a_.visible_keys() - a_.key), 0);
      counts = counts ? *counts & first_lanes(reach, lanes_) : first_lanes(reach, lanes_);
    }
    return counts ? select(*counts, unlimited, unlimited.like(-INFINITY)) : unlimited;
  }

  /// Leaves the exponentials in the row, and the reciprocal of their sum among the factors.
  void softmax(const Scope& scope, const Val& row, const Val& visible) const {
    const Ptr weights = scores_ + row * b_.size(row_stride_);
    const Val zero = splat(b_.number(0, a_.dtype), lanes_);
    // The maximum may miss a NaN, since the NaN reaches the sum either way.
    const Var largest(zero - INFINITY);
    scope.for_lanes(a_.key, b_.integer(0), visible, lanes_, [&](Scope& lanes) {
      const Ptr place = weights + lanes.scalar(a_.key);
      const Val score = masked_score(lanes, load(place, lanes_));
      store(place, score);
      largest.set(select(largest < score, score, largest));
    });
    const Val shift =
        fold_lanes(largest, [](const Val& x, const Val& y) { return select(x < y, y, x); });
    const RegisterTile total(b_, {1, 1, lanes_}, a_.dtype);
    over_keys_.add_all(total, totals_, vectors_in(visible), 1, [&](const Val& vector) {
      const Ptr place = weights + vector * lanes_;
      const Val exponent = load(place, lanes_) - shift;
      const Val weight = a_.dtype == DType::F32 ? exp_of_non_positive(exponent)
                                                : emit_function(MathFunction::Exp, exponent);
      store(place, weight);
      total.at(0, 0).set(total.at(0, 0) + weight);
    });
    const Val sum = fold_lanes(ExprKind::Add, total.at(0, 0));
    store(factors_ + row, select(equal(sum, 0), sum, 1 / sum));
    if (!a_.zeros_nan_rows() && !a_.zeros_masked_rows()) return;
    b_.if_rarely(is_nan(sum), [&] {
      b_.if_else(a_.zeros_nan_rows() ? b_.integer(1, DType::Bool) : sees_no_key(scope),
                 [&] { change_weights(row, visible, [&](const Val&) { return zero; }); });
    });
  }

  /// By the masks alone, whatever the scores are.
  Val sees_no_key(const Scope& query) const {
    const Var sees(splat(b_.integer(0, DType::Bool), lanes_));
    query.for_lanes(a_.key, b_.integer(0), b_.size(a_.keys), lanes_, [&](Scope& lanes) {
      const Val masks = masked_score(lanes, splat(b_.number(0, a_.dtype), lanes_));
      sees.set(sees | !equal(masks, -INFINITY));
    });
    return !any_lane(sees);
  }

  /// Leaves the row's weights in their final form, which needs no factor.
  void change_weights(const Val& row, const Val& visible,
                      const std::function<Val(const Val&)>& change) const {
    const Ptr weights = scores_ + row * b_.size(row_stride_);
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

  void weigh_values(const Scope& scope, const std::vector<Val>& rows, const Val& visible) const {
    const TileShape shape{static_cast<int>(rows.size()), value_vectors_, lanes_};
    std::vector<Ptr> weights;
    weights.reserve(rows.size());
    for (const Val& row : rows) weights.push_back(scores_ + row * b_.size(row_stride_));
    b_.for_range(b_.integer(0), b_.size(a_.features), shape.width(), [&](const Val& feature) {
      const Ptr values = start_of(2, scope) + feature;
      std::vector<Mask> masks;
      masks.reserve(shape.vectors);
      for (int i = 0; i < shape.vectors; ++i)
        masks.push_back(lanes_below(a_.features, feature + i * lanes_, shape.width()));
      const RegisterTile tile(b_, shape, a_.dtype);
      over_keys_.add_all(tile, totals_, visible, 2, [&](const Val& key) {
        tile.accumulate([&](int row) { return load(weights[row] + key); },
                        [&](int i) {
                          return load(values + (key * b_.size(stride(2, 0)) + i * lanes_), lanes_,
                                      masks[i]);
                        });
      });
      tile.store_to(sums_ + feature, b_.size(sums_stride_));
    });
  }

  KernelBuilder& b_;
  AttentionStep a_;
  int lanes_;
  TileShape tile_;
  LongSum over_depth_;
  LongSum over_keys_;
  int value_vectors_ = 0;
  Size row_stride_;
  Size sums_stride_;
  // In scratch.
  Ptr totals_;          // of a long sum
  Ptr factors_;         // by query
  Ptr sums_;            // of the weighted values
  Ptr scores_;          // and then the weights
  Ptr packed_keys_;     // in panels of a tile's width
  Ptr visible_counts_;  // how many keys each tile of the last head could see
};

}  // namespace

void emit_attention(Step& step, const CpuTarget& cpu) { AttentionKernel(step, cpu).emit(); }

}  // namespace tenon
