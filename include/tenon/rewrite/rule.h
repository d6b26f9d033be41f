// A rule is a pattern, guards and a replacement. Every local rewrite in Tenon is one.
#pragma once

#include "tenon/ir/target.h"
#include "tenon/ops/term.h"
#include "tenon/rewrite/pattern.h"

namespace tenon {

/// One way in which a rule's pattern fits the graph.
class Match {
 public:
  Match(const Bindings& bindings, Builder& builder, const Target& target)
      : bindings_(bindings), builder_(builder), target_(target) {}

  /// The value that a part of the pattern matched. Guards must not build on it.
  Term operator[](const Pattern& part) const;
  bool has(const Pattern& part) const { return bindings_.find(part) != nullptr; }
  const Node& node(const Pattern& part) const { return *(*this)[part].value()->producer(); }
  const Attributes& attributes(const Pattern& part) const { return node(part).attributes; }
  /// The value of a `scalar()`, or `fallback` if it was optional and is missing.
  double number(const Pattern& part, double fallback = 0) const;

  Term root() const { return {builder_, bindings_.values.front().second}; }
  const Node& root_node() const { return *root().value()->producer(); }
  /// The inputs of the root's node.
  std::vector<Term> operands() const;
  /// The nodes that the pattern covers, the root first.
  const std::vector<Node*>& nodes() const { return bindings_.nodes; }
  const Target& target() const { return target_; }

 private:
  const Bindings& bindings_;
  Builder& builder_;
  const Target& target_;
};

struct Rule {
  struct Guard {
    /// What is wrong when the guard refuses, in words for the report.
    std::string refusal;
    std::function<bool(const Match&)> holds;
  };

  explicit Rule(Pattern pattern) : pattern(std::move(pattern)) {}

  /// A condition that is part of the pattern: where it fails, there is nothing to report.
  Rule&& when(std::function<bool(const Match&)> holds) && {
    return std::move(*this).require("", std::move(holds));
  }
  Rule&& require(std::string refusal, std::function<bool(const Match&)> holds) &&;
  /// Requires that only the root is read from outside, so that no work would be done twice.
  Rule&& exclusive() &&;
  /// The replacement must have the root's type.
  Rule replace(std::function<Term(const Match&)> build) &&;

  Pattern pattern;
  std::vector<Guard> guards;
  std::function<Term(const Match&)> replacement;
};

/// When a rule runs. Each is a stage of the pipeline.
enum class Phase : std::uint8_t { Simplify, Fuse, Layout, Tune, Pack };

struct RuleDefinition {
  /// For `disable` and the report. The rules for several spellings of one thing share a name.
  std::string name;
  Phase phase;
  std::function<Rule()> build;
  /// Asked once in a compile, before the pattern is built.
  std::function<bool(const Target&)> serves;
  /// If set, the report gives the nodes of this operator that the phase leaves, in place of the
  /// firings. So a model counts the same whether it has the operator or spells it out.
  std::string counted_op;

  RuleDefinition& only_for(std::string target_kind);
  RuleDefinition& counted_as(std::string op);
};

class RuleSet {
 public:
  /// The rule serves every target until it says otherwise.
  RuleDefinition& add(Phase phase, std::string name, std::function<Rule()> build);
  const std::vector<RuleDefinition>& all() const { return rules_; }

 private:
  std::vector<RuleDefinition> rules_;
};

}  // namespace tenon
