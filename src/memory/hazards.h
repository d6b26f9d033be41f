// Decides whether a content can be overwritten, and orders its readers first if so. The edges that
// it adds are tentative.
#pragma once

#include "memory/aliases.h"
#include "memory/precedence.h"

namespace tenon {

class Hazards {
 public:
  Hazards(const IrGraph& graph, const MemoryPlan& plan, Aliases& aliases)
      : graph_(graph), plan_(plan), aliases_(aliases), precedence_(graph) {}

  /// For the source and the result of `copy` to become one content.
  Refusal share(const Node& copy);
  /// For `writer` to put its result over `victims`. Values lie where `moved` would put them.
  Refusal overwrite(const std::vector<const Value*>& victims, Node& writer,
                    const Relocation& moved);

  std::vector<Node*> order(const Region& region) const { return precedence_.order(region); }
  void commit() { precedence_.commit(); }
  void roll_back() { precedence_.roll_back(); }

 private:
  Refusal is_read_only(const Value* value, const Node& writer) const;
  Refusal order_readers(Content& content, Node& writer, const Node* exempt);
  bool reads_only_in_place(const Node& writer, const Relocation& moved) const;

  const IrGraph& graph_;
  const MemoryPlan& plan_;
  Aliases& aliases_;
  Precedence precedence_;
};

}  // namespace tenon
