// The operators and rules of one compile.
#pragma once

#include "tenon/compiler.h"
#include "tenon/rewrite/rule.h"

namespace tenon {

struct Definitions {
  Registry ops;
  RuleSet rules;
};

/// Tenon's own. Refuses an unknown precision.
RuleSet rules_for(const Options& options);

/// Tenon's own, and after them those of the plugins.
Definitions definitions_with(const Options& options);

}  // namespace tenon
