#include "rewrite/rewriter.h"

#include <algorithm>
#include <unordered_set>

#include "ir/editing.h"
#include "ir/value_names.h"
#include "support/error.h"

namespace tenon {

/// Visits each node once, producers first, and each new node as soon as it is made.
class Rewriter::Sweep {
 public:
  using Index = std::unordered_map<const Op*, std::vector<const Built*>>;

  Sweep(IrGraph& graph, const Target& target, const Index& rules, RewriteLog& log)
      : graph_(graph), target_(target), rules_(rules), log_(log) {}

  /// Returns whether anything changed.
  bool run() {
    push(all_nodes(graph_.body()));
    // Far more than rules that make progress can use, so that two that undo each other are caught.
    int64_t budget = 100 * std::ssize(stack_) + 10'000;
    bool changed = false;
    while (!stack_.empty()) {
      Node* node = stack_.back();
      stack_.pop_back();
      if (pending_.erase(node) == 0) continue;
      name_transposed_operand(*node);
      const Built* fired = rewrite(*node);
      if (fired == nullptr) continue;
      if (--budget < 0) fail("the rule {} never stops firing", fired->name);
      ++log_.fired[fired->name];
      changed = true;
    }
    if (!changed) log_.near_misses = concatenated(std::move(log_.near_misses), near_misses_);
    return changed;
  }

 private:
  void push(const std::vector<Node*>& nodes) {
    stack_.insert(stack_.end(), nodes.rbegin(), nodes.rend());
    pending_.insert(nodes.begin(), nodes.end());
  }

  const Built* rewrite(Node& node) {
    const auto candidates = rules_.find(&node.op());
    if (candidates == rules_.end() || node.output_count() != 1 || is_dead(node)) return nullptr;
    for (const Built* built : candidates->second) {
      Bindings bindings;
      if (!matches(*built, node, bindings)) continue;
      replace(node, *built, bindings);
      return built;
    }
    return nullptr;
  }

  bool matches(const Built& built, Node& node, Bindings& bindings) {
    const std::vector<Rule::Guard>& guards = built.rule.guards;
    Builder unused(graph_, node);
    const Match match(bindings, unused, target_);
    // Of all the ways that the pattern fits, report the one that got furthest.
    const Rule::Guard* furthest = nullptr;
    const bool found = match_pattern(built.rule.pattern, node.output(), bindings, [&] {
      const auto refusing = std::ranges::find_if(
          guards, [&](const Rule::Guard& guard) { return !guard.holds(match); });
      if (refusing == guards.end()) return true;
      if (furthest == nullptr || furthest < &*refusing) furthest = &*refusing;
      return false;
    });
    if (!found && furthest != nullptr && !furthest->refusal.empty()) {
      near_misses_.push_back({built.name, node.label(), furthest->refusal});
    }
    return found;
  }

  void replace(Node& node, const Built& built, const Bindings& bindings) {
    Builder builder(graph_, node, node.origins);
    const Term made = built.rule.replacement(Match(bindings, builder, target_));
    if (made.dtype() != node.output()->dtype() || made.rank() != node.output()->rank()) {
      fail("the rule {} turned {} into {}", built.name, node.output()->type.str(),
           made.type().str());
    }
    // Sizes that a check holds equal may be spelled differently.
    Value* result = reshape(made, node.output()->shape());
    ensure(result != node.output(), "a rule replaced a value with itself");
    node.output()->replace_uses_with(result);
    push(builder.created());

    // The new nodes take over the work of those that die.
    std::vector<Origin> absorbed;
    erase_if_dead(node, [&](Node& dying) {
      pending_.erase(&dying);
      if (std::ranges::count(bindings.nodes, &dying) == 0 || dying.op().form == Form::View) return;
      absorbed = concatenated(std::move(absorbed), dying.origins);
    });
    for (Node* created : builder.created()) {
      if (pending_.contains(created) && created->op().form != Form::View)
        created->add_origins(absorbed);
    }
  }

  IrGraph& graph_;
  const Target& target_;
  const Index& rules_;
  RewriteLog& log_;
  std::vector<Node*> stack_;
  std::unordered_set<Node*> pending_;
  std::vector<NearMiss> near_misses_;
};

Rewriter::Rewriter(const RuleSet& rules, const Registry& ops, const Target& target,
                   const std::set<std::string>& disabled)
    : target_(target) {
  for (const RuleDefinition& definition : rules.all()) {
    if (disabled.contains(definition.name) || !definition.serves(target)) continue;
    const Built& built = rules_.emplace_back(Built{definition.name, definition.build()});
    for (const auto& [name, op] : ops.all()) {
      if (can_be_root(built.rule.pattern, op)) by_root_[definition.phase][&op].push_back(&built);
    }
    if (!definition.counted_op.empty()) {
      counted_[definition.phase][definition.name] = &ops.at(definition.counted_op);
    }
  }
}

void Rewriter::run(IrGraph& graph, Phase phase, RewriteLog& log) const {
  const auto rules = by_root_.find(phase);
  if (rules == by_root_.end()) return;
  while (Sweep(graph, target_, rules->second, log).run()) {
  }
  if (!counted_.contains(phase)) return;
  std::unordered_map<const Op*, int> counts;
  for (const Node* node : all_nodes(graph.body())) ++counts[&node->op()];
  for (const auto& [name, op] : counted_.at(phase)) {
    log.fired.erase(name);
    if (counts.contains(op)) log.fired[name] = counts[op];
  }
}

}  // namespace tenon
