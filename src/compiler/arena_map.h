// Where and when each buffer lies in the arena, for the report.
#pragma once

#include "memory/plan.h"
#include "support/size_values.h"

namespace tenon {

struct Tenancy {
  std::string value;
  /// Both are numbers among the report's steps.
  int first_step;
  int last_step;
  /// The arenas of blocks lie one above another.
  int64_t offset;
  int64_t bytes;
};

std::vector<Tenancy> map_arena(const IrGraph& graph, const MemoryPlan& plan,
                               const std::vector<const Node*>& steps, const SizeValues& values);

}  // namespace tenon
