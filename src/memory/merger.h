// The ways in which two buffers become one. Each decides first and changes the plan after, so a
// refusal leaves nothing behind, and each later decision sees the merged buffer.
#pragma once

#include "memory/hazards.h"

namespace tenon {

class Merger {
 public:
  using Victims = std::vector<const Value*>;

  Merger(const IrGraph& graph, MemoryPlan& plan)
      : graph_(graph), plan_(plan), aliases_(graph, plan), hazards_(graph, plan, aliases_) {}

  Aliases& aliases() { return aliases_; }
  std::vector<Node*> order(const Region& region) const { return hazards_.order(region); }

  /// Names the buffer in which the value lies.
  std::string describe(const Value* value) const;

  /// Removes a copy by moving its result onto its source, or its source into its result.
  Refusal remove(Node& copy);

  enum class Landing : std::uint8_t { Anyhow, OnlyByAppending };
  /// Removes a copy by having its source computed at `target`, over `victims`.
  Refusal land(Node& copy, const Place& target, const Victims& victims, Landing landing);
  /// Keeps a copy, and has it write at `target`, over `victims`.
  Refusal redirect(Node& copy, const Place& target, const Victims& victims);

  /// If a branch updates an outer value in place and returns it, leaves the If's result there too.
  void leave_in_place(Node& branches, std::size_t result);

 private:
  /// A relocation that has been found safe, with the nodes that it makes overwriters.
  struct Move {
    Relocation relocation;
    std::vector<Node*> writers;
    std::vector<Node*> idle_copies;
  };

  Refusal plan_move(const Value* value, const Place& target, Move& move) const;
  Refusal plan_source_move(Node& copy, const Place& target, const Victims& victims, Move& move);
  Refusal plan_writes(const Victims& victims, Move& move);
  bool is_appended(const Value* value, const Relocation& relocation) const;
  const Value* overwritten_outside(const Value* value, const Region& branch);
  void apply(const Move& move, const Victims& victims);
  void join(const Node& copy);
  /// Commits or rolls back the tentative edges, and passes the verdict on.
  Refusal conclude(Refusal refusal);
  std::string strides_refusal(const Node& copy) const;

  const IrGraph& graph_;
  MemoryPlan& plan_;
  Aliases aliases_;
  Hazards hazards_;
  /// What each copy overwrites. Whatever takes over its job must wait for the same readers.
  std::unordered_map<const Node*, Victims> victims_;
};

}  // namespace tenon
