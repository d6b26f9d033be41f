// Applies rules to a graph until none matches.
#pragma once

#include <map>
#include <unordered_map>

#include "tenon/rewrite/rule.h"

namespace tenon {

/// A pattern matched, and a guard refused it.
struct NearMiss {
  std::string rule;
  std::string node;
  std::string refusal;
};

struct RewriteLog {
  std::map<std::string, int> fired;
  std::vector<NearMiss> near_misses;
};

/// The rules of one compile: those that serve its target and are not disabled.
class Rewriter {
 public:
  Rewriter(const RuleSet& rules, const Registry& ops, const Target& target,
           const std::set<std::string>& disabled = {});

  void run(IrGraph& graph, Phase phase, RewriteLog& log) const;

 private:
  struct Built {
    std::string name;
    Rule rule;
  };
  class Sweep;

  const Target& target_;
  std::list<Built> rules_;
  std::map<Phase, std::unordered_map<const Op*, std::vector<const Built*>>> by_root_;
  /// From the name of a rule to its `counted_op`.
  std::map<Phase, std::map<std::string, const Op*>> counted_;
};

}  // namespace tenon
