// Any chain of reshapes and transposes that cuts its axes consistently only reorders some factors
// of its source's shape. So it can be written with one transpose between two reshapes, which costs
// one copy at most. A last transpose is split off where it can be, for the layout rules to sink.
#include <algorithm>
#include <deque>

#include "ir/editing.h"
#include "rewrite/builtin.h"

namespace tenon {
namespace {

struct Factor {
  Size extent;
  /// Sorts the factors as they lie in the source. The halves of a factor extend its place.
  Ints place;
};
/// For each axis, its factors, outermost first. An axis of 1 has none.
using Axes = std::vector<std::vector<Factor>>;

std::optional<Size> exact_quotient(const Size& a, const Size& b) {
  const Size quotient = floor_div(a, b);
  return quotient * b == a ? std::optional(quotient) : std::nullopt;
}

std::optional<Axes> regrouped(const Axes& axes, const Shape& shape) {
  std::deque<Factor> left;
  for (const std::vector<Factor>& axis : axes) left.insert(left.end(), axis.begin(), axis.end());
  Axes result;
  for (Size needed : shape) {
    std::vector<Factor>& axis = result.emplace_back();
    while (needed != 1) {
      if (left.empty() || needed == 0 || left.front().extent == 0) return std::nullopt;
      Factor& next = left.front();
      if (const std::optional<Size> rest = exact_quotient(needed, next.extent)) {
        axis.push_back(next);
        left.pop_front();
        needed = *rest;
      } else if (const std::optional<Size> inner = exact_quotient(next.extent, needed)) {
        axis.push_back({needed, concatenated(next.place, {0})});
        next = {*inner, concatenated(next.place, {1})};
        needed = 1;
      } else {
        return std::nullopt;
      }
    }
  }
  return left.empty() ? std::optional(result) : std::nullopt;
}

class Chain {
 public:
  /// It ends at `last`, and takes in no value that something else needs a copy of.
  explicit Chain(const Node& last) : result_(last.output()->shape()) {
    for (const Node* node = &last; node != nullptr && links_.size() < most_links;) {
      const bool is_shared = node != &last && node->output()->uses().size() > 1;
      if (!node->is("Transpose") && (!node->is("Reshape") || is_shared)) break;
      links_.push_front(node);
      node = node->input()->producer();
    }
    std::optional<Axes> axes = Axes();
    for (const Size& extent : source()->shape()) {
      const Factor whole{extent, {std::ssize(*axes)}};
      axes->emplace_back(extent == 1 ? 0 : 1, whole);
    }
    for (const Node* link : links_) {
      if (!axes) return;
      axes = link->is("Reshape") ? regrouped(*axes, link->output()->shape())
                                 : permuted(*axes, link->attributes.integers("perm"));
    }
    if (axes) plan(*axes);
  }

  /// Whether `rewritten` has fewer transposes, or ends with one where the chain does not.
  bool can_improve() const {
    if (factors_.empty() || std::ssize(factors_) > max_rank) return false;
    const auto moves = [](const Ints& order) { return std::ranges::is_sorted(order) ? 0 : 1; };
    const auto transposes =
        std::ranges::count_if(links_, [](auto* n) { return n->is("Transpose"); });
    return moves(inner_) + moves(outer_) < transposes ||
           (moves(outer_) != 0 && links_.back()->is("Reshape"));
  }

  Term rewritten(Builder& builder) const {
    const Term shuffled = transpose(reshape(Term(builder, source()), factors_), inner_);
    return transpose(reshape(shuffled, permuted(result_, outer_)), inverse(outer_));
  }

 private:
  static constexpr std::size_t most_links = 8;

  Value* source() const { return links_.front()->input(); }

  void plan(const Axes& axes) {
    std::vector<Factor> stored;
    for (const std::vector<Factor>& axis : axes)
      stored.insert(stored.end(), axis.begin(), axis.end());
    std::ranges::sort(stored, {}, &Factor::place);
    for (const Factor& factor : stored) factors_.push_back(factor.extent);

    std::vector<Ints> positions;  // of each axis's factors among the stored ones
    for (const std::vector<Factor>& axis : axes) {
      Ints& own = positions.emplace_back();
      for (const Factor& factor : axis)
        own.push_back(std::ranges::find(stored, factor.place, &Factor::place) - stored.begin());
    }
    const auto lies_together = [](const Ints& own) {
      return own.empty() || std::ranges::max(own) - std::ranges::min(own) + 1 == std::ssize(own);
    };
    outer_ = iota(0, std::ssize(axes));
    if (std::ranges::all_of(positions, lies_together)) {
      // Axes of 1 stay where they are, as a batch does.
      Ints movable = outer_;
      std::erase_if(movable, [&](int64_t axis) { return positions[axis].empty(); });
      Ints sorted = movable;
      std::ranges::sort(sorted, {}, [&](int64_t axis) { return positions[axis]; });
      for (std::size_t i = 0; i < movable.size(); ++i) outer_[movable[i]] = sorted[i];
    }
    for (const int64_t axis : outer_) inner_ = concatenated(inner_, positions[axis]);
  }

  std::deque<const Node*> links_;
  Shape result_;
  Shape factors_;  // as they lie in the source. None if the chain cuts across one
  Ints inner_;     // the order of the factors
  Ints outer_;     // the result's axes, in the order in which they will be stored
};

Rule shorten_view_chain() {
  return Rule(op([](const Op& op) { return op.name == "Reshape" || op.name == "Transpose"; }))
      .when([](const Match& m) {
        return !is_constant_expression(m.root()) && Chain(m.root_node()).can_improve();
      })
      .replace([](const Match& m) { return Chain(m.root_node()).rewritten(m.root().builder()); });
}

}  // namespace

void add_view_chain_rules(RuleSet& rules) {
  rules.add(Phase::Layout, "shorten_view_chain", shorten_view_chain);
}

}  // namespace tenon
