// Lets steps run while a collective is under way: each starts early and is waited for late.
#pragma once

#include "memory/plan.h"
#include "memory/precedence.h"

namespace tenon {

/// The same nodes of one region, with those that neither feed a collective nor need its result
/// moved behind its start. None moves past more than one collective, which bounds how much longer
/// its operands live.
std::vector<Node*> overlap_collectives(const std::vector<Node*>& order,
                                       const Precedence& precedence);

/// Fills in `plan.waits`. A collective runs until a step uses its result's buffer or writes its
/// operand's, and never past an If, a Loop or the end of its block.
void place_waits(const Region& region, MemoryPlan& plan);

}  // namespace tenon
