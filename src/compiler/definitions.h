// The operators and rules of one compile.
#pragma once

#include "backends/backend.h"

namespace tenon {

struct Definitions {
  Registry ops;
  RuleSet rules;
};

/// The general ones, and then the back end's.
RuleSet rules_for(const PrecisionPlan& plan, const Backend& backend);
inline RuleSet rules_for(const Options& options, const Backend& backend) {
  return rules_for(PrecisionPlan(options), backend);
}

/// Tenon's own, and after them those of the plugins.
Definitions definitions_with(const Options& options, const Backend& backend,
                             const PrecisionPlan& plan);
inline Definitions definitions_with(const Options& options, const Backend& backend) {
  return definitions_with(options, backend, PrecisionPlan(options));
}

}  // namespace tenon
