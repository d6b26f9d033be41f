#include "tenon/rewrite/rule.h"

#include <algorithm>

#include "support/error.h"

namespace tenon {

Term Match::operator[](const Pattern& part) const {
  ensure(has(part), "a rule reads a part of its pattern that did not match");
  return {builder_, bindings_.find(part)};
}

double Match::number(const Pattern& part, double fallback) const {
  return has(part) ? scalar_in((*this)[part]).value_or(fallback) : fallback;
}

std::vector<Term> Match::operands() const {
  std::vector<Term> terms;
  for (Value* input : root_node().inputs()) terms.emplace_back(builder_, input);
  return terms;
}

Rule&& Rule::require(std::string refusal, std::function<bool(const Match&)> holds) && {
  guards.push_back({std::move(refusal), std::move(holds)});
  return std::move(*this);
}

Rule&& Rule::exclusive() && {
  return std::move(*this).require("an inner value is used elsewhere", [](const Match& m) {
    const auto is_covered = [&](const Use& use) {
      return std::ranges::count(m.nodes(), use.user) > 0;
    };
    return std::ranges::all_of(m.nodes(), [&](const Node* node) {
      return node == &m.root_node() || std::ranges::all_of(node->output()->uses(), is_covered);
    });
  });
}

Rule Rule::replace(std::function<Term(const Match&)> build) && {
  replacement = std::move(build);
  return std::move(*this);
}

RuleDefinition& RuleDefinition::only_for(std::string target_kind) {
  serves = [kind = std::move(target_kind)](const Target& target) { return target.kind() == kind; };
  return *this;
}

RuleDefinition& RuleDefinition::counted_as(std::string op) {
  counted_op = std::move(op);
  return *this;
}

RuleDefinition& RuleSet::add(Phase phase, std::string name, std::function<Rule()> build) {
  rules_.push_back({std::move(name), phase, std::move(build), [](const Target&) { return true; }});
  return rules_.back();
}

}  // namespace tenon
