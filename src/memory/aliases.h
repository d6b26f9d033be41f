// Which values share storage, as the operators' declared forms imply and as removed copies add.
//
// Values that must stay in one buffer are joined by ties, each of which derives one's layout from
// the other's. A buffer holds a succession of contents: a content is what one write left there,
// with all views of it, and it ends when a node overwrites it.
#pragma once

#include <deque>
#include <functional>
#include <unordered_set>

#include "memory/placement.h"

namespace tenon {

/// Why something cannot be done, in words, or nothing if it can.
using Refusal = std::optional<std::string>;

struct Content {
  std::vector<Node*> readers;
  /// Every reader is ordered before these. There are several only if they lie in different
  /// branches, or write different parts.
  std::vector<Node*> overwriters;
  /// The outermost region in which some of it is defined.
  const Region* region = nullptr;
  /// A value that it overwrote.
  const Value* predecessor = nullptr;
  Content* merged_into = nullptr;
};

/// New places for all the values of one buffer.
struct Relocation {
  int from;
  int to;
  /// Empty if none changes.
  std::unordered_map<const Value*, Layout> layouts;

  /// Where any value would lie afterwards.
  Place place(const MemoryPlan& plan, const Value* value) const {
    const Place& now = plan.place(value);
    if (now.buffer != from) return now;
    return {to, layouts.empty() ? now.layout : layouts.at(value)};
  }
};

class Aliases {
 public:
  /// Fills in `plan` with every copy kept.
  Aliases(const IrGraph& graph, MemoryPlan& plan);

  Content& content(const Value* value);
  const std::vector<const Value*>& members(int buffer) const { return members_[buffer]; }
  /// Whether the buffer is the planner's own, to be moved into another.
  bool is_movable(int buffer) const;
  void set_movable(int buffer, bool movable);
  /// Whether two elements of the value may share an address.
  bool may_repeat(const Value* value) const;

  /// Why two buffers cannot become one, if they lie in different memories.
  Refusal separates(int a, int b) const;
  bool is_on_host(int buffer) const { return placement_ && placement_->is_on_host(buffer); }

  /// What it would take to put `value` at `target`, if the rest of its buffer can follow.
  std::optional<Relocation> plan_relocation(const Value* value, const Place& target) const;
  /// Every step must reach the new buffer, accept its new strides, and know them when it runs.
  Refusal check(const Relocation& relocation) const;
  /// Notes a new symbol that gets its value when `other` does.
  void bind_with(const Size& symbol, const Size& other);
  /// The joined buffer may take either number.
  void relocate(const Relocation& relocation);

  /// Removes a copy whose two sides are now in one place.
  void remove(const Node& copy);
  void merge_contents(const Value* a, const Value* b);
  void tie_same(const Value* a, const Value* b);

 private:
  using LayoutMap = std::function<std::optional<Layout>(const Layout&)>;
  struct Tie {
    const Value* other;
    LayoutMap layout_of_other;  // empty where it cannot be derived
  };

  struct Binding {
    int position;
    const Region* scope;
  };

  int add_buffer(const Value* owner, Buffer::Kind kind, int port = -1);
  void put(const Value* value, Place place);
  void add_inputs();
  void add_results(Node& node);
  void add_view(const Node& view);
  void attach_parts(const Node& concat);
  void attach_branch_results(const Node& branches);
  void attach_carried(Node& loop);
  void add_outputs();
  /// Ties `inner` to `outer`, and moves it, with its buffer, to where that puts it.
  void attach(const Value* inner, const Value* outer, const LayoutMap& inwards, LayoutMap outwards);
  void attach_resized(const Value* inner, const Value* outer);
  void overwrite(const Value* old_value, const Value* new_value, Node& writer);
  const Node* refuses_strides(const Value* value, const Layout& layout) const;
  bool is_bound_in_time(const Value* value, const Layout& layout) const;

  const IrGraph& graph_;
  MemoryPlan& plan_;
  std::vector<std::vector<const Value*>> members_;
  std::unordered_set<int> held_;
  std::unordered_map<const Value*, std::vector<Tie>> ties_;
  std::deque<Content> all_contents_;
  std::unordered_map<const Value*, Content*> contents_;
  std::unordered_map<const Node*, int> positions_;
  std::map<std::string, Binding> bindings_;  // by symbol
  std::optional<Placement> placement_;       // if there are two memories
};

}  // namespace tenon
