#include "backends/cuda/kernels/nest.h"

#include <algorithm>
#include <bit>

#include "codegen/axes.h"

namespace tenon {
namespace {

/// One thread folds this many terms faster than a team would.
constexpr int64_t max_serial_terms = 16;
constexpr int max_lanes = 8;
/// Eight threads with a chunk each read a whole cache line.
constexpr int least_neighbours = 8;

AxisSet set_of(const Index& axes) {
  AxisSet set = 0;
  for (const Size& axis : axes) set |= axis.axes();
  return set;
}

Size terms_in(const Expr& reduction) { return product(extents_of(reduction->axes)); }

/// Those that depend on no axis outside `allowed`, each after the ones that it reads.
std::vector<Expr> long_reductions(const Expr& root, AxisSet allowed) {
  std::vector<Expr> found;
  for_each_node({&root, 1}, [&](const Expr& expr) {
    if (expr->kind == ExprKind::Reduce && (expr->free_axes & ~allowed) == 0 &&
        !known_at_most(terms_in(expr), max_serial_terms)) {
      found.push_back(expr);
    }
  });
  return found;
}

int lanes_in_a_chunk(DType dtype) {
  return std::min(chunk_bytes / static_cast<int>(bytes_of(dtype)), max_lanes);
}

/// As many as fill a chunk of the narrowest operand that is contiguous along `axis`.
int lanes_to_load(const Expr& root, const Size& axis) {
  int lanes = 1;
  for_each_node({&root, 1}, [&](const Expr& expr) {
    if (expr->kind == ExprKind::Load && stride_along(expr->size, axis) == Size(1))
      lanes = std::max(lanes, lanes_in_a_chunk(expr.dtype()));
  });
  return lanes_dividing(axis, lanes);
}

/// The last of those along which `expr` is read most contiguously.
Index::iterator most_contiguous(Index& axes, const Expr& expr) {
  return std::prev(std::ranges::max_element(axes.rbegin(), axes.rend(), {}, [&](const Size& axis) {
                     return contiguity(expr, axis);
                   }).base());
}

/// Enough threads to give each a step of work, unless the GPU is full without them.
int team_size(const CudaTarget& gpu, const Size& rows, const Size& work, int least, int most) {
  constexpr double unknown_work = 512;
  constexpr double most_steps_of_a_thread = 16;
  const double steps = work.is_constant() ? work.typical() : std::max(work.typical(), unknown_work);
  const double full = 1.2 * gpu.multiprocessors * GpuBuilder::usual_threads;
  auto size = static_cast<int>(std::bit_ceil(static_cast<unsigned>(std::min<double>(steps, most))));
  while (size > least && rows.typical() * size > full && steps / size < most_steps_of_a_thread)
    size /= 2;
  return size;
}

}  // namespace

Nest::Nest(GpuBuilder& b, Index axes, const Step::Stores& stores) : b_(b) {
  std::erase(axes, 0);
  // The result may be a transposed view, which is still written from one end to the other.
  std::ranges::stable_sort(axes, std::greater(), [&](const Size& axis) {
    return std::abs(stride_along(stores[0].target->size, axis).value_or(0).typical());
  });
  std::vector<Expr> exprs;
  for (const auto& [target, value] : stores) exprs.insert(exprs.end(), {target, value});
  merge_axes(axes, exprs);
  for (std::size_t i = 0; i < exprs.size(); i += 2) stores_.push_back({exprs[i], exprs[i + 1]});

  const std::vector<Expr> reductions = long_reductions(stores_[0].value, set_of(axes));
  if (reductions.empty()) {
    plan_elements(axes);
    return;
  }
  // A smaller row would repeat the reduction that the most elements share.
  plan_rows(axes, *std::ranges::min_element(reductions, {}, [](const Expr& reduction) {
              return std::popcount(reduction->free_axes);
            }));
}

int Nest::lanes_to_store(const Index& axes) const {
  return axes.empty() ? 1
                      : lanes_dividing(axes.back(), lanes_in_a_chunk(stores_[0].target.dtype()));
}

void Nest::plan_elements(const Index& axes) {
  rows_ = Sweep(axes, lanes_to_store(axes));
  team_.emplace(b_, 1, RowTeam::Neighbours::DifferentTeams);
  std::optional<Size> across;
  for_each_node({&stores_[0].value, 1}, [&](const Expr& expr) {
    if (expr->kind != ExprKind::Load || axes.empty() || contiguity(expr, axes.back()) >= 0) return;
    for (const Size& axis : part(axes, 0, -1)) {
      if (contiguity(expr, axis) > 0) across = axis;
    }
  });
  if (across) rows_.go_in_patches(*across);
}

void Nest::plan_rows(const Index& axes, const Expr& widest) {
  Index row_axes;
  Index rest_axes;
  for (const Size& axis : axes)
    ((widest->free_axes & axis.axes()) != 0 ? row_axes : rest_axes).push_back(axis);

  // A sum down columns is contiguous from one row to the next, and not from one term to the next.
  const Expr& body = widest->operands[0];
  Index own = widest->axes;
  const bool is_by_columns = !row_axes.empty() && contiguity(body, row_axes.back()) >
                                                      contiguity(body, *most_contiguous(own, body));
  constexpr int most_column_lanes = 4;
  rows_ =
      Sweep(row_axes,
            is_by_columns ? std::min(lanes_to_load(body, row_axes.back()), most_column_lanes) : 1);
  rest_ = Sweep(rest_axes, is_by_columns ? 1 : lanes_to_store(rest_axes));

  Size work = rest_.count();
  for (const Expr& reduction : long_reductions(stores_[0].value, widest->free_axes)) {
    Expr term = reduction->operands[0];
    Index terms = reduction->axes;
    merge_axes(terms, {&term, 1});
    const auto inner = most_contiguous(terms, term);
    std::rotate(inner, std::next(inner), terms.end());
    const int lanes = is_by_columns ? 1 : lanes_to_load(term, terms.back());
    shared_.push_back({reduction, term, Sweep(terms, lanes)});
    work = max(work, shared_.back().terms.count());
  }

  const bool has_neighbours = is_by_columns && !known_at_most(rows_.count(), 2);
  const int size = team_size(b_.gpu(), rows_.count(), work, is_by_columns ? 1 : least_neighbours,
                             b_.threads() / (has_neighbours ? least_neighbours : 1));
  team_.emplace(b_, size,
                is_by_columns ? RowTeam::Neighbours::DifferentTeams : RowTeam::Neighbours::OneTeam);
}

Size Nest::tiles() const {
  return ceil_div(rows_.count(), team_->teams_in_a_block()) * min(rest_.count(), 1);
}

void Nest::emit() const {
  if (tiles() == 0) return;
  // A norm keeps its row in registers from pass to pass, which the driver would rather spill.
  if (shared_.size() > 1) b_.set_resident_blocks(2);
  b_.for_each_tile([&](const Val& tile) {
    const Val position = tile * team_->teams_in_a_block() + team_->number();
    const Scope top(b_);
    Scope row = rows_.at(top, position);
    for (const auto& [reduction, term, terms] : shared_)
      row.define(reduction, team_->reduce(row, reduction->combine, terms, term));
    b_.if_else(rows_.is_inside(position), [&] {
      row.hoist(stores_[0].value);
      const Val first = team_->size() == 1 ? b_.integer(0) : team_->member();
      b_.for_range(first, b_.size(rest_.count()), team_->size(), [&](const Val& i) {
        Scope element = rest_.at(row, i);
        for (const auto& [target, value] : stores_) element.store(target, element(value));
      });
    });
  });
}

}  // namespace tenon
