// Which values cover which elements of a buffer. Building this checks, as an identity of address
// polynomials, that each value without a kernel of its own lies where the graph says it does.
#pragma once

#include "memory/plan.h"

namespace tenon {

class Footprints {
 public:
  Footprints(const IrGraph& graph, const MemoryPlan& plan);

  /// Whether two values of one buffer lie inside different operands of one Concat.
  bool are_disjoint(const Value* a, const Value* b);
  /// A Concat, and which of its operands something lies inside.
  using Slot = std::pair<const Node*, std::size_t>;
  /// One of the innermost slots that hold the value, or a null Concat.
  Slot slot_of(const Value* value) { return find_slot(value, nullptr); }
  /// The same for one Concat in particular.
  Slot find_slot(const Value* value, const Node* concat);
  /// Whether the value may show one element twice.
  bool repeats(const Value* value) const { return repeating_.contains(value); }

 private:
  /// A footprint that lies inside another.
  struct Inside {
    const Value* whole;
    const Node* concat;  // null if it is not one operand of the whole
    std::size_t operand;
  };

  void add(const Node& node);
  void add_view(const Node& view);
  void add_parts(const Node& concat);
  void require_same(const Node& node, const Value* a, const Value* b);
  void require_same_start(const Node& node, const Value* a, const Value* b) const;
  void require_dense_start(const Node& loop, const Value* initial, const Value* carried) const;
  const Value* representative(const Value* value);

  const MemoryPlan& plan_;
  std::unordered_map<const Value*, const Value*> same_as_;
  std::unordered_map<const Value*, std::vector<Inside>> inside_;
  std::set<const Value*> repeating_;
};

}  // namespace tenon
