// The operators and rules of one compile.
#pragma once

#include "tenon/rewrite/rule.h"

namespace tenon {

struct Definitions {
  Registry ops;
  RuleSet rules;
};

/// Tenon's own, and after them those of the plugins.
Definitions definitions_with(const std::vector<std::string>& plugin_paths);

}  // namespace tenon
