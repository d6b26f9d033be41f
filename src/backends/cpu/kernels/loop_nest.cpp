// The kernel for whatever is defined element by element: elementwise chains, gathers, reductions,
// normalisations, copies and scatters. A tile is one row of the innermost axis, or a piece of a
// long one.
#include <algorithm>
#include <bit>

#include "backends/cpu/kernels/families.h"
#include "backends/cpu/kernels/shared_term.h"
#include "backends/cpu/kernels/stencil.h"
#include "backends/cpu/kernels/transposing.h"
#include "codegen/axes.h"
#include "codegen/reductions.h"

namespace tenon {
namespace {

/// Elements in a piece of a long row: enough to make finding the tile's position negligible.
constexpr int64_t piece_elements = 2048;
/// The code of a longer expression is not repeated for several vectors.
constexpr int64_t most_nodes_to_widen = 24;

/// Whether the reduction reads at places that come from data, and are the same all along `axis`.
bool shares_looked_up_places(const Expr& reduction, const Size& axis) {
  bool shares = false;
  for_each_node({&reduction, 1}, [&](const Expr& load) {
    if (load->kind != ExprKind::Load || (load->size.axes() & axis.axes()) == 0) return;
    const AxisSet looked_up = load->operands[0]->free_axes;
    shares = shares ||
             ((looked_up & reduction->axes.back().axes()) != 0 && (looked_up & axis.axes()) == 0);
  });
  return shares;
}

class LoopNest {
 public:
  explicit LoopNest(Step& step)
      : step_(step), b_(step.builder), is_update_(step.root().op().form == Form::Update) {
    const auto [axes, stores] = step.whole_nest();
    const auto& [target, value] = stores[0];
    axes_ = axes;
    is_plain_ = step.call.kind == "elementwise";
    if (is_plain_) order_as_stored(target);
    std::array exprs{target, value};
    merge_axes(axes_, exprs);
    store_ = {exprs[0], exprs[1]};

    if (!axes_.empty() && vectorises(axes_.back())) {
      inner_ = axes_.back();
      axes_.pop_back();
      if (is_plain_) split_to_interleave();
    }
  }

  void emit() {
    const Stencil stencil(*store_, axes_, inner_, b_.machine());
    if (stencil.has_blocks()) return emit_blocks(stencil);
    const AxisSet shared = row_reduction_axes();
    std::size_t tiled = axes_.size();
    while (shared != 0 && tiled > 0 && (axes_[tiled - 1].axes() & shared) == 0) --tiled;
    const int lanes = b_.machine().lanes();
    const Size across = tiled == axes_.size() ? transposed_axis() : 0;
    if (tiled == axes_.size() && across == 0 && has_lines_of_pixels()) --tiled;
    const Ptr square =
        step_.scratch(arithmetic_type(store_->value.dtype()), across == 0 ? 0 : lanes * lanes);
    const auto step_along = [&](const Size& axis) { return axis == across ? lanes : 1; };
    Shape tiling;
    Size rows = 1;
    for (std::size_t i = 0; i < axes_.size(); ++i) {
      tiling.push_back(i < tiled ? ceil_div(extent_of(axes_[i]), step_along(axes_[i])) : 1);
      if (i >= tiled) rows *= extent_of(axes_[i]);
    }
    const Size length = inner_ == 0 ? 1 : extent_of(inner_);
    const bool is_split = !known_at_most(length, piece()) && shared == 0;
    tiling.push_back(is_split ? ceil_div(length, piece()) : min(rows * length, 1));
    // Updates may hit one element twice, so they run in order, as one tile.
    const Size tiles = product(tiling);
    step_.call.tiles = is_update_ ? min(tiles, 1) : tiles;
    if (tiles == 0) return;
    if (!is_split) tiling.back() = 1;

    if (inner_ != 0 && !axes_.empty() && !known_at_most(length, lanes))
      shared_term_ = find_shared_term(store_->value, axes_.back(), inner_);
    if (shared_term_)
      terms_ = step_.scratch(arithmetic_type(shared_term_->in_result.dtype()), length);

    Scope top(b_);
    top.hoist(store_->value);
    const Val last_tile = is_update_ ? b_.size(tiles) : b_.end();
    for_each_position(tiling, b_.begin(), last_tile, [&](const std::vector<Val>& position) {
      Scope row = top.inner();
      for (std::size_t i = 0; i < tiled; ++i)
        row.bind(axes_[i], position[i] * step_along(axes_[i]));
      if (tiled != axes_.size()) return emit_whole(row, tiled);
      const Val begin = position.back() * piece();
      const Val end = is_split ? min(begin + piece(), b_.size(length)) : b_.size(length);
      if (across != 0) return emit_transposing(*store_, square, row, across, inner_, begin, end);
      emit_row(row, begin, end);
    });
  }

 private:
  /// The result may be a transposed view, which is still written from one end to the other.
  void order_as_stored(const Expr& target) {
    std::erase(axes_, 0);
    std::ranges::stable_sort(axes_, std::greater(), [&](const Size& axis) {
      return std::abs(stride_along(target->size, axis).value().typical());
    });
  }

  /// A row that takes its elements from a few sources in turn becomes two axes, so that each source
  /// is read a vector at a time.
  void split_to_interleave() {
    if (contiguity(store_->value, inner_) >= 0) return;
    for (int64_t turns = 2; turns <= most_interleaved; ++turns) {
      if (floor_mod(extent_of(inner_), turns) != 0 || extent_of(inner_) == turns) continue;
      const Index parts = step_.new_axes({floor_div(extent_of(inner_), turns), turns});
      const auto split = [&](const Size& size) {
        return substitute_axis(size, inner_, parts[0] * turns + parts[1]);
      };
      const Step::Store store{map_sizes(store_->target, split), map_sizes(store_->value, split)};
      const bool takes_turns =
          contiguity(store.value, parts[0]) > 0 && contiguity(store.value, parts[1]) < 0;
      if (!takes_turns || axis_to_transpose(store, {parts[0]}, parts[1], b_.machine().lanes()) == 0)
        continue;
      store_ = store;
      axes_.push_back(parts[0]);
      inner_ = parts[1];
      return;
    }
  }

  /// The outer axis that runs across the lanes in the place of the inner one, or 0.
  Size transposed_axis() const {
    if (inner_ == 0 || is_update_) return 0;
    const auto choose = is_plain_ ? axis_to_transpose : axis_across_short_rows;
    return choose(*store_, axes_, inner_, b_.machine().lanes());
  }

  /// Rows of a few elements go a line to a tile, so that what they share is worked out once.
  bool has_lines_of_pixels() const {
    if (!is_plain_ || inner_ == 0 || axes_.size() < 2) return false;
    const Size& line = extent_of(axes_.back());
    return known_at_most(extent_of(inner_), most_interleaved) && line.is_constant() &&
           Range{1, piece_elements}.contains(line.constant());
  }

  /// A tile is a line of blocks.
  void emit_blocks(const Stencil& stencil) {
    const Ints& block = stencil.block();
    Shape tiling;
    for (std::size_t i = 0; i + 1 < axes_.size(); ++i)
      tiling.push_back(ceil_div(extent_of(axes_[i]), block[i]));
    step_.call.tiles = product(tiling) * min(extent_of(axes_.back()) * extent_of(inner_), 1);
    for_each_position(tiling, b_.begin(), b_.end(), [&](const std::vector<Val>& position) {
      Scope line(b_);
      for (std::size_t i = 0; i < tiling.size(); ++i) line.bind(axes_[i], position[i] * block[i]);
      stencil.emit_line(line);
    });
  }

  void emit_whole(Scope& scope, std::size_t level) const {
    if (level == axes_.size())
      return emit_row(scope, b_.integer(0), b_.size(inner_ == 0 ? 1 : extent_of(inner_)));
    scope.hoist(store_->value);
    b_.for_range(b_.size(extent_of(axes_[level])), [&](const Val& i) {
      Scope inner = scope.with(axes_[level], i);
      emit_whole(inner, level + 1);
    });
  }

  /// Not if a reduction reads more contiguously along an axis of its own, or two lanes of an update
  /// could meet.
  bool vectorises(const Size& axis) const {
    if ((store_->target->operands[0]->free_axes & axis.axes()) != 0) return false;
    int advantage = 0;
    for_each_node({&store_->value, 1}, [&](const Expr& expr) {
      if (expr->kind != ExprKind::Reduce || (expr->free_axes & axis.axes()) == 0) return;
      const Size& own = expr->axes.back();
      if (known_at_most(extent_of(own), 4) || shares_looked_up_places(expr, axis)) return;
      advantage += contiguity(expr->operands[0], axis) - contiguity(expr->operands[0], own);
    });
    return advantage >= 0;
  }

  /// The axes that some reduction over whole rows depends on. A tile is never smaller than such a
  /// reduction's reach, or each would repeat it.
  AxisSet row_reduction_axes() const {
    AxisSet axes = 0;
    for_each_node({&store_->value, 1}, [&](const Expr& expr) {
      if (expr->kind == ExprKind::Reduce && (expr->free_axes & inner_.axes()) == 0)
        axes |= expr->free_axes;
    });
    return axes;
  }

  /// A long reduction down the columns takes several vectors at once. Their sums are independent,
  /// and each visit to a row reads several cache lines.
  int row_lanes() const {
    constexpr int most_vectors = 8;
    const int lanes = b_.machine().lanes();
    int64_t nodes = 0;
    bool runs_down_columns = false;
    for_each_node({&store_->value, 1}, [&](const Expr& expr) {
      ++nodes;
      if (expr->kind != ExprKind::Reduce || (expr->free_axes & inner_.axes()) == 0) return;
      runs_down_columns = runs_down_columns ||
                          (contiguity(expr->operands[0], inner_) > 0 &&
                           !known_at_most(product(extents_of(expr->axes)), max_unrolled_terms));
    });
    if (!runs_down_columns || nodes > most_nodes_to_widen) return lanes;
    const auto vectors = static_cast<unsigned>(
        std::clamp<int64_t>(extent_of(inner_).range().max / lanes, 1, most_vectors));
    return lanes * static_cast<int>(std::bit_floor(vectors));
  }

  /// A column reduction does much work for each element, and may have only one row to share out.
  int64_t piece() const {
    return step_.call.kind == "reduction" && axes_.empty()
               ? std::max(4 * b_.machine().lanes(), row_lanes())
               : piece_elements;
  }

  void store_terms(Scope& row, const SharedTerm& term) const {
    row.hoist(term.in_result);
    row.for_lanes(inner_, b_.integer(0), b_.size(extent_of(inner_)), b_.machine().lanes(),
                  [&](Scope& lanes) {
                    store(terms_ + lanes.scalar(inner_), lanes(term.in_result), lanes.mask());
                  });
    row.define_along(term.in_reduction, term.reduced_axis, terms_);
    row.define_along(term.in_result, inner_, terms_);
  }

  void emit_row(Scope& row, const Val& begin, const Val& end) const {
    const auto write = [&](Scope& scope) { scope.store(store_->target, scope(store_->value)); };
    if (inner_ == 0) return write(row);
    if (shared_term_) store_terms(row, *shared_term_);
    row.hoist(store_->value);
    row.hoist(store_->target->operands[0]);
    const int lanes = b_.machine().lanes();
    const int wide = row_lanes();
    if (wide == lanes) return row.for_lanes(inner_, begin, end, lanes, write);
    const Val end_of_wide = end - ((end - begin) & (wide - 1));
    b_.for_range(begin, end_of_wide, wide, [&](const Val& first) {
      Scope vectors = row.with_lanes(inner_, first, wide);
      write(vectors);
    });
    if (floor_mod(extent_of(inner_), wide) != 0)
      row.for_lanes(inner_, end_of_wide, end, lanes, write);
  }

  Step& step_;
  KernelBuilder& b_;
  bool is_update_;
  bool is_plain_ = false;   // whether its elements are independent, and may come in any order
  std::vector<Size> axes_;  // the outer ones
  Size inner_;              // 0 if no axis runs across the lanes
  std::optional<Step::Store> store_;
  std::optional<SharedTerm> shared_term_;
  Ptr terms_;  // its values along one row
};

}  // namespace

void emit_loop_nest(Step& step) { LoopNest(step).emit(); }

void emit_block(const Scope& scope, const Step::Store& store, Index axes) {
  KernelBuilder& b = scope.builder();
  const Size inner = axes.back();
  axes.pop_back();
  std::erase(axes, 0);
  const Stencil stencil(store, axes, inner, b.machine());
  const auto emit_level = [&](auto& self, const Scope& outer, std::size_t level) -> void {
    if (stencil.has_blocks() && level + 1 == axes.size()) return stencil.emit_line(outer);
    if (level == axes.size()) {
      return outer.for_lanes(inner, b.integer(0), b.size(extent_of(inner)), b.machine().lanes(),
                             [&](Scope& lanes) { lanes.store(store.target, lanes(store.value)); });
    }
    b.for_range(b.integer(0), b.size(extent_of(axes[level])), stencil.block()[level],
                [&](const Val& i) { self(self, outer.with(axes[level], i), level + 1); });
  };
  emit_level(emit_level, scope, 0);
}

}  // namespace tenon
