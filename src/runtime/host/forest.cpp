// Walks a forest. One walk is a chain of loads that each wait for the last, so eight go at once:
// the rows of a batch through one tree, or a lone row through eight.
#include "support/forest.h"

#include <algorithm>
#include <array>
#include <cmath>

#include "runtime/host/kernels.h"

namespace tenon::host {
namespace {

using namespace forest;

constexpr int walks = 8;
/// A block of rows goes through one tree after another. The keys of a short one stay in L1. Where
/// the forest is too large for L2, a long one fetches it less often.
constexpr int64_t short_block_rows = 128;
constexpr int64_t long_block_rows = 2048;
constexpr int64_t most_cached_nodes = 32 << 10;
constexpr int64_t most_block_keys = 64 << 10;

using Places = std::array<std::uint32_t, walks>;

class Forest {
 public:
  explicit Forest(const HostCall& call)
      : x_(elements<const double>(call.inputs[0])),
        features_(call.inputs[0].shape[1]),
        columns_(records<Column>(call.inputs[1])),
        trees_(records<Tree>(call.inputs[2])),
        nodes_(records<Node>(call.inputs[3]).data()),
        node_count_(call.inputs[3].shape[0]),
        ballots_(records<Ballot>(call.inputs[4]).data()),
        votes_(records<Vote>(call.inputs[5]).data()),
        scores_(elements<double>(call.result)),
        targets_(call.result.shape[1]),
        aggregate_(static_cast<Aggregate>(integer(call, "aggregate"))) {}

  int64_t block_rows() const {
    const int64_t fitting = most_block_keys / std::ssize(columns_) / walks * walks;
    return std::clamp<int64_t>(
        fitting, walks, node_count_ > most_cached_nodes ? long_block_rows : short_block_rows);
  }
  int64_t cost_of_a_row() const { return 64 * std::ssize(trees_); }

  /// `keys` is scratch.
  void score(int64_t first, int64_t count, std::vector<int64_t>& keys) const {
    const std::span<double> scores = scores_.subspan(first * targets_, count * targets_);
    read_keys(first, count, keys);
    std::ranges::fill(scores, 0.0);
    if (aggregate_ == Aggregate::Mean || aggregate_ == Aggregate::Sum) {
      gather_votes(keys.data(), count, [&](int64_t i, double weight) { scores[i] += weight; });
      if (aggregate_ == Aggregate::Sum) return;
      for (double& score : scores) score /= static_cast<double>(trees_.size());
      return;
    }
    std::vector<bool> has_vote(scores.size());
    gather_votes(keys.data(), count, [&](int64_t i, double weight) {
      const bool is_beyond = aggregate_ == Aggregate::Min ? weight < scores[i] : weight > scores[i];
      if (!has_vote[i] || is_beyond || std::isnan(weight)) scores[i] = weight;
      has_vote[i] = true;
    });
  }

 private:
  /// For each group of rows, each column has their keys side by side.
  void read_keys(int64_t first, int64_t count, std::vector<int64_t>& keys) const {
    keys.resize(round_up(count, walks) * columns_.size());
    for (int64_t i = 0; i < count; ++i) {
      const double* features = x_.data() + (first + i) * features_;
      int64_t* key = keys.data() + start_of(i);
      for (const Column& column : columns_) {
        // A forest of bare leaves may have no feature to read.
        const double x = column.feature < features_ ? features[column.feature] : 0;
        *key = std::isnan(x) ? column.key_of_nan : key_of(x);
        key += walks;
      }
    }
  }
  int64_t start_of(int64_t row) const {
    return row / walks * walks * std::ssize(columns_) + row % walks;
  }

  /// Walk `i` reads the keys that start `i * Stride` on.
  template <int Stride>
  Places walk(Places at, const int64_t* keys, int64_t least_depth, int64_t depth) const {
    const auto step = [&] {
#pragma GCC unroll 8
      for (int i = 0; i < walks; ++i) {
        const Node& node = nodes_[at[i]];
        at[i] = node.left +
                (keys[int64_t{node.column} * walks + int64_t{i} * Stride] > node.threshold ? 1 : 0);
      }
    };
    const auto is_leaf = [&](std::uint32_t place) { return nodes_[place].left == place; };
    // Looking for the end pays only where a tree may go on for several more steps.
    constexpr int64_t steps_between_looks = 4;
    for (int64_t done = 0; done < depth;) {
      const int64_t until = std::min(std::max(least_depth, done) + steps_between_looks, depth);
      for (; done < until; ++done) step();
      if (done < depth && std::ranges::all_of(at, is_leaf)) break;
    }
    return at;
  }

  /// Each row gets its votes in the order of the trees.
  template <class Count>
  void gather_votes(const int64_t* keys, int64_t rows, const Count& count) const {
    const auto cast_ballot = [&](int64_t row, std::uint32_t leaf) {
      const Ballot ballot = ballots_[leaf];
      for (std::uint32_t i = ballot.first; i != ballot.end; ++i)
        count(row * targets_ + votes_[i].target, votes_[i].weight);
    };
    const int64_t grouped = rows / walks * walks;
    for (const Tree& tree : trees_.first(grouped == 0 ? 0 : trees_.size())) {
      Places roots;
      roots.fill(tree.root);
      for (int64_t first = 0; first < grouped; first += walks) {
        const Places leaves = walk<1>(roots, keys + start_of(first), tree.least_depth, tree.depth);
        for (int i = 0; i < walks; ++i) cast_ballot(first + i, leaves[i]);
      }
    }
    for (std::size_t first = 0; grouped < rows && first < trees_.size(); first += walks) {
      const std::span<const Tree> some =
          trees_.subspan(first, std::min<std::size_t>(walks, trees_.size() - first));
      Places roots;
      roots.fill(some[0].root);
      std::ranges::transform(some, roots.begin(), &Tree::root);
      const int64_t least_depth = std::ranges::max(some, {}, &Tree::least_depth).least_depth;
      const int64_t depth = std::ranges::max(some, {}, &Tree::depth).depth;
      for (int64_t row = grouped; row < rows; ++row) {
        const Places leaves = walk<0>(roots, keys + start_of(row), least_depth, depth);
        for (std::size_t i = 0; i < some.size(); ++i) cast_ballot(row, leaves[i]);
      }
    }
  }

  std::span<const double> x_;
  int64_t features_;
  std::span<const Column> columns_;
  std::span<const Tree> trees_;
  const Node* nodes_;
  int64_t node_count_;
  const Ballot* ballots_;
  const Vote* votes_;
  std::span<double> scores_;
  int64_t targets_;
  Aggregate aggregate_;
};

}  // namespace

void score_forest(const HostCall& call) {
  const Forest forest(call);
  const int64_t rows = call.result.shape[0];
  const int64_t block = forest.block_rows();
  call.share(ceil_div(rows, walks), walks * forest.cost_of_a_row(),
             [&](int64_t begin, int64_t end) {
               std::vector<int64_t> keys;
               const int64_t last = std::min(end * walks, rows);
               for (int64_t first = begin * walks; first < last; first += block)
                 forest.score(first, std::min(block, last - first), keys);
             });
}

}  // namespace tenon::host
