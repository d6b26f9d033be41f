// One rank's pieces of values. A piece is computed from pieces of its operands, back to the
// weights, or else is sliced out of the whole.
#pragma once

#include "passes/shard/cuts.h"
#include "tenon/ops/term.h"

namespace tenon {

/// A cut whose extent is dealt out in `units` equal parts, such as heads. If the ranks cannot have
/// equally many, the first have one more.
struct Split {
  Cut cut;
  int64_t units;

  auto operator<=>(const Split&) const = default;
};

/// What computing a value in pieces would divide.
struct Prospect {
  enum class Gain : std::uint8_t { None, Storage, Product };

  Gain gain;
  /// The finest division that keeps whole whatever must be.
  int64_t units;
};

class Pieces {
 public:
  /// `stored` are the parameters that are worth dividing, like weights.
  Pieces(int rank, int ranks, std::set<const Value*> stored)
      : rank_(rank), ranks_(ranks), stored_(std::move(stored)) {}

  /// It changes nothing, and is the same for every rank.
  Prospect explore(Value* value, const Cut& cut, int depth = 0);
  /// The values on the way from the divided products to `value`.
  std::set<Value*> divided_values(Value* value, const Cut& cut);

  /// `split.units` must divide what `explore` allows. The original nodes stay as they are.
  Term piece(const Term& whole, const Split& split);
  /// The value of `shape` of which each rank has a piece. The cut is complete.
  Term gather(const Term& piece, const Split& split, const Shape& shape) const;
  /// Where this rank's piece starts in each period.
  int64_t start(const Split& split) const { return start(split, rank_); }
  Size length(const Shape& shape, const Split& split) const;

  /// The pieces that have been made of a value.
  const std::vector<std::pair<Split, Value*>>& made_of(const Value* value) { return made_[value]; }

 private:
  Prospect explore_operands(const Node& node, const Cut& cut, int depth);
  int64_t start(const Split& split, int rank) const;
  int64_t count(const Split& split, int rank) const {
    return start(split, rank + 1) - start(split, rank);
  }
  Term sliced(const Term& whole, const Split& split) const;
  Value* computed(Node& node, const Split& split, IrGraph& graph);

  int rank_;
  int ranks_;
  std::set<const Value*> stored_;
  std::map<std::pair<const Value*, Cut>, Prospect> prospects_;
  std::map<const Value*, std::vector<std::pair<Split, Value*>>> made_;
};

}  // namespace tenon
