#include "frontends/onnx/lift/forest.h"

#include <algorithm>
#include <cmath>
#include <cstring>

#include "support/error.h"

namespace tenon::onnx {
namespace {

using forest::key_of;

/// Lays the branches out from the leaves up, each once, however many parents it has.
class Tables {
 public:
  Tables(const Trees& trees, int64_t targets) : given_(trees), done_(trees.branches.size()) {
    for (const std::vector<forest::Vote>& votes : trees.leaves) {
      const auto first = static_cast<std::uint32_t>(this->votes.size());
      for (const forest::Vote& vote : votes) {
        if (vote.target < 0 || vote.target >= targets) fail("there is no target {}", vote.target);
        this->votes.push_back(vote);
      }
      leaves_.push_back({first, static_cast<std::uint32_t>(this->votes.size())});
    }
    for (const int64_t root : trees.roots) {
      lay_out(root);
      const Subtree whole = subtree(root);
      this->trees.push_back({place(whole), whole.least_depth, whole.depth});
    }
    if (columns.empty()) columns.push_back({0, 0});
  }

  std::vector<forest::Column> columns;
  std::vector<forest::Tree> trees;
  std::vector<forest::Node> nodes;
  std::vector<forest::Ballot> ballots;
  std::vector<forest::Vote> votes;
  int64_t features = 0;

 private:
  /// Its top node has no place yet, since that must be beside its sibling.
  struct Subtree {
    forest::Node top;
    forest::Ballot ballot;
    int64_t least_depth, depth;
  };

  Subtree subtree(int64_t side) const {
    if (side >= 0) return done_[side].value();
    if (~side >= std::ssize(leaves_)) fail("there is no leaf {}", ~side);
    return {{INT64_MAX, 0, 0}, leaves_[~side], 0, 0};
  }

  std::uint32_t place(const Subtree& tree) {
    if (nodes.size() >= UINT32_MAX) fail("the trees have too many nodes");
    const auto at = static_cast<std::uint32_t>(nodes.size());
    nodes.push_back(tree.top);
    ballots.push_back(tree.ballot);
    if (tree.depth == 0) nodes.back().left = at;
    return at;
  }

  Subtree split(int64_t feature, int64_t threshold, bool nan_goes_right, const Subtree& left,
                const Subtree& right) {
    const auto [column, is_new] =
        numbers_.emplace(std::pair(feature, nan_goes_right), columns.size());
    if (is_new) columns.push_back({feature, nan_goes_right ? INT64_MAX : INT64_MIN});
    const std::uint32_t first = place(left);
    place(right);
    return {{threshold, column->second, first},
            {},
            std::min(left.least_depth, right.least_depth) + 1,
            std::max(left.depth, right.depth) + 1};
  }

  /// A number is a member if it is not below one of the set, and then not above it either.
  Subtree membership(const Branch& branch, const Subtree& inside, const Subtree& outside,
                     bool nan_is_inside) {
    Subtree rest =
        nan_is_inside ? split(branch.feature, INT64_MAX - 1, true, outside, inside) : outside;
    for (const double member : branch.thresholds) {
      if (std::isnan(member)) continue;
      const Subtree from_it_on = split(branch.feature, key_of(member), false, inside, rest);
      rest = split(branch.feature, key_of(member) - 1, false, rest, from_it_on);
    }
    return rest;
  }

  Subtree converted(const Branch& branch) {
    using enum Branch::Test;
    if (branch.feature < 0 || branch.feature >= max_dimension)
      fail("there is no feature {}", branch.feature);
    features = std::max(features, branch.feature + 1);
    const Subtree yes = subtree(branch.if_true);
    const Subtree no = subtree(branch.if_false);
    if (branch.test == Unequal) return membership(branch, no, yes, !branch.nan_passes);
    if (branch.test == Equal || branch.test == Member || std::isnan(branch.thresholds[0]))
      return membership(branch, yes, no, branch.nan_passes);
    const int64_t key =
        key_of(branch.thresholds[0]) - (branch.test == Below || branch.test == AtLeast ? 1 : 0);
    return branch.test == AtMost || branch.test == Below
               ? split(branch.feature, key, !branch.nan_passes, yes, no)
               : split(branch.feature, key, branch.nan_passes, no, yes);
  }

  /// Without recursion, since a tree may be one long chain.
  void lay_out(int64_t root) {
    const auto is_pending = [&](int64_t side) {
      if (side >= std::ssize(done_)) fail("there is no branch {}", side);
      return side >= 0 && !done_[side];
    };
    for (Ints path(is_pending(root) ? 1 : 0, root); !path.empty();) {
      if (path.size() > done_.size()) fail("the branches are no tree");
      const Branch& branch = given_.branches[path.back()];
      if (is_pending(branch.if_true) || is_pending(branch.if_false)) {
        path.push_back(is_pending(branch.if_true) ? branch.if_true : branch.if_false);
        continue;
      }
      done_[path.back()] = converted(branch);
      path.pop_back();
    }
  }

  const Trees& given_;
  std::vector<forest::Ballot> leaves_;
  std::vector<std::optional<Subtree>> done_;                   // by branch
  std::map<std::pair<int64_t, bool>, std::uint32_t> numbers_;  // of the columns
};

template <class Record>
Term table_of(Call& node, const std::vector<Record>& records) {
  const Tensor table(DType::I64, {std::ssize(records), sizeof(Record) / sizeof(int64_t)});
  if (!records.empty()) std::memcpy(table.data(), records.data(), table.bytes());
  return node.constant(table);
}

}  // namespace

Term score_trees(Call& node, const Term& x, const Trees& trees, int64_t targets,
                 int64_t aggregate) {
  if (!Range{0, static_cast<int64_t>(forest::Aggregate::Max)}.contains(aggregate))
    fail("aggregate_function {} is not supported", aggregate);
  const Tables tables(trees, targets);
  node.require(at_most(tables.features, x.size(1)), "there is no feature {} among {}",
               Size(tables.features - 1), x.size(1));
  return call(
      "Forest",
      {cast(x, DType::F64), table_of(node, tables.columns), table_of(node, tables.trees),
       table_of(node, tables.nodes), table_of(node, tables.ballots), table_of(node, tables.votes)},
      {{"targets", Size(targets)}, {"aggregate", Size(aggregate)}});
}

}  // namespace tenon::onnx
