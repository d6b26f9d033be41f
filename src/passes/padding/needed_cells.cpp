#include "passes/padding/needed_cells.h"

#include <algorithm>
#include <cmath>

#include "ops/attention.h"
#include "ops/formulas.h"

namespace tenon {
namespace {

using enum DType;

/// A key whose mask lies this far below the best of its row has a weight of exactly 0, whatever
/// the scores of a tame input are.
constexpr double sure_gap = 1e30;
constexpr double tame = 1e7;
/// Where the user has named the padding, the -10,000 of older exports is far enough.
constexpr double named_gap = 5000;

Term any_along(const Term& flags, const Ints& axes) { return reduce("ReduceMax", flags, axes); }

class Needs {
 public:
  Needs(Builder& builder, const PaddingAnalysis& analysis, const PaddedGrid& grid, Value* mask,
        const std::function<Term(Value*)>& early)
      : builder_(builder), analysis_(analysis), grid_(grid), mask_(mask), early_(early) {}

  Term all() const {
    Terms read{expand(no(), {grid_.texts, grid_.length})};
    if (mask_ != nullptr) read.push_back(cast(early_(mask_), Bool));
    for (const Use& use : analysis_.partial_reads()) {
      const Value* x = use.user->input(use.operand);
      read.push_back(cells_with(read_by(use), *analysis_.placement(x), x->shape()));
    }
    const std::vector<Sight> sights = distinct_sights();
    if (mask_ == nullptr) read = concatenated(read, wild_cells(sights));

    // Two rounds reach all that an ordinary mask shows. A text that has more is kept whole.
    const Term once = with_those_seen(never_none(fold("Or", read)), sights);
    const Term twice = with_those_seen(once, sights);
    return sights.empty() ? once : once | any_along(twice & !once, {1});
  }

 private:
  /// What the masks of one attention alone make of each score, and where the grid is for its
  /// queries.
  struct Sight {
    Term scores;
    GridPlace place;
    Shape shape;
  };

  Term no() const { return {builder_, builder_.scalar(Bool, 0)}; }

  /// With no packed row at all, a cell would have none to point to.
  Term never_none(const Term& cells) const {
    const Term is_first = is_zero(iota(builder_, grid_.texts * grid_.length));
    return cells | (reshape(is_first, cells.shape()) & !any_along(cells, {0, 1}));
  }

  /// `flags` broadcast to `shape`, in which the grid lies at `place`.
  Term cells_with(const Term& flags, const GridPlace& place, const Shape& shape) const {
    const Term aligned = with_rank(flags, std::max(flags.rank(), std::ssize(shape)));
    Ints others;
    for (int64_t axis = -aligned.rank(); axis < 0; ++axis) {
      if (axis != place.position.axis && (!place.text || axis != place.text->axis))
        others.push_back(axis);
    }
    const Term cells = grid_.by_cell(place, grid_.spread(place, any_along(aligned, others), shape));
    Ints rest{0, 1, 2, 3};
    std::erase(rest, PaddedGrid::cell_axis(place));
    return reshape(any_along(cells, rest), {grid_.texts, grid_.length});
  }

  Term masked_scores(const Node& attention) const {
    Term scores(builder_, builder_.scalar(F32, 0));
    const Size& queries = attention.input(0)->shape().end()[-2];
    for (Value* given : masks_of(attention)) {
      const Term mask = early_(given);
      scores = mask.dtype() == Bool
                   ? where(mask, scores, scores.scalar(attention.attributes.number("fill")))
                   : scores + cast(mask, F32);
    }
    if (attention.attributes.size("causal") != 0) {
      const Term rows = along(iota(builder_, queries), 0, 2);
      const Term reach = rows + rows.scalar(attention.attributes.size("causal_offset"));
      scores =
          where(less_equal(iota(builder_, grid_.length), reach), scores, scores.scalar(-INFINITY));
    }
    return with_rank(scores, attention.output()->rank());
  }

  /// A row that hides all its keys alike sees them all.
  Term is_visible(const Term& scores) const {
    return !less(scores,
                 reduce("ReduceMax", scores, {-1}) - (mask_ != nullptr ? named_gap : sure_gap));
  }

  /// Flags that broadcast to the operand.
  Term read_by(const Use& use) const {
    const Node& node = *use.user;
    const Shape& shape = node.input(use.operand)->shape();
    const int64_t axis = analysis_.placement(node.input(use.operand))->position.axis;
    if (node.op().role == Role::Scaling) return !is_zero(early_(node.input(1 - use.operand)));
    if (node.op().role == Role::Choice)
      return use.operand == 1 ? early_(node.input(0)) : !early_(node.input(0));
    if (node.op().role == Role::MatrixProduct)
      return move_axis(!is_zero(early_(node.input(0))), -1, -2);
    if (node.op().role == Role::Attention) {
      const Term visible = is_visible(masked_scores(node));
      return use.operand == 1 ? visible : move_axis(visible, -1, -2);
    }
    const Term yes(builder_, builder_.scalar(Bool, 1));
    if (node.op().role == Role::Coordinates) {
      const Term indices = early_(node.input(1));
      const int64_t depth = indices.size(-1).constant();
      const Term marks = scatter_at(expand(no(), part(shape, 0, depth)), indices,
                                    expand(yes, part(indices.shape(), 0, -1)));
      return reshape(marks, concatenated(marks.shape(), Shape(shape.size() - depth, 1)));
    }
    const Term indices = node.op().role == Role::Slice ? positions_of_slice(node, axis)
                                                       : flat(early_(node.input(1)));
    return along(scatter(expand(no(), {shape.end()[axis]}), indices, expand(yes, indices.shape())),
                 0, -axis);
  }

  Term positions_of_slice(const Node& slice, int64_t axis) const {
    const Term steps = iota(builder_, slice.output()->shape().end()[axis]);
    return steps * steps.scalar(slice.attributes.sizes("steps").end()[axis]) +
           steps.scalar(slice.attributes.sizes("starts").end()[axis]);
  }

  /// The layers of a model mostly share their masks.
  std::vector<Sight> distinct_sights() const {
    std::vector<const Node*> distinct;
    std::vector<Sight> sights;
    for (const Node* node : analysis_.packed_nodes()) {
      const auto is_alike = [&](const Node* other) {
        return std::ranges::equal(masks_of(*node), masks_of(*other)) &&
               node->attributes == other->attributes &&
               node->output()->type == other->output()->type &&
               *analysis_.placement(node->output()) == *analysis_.placement(other->output());
      };
      if (node->op().role != Role::Attention || std::ranges::any_of(distinct, is_alike)) continue;
      distinct.push_back(node);
      sights.push_back(
          {masked_scores(*node), *analysis_.placement(node->output()), node->output()->shape()});
    }
    return sights;
  }

  Term with_those_seen(const Term& cells, const std::vector<Sight>& sights) const {
    Term result = cells;
    for (const Sight& sight : sights) {
      Shape narrow(sight.shape.size(), 1);
      narrow.end()[-2] = grid_.length;
      if (sight.place.text)
        narrow.end()[sight.place.text->axis] = sight.shape.end()[sight.place.text->axis];
      const Term spread = expand(along(cells, 0, 4 - PaddedGrid::cell_axis(sight.place)),
                                 grid_.cell_shape(sight.place, narrow));
      const Term is_needed = grid_.from_cells(sight.place, spread, narrow);
      const Term seen = any_along(is_needed & is_visible(sight.scores), {-2});
      result = result | cells_with(move_axis(seen, -1, -2), sight.place, sight.shape);
    }
    return result;
  }

  /// Where a NaN could arise, a weight of 0 does not keep it from the other positions.
  Terms wild_cells(const std::vector<Sight>& sights) const {
    Terms wild;
    std::set<const Value*> done;
    for (const Node* node : analysis_.packed_nodes()) {
      done.insert(node->output());
      if (node->op().role == Role::Attention) continue;
      for (std::size_t i = 0; i < node->inputs().size(); ++i) {
        Value* input = node->input(i);
        const GridPlace* place = analysis_.placement(input);
        const std::optional<GridPlace> entering =
            place == nullptr && i == 0 && is_product_with_weights(*node)
                ? analysis_.placement_in_operand(*node, *analysis_.placement(node->output()), i)
                : std::nullopt;
        if (entering) place = &*entering;
        if (place == nullptr || !is_float(input->dtype()) || !done.insert(input).second) continue;
        const Term size = magnitude(widened(early_(input)));
        wild.push_back(cells_with(!less_equal(size, size.scalar(tame)), *place, input->shape()));
      }
    }
    for (const Sight& sight : sights) {
      const Term best = reduce("ReduceMax", sight.scores, {-1});
      wild.push_back(
          cells_with(!less(magnitude(best), best.scalar(INFINITY)), sight.place, sight.shape));
    }
    return wild;
  }

  Builder& builder_;
  const PaddingAnalysis& analysis_;
  const PaddedGrid& grid_;
  Value* mask_;
  const std::function<Term(Value*)>& early_;
};

}  // namespace

Term needed_cells(Builder& builder, const PaddingAnalysis& analysis, const PaddedGrid& grid,
                  Value* mask, const std::function<Term(Value*)>& early) {
  return Needs(builder, analysis, grid, mask, early).all();
}

}  // namespace tenon
