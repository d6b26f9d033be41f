// The operators and rules of one compile.
#pragma once

#include "backends/backend.h"

namespace tenon {

struct Definitions {
  Registry ops;
  RuleSet rules;
};

/// The general ones, and then the back end's.
RuleSet rules_for(const Options& options, const Backend& backend);

/// Tenon's own, and after them those of the plugins.
Definitions definitions_with(const Options& options, const Backend& backend);

}  // namespace tenon
