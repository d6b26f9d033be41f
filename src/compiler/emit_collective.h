// Writes a collective into the plan.
#pragma once

#include "compiler/size_program.h"
#include "tenon/ir/graph.h"

namespace tenon {

/// `agreed` are the symbols that the ranks compare before a run.
std::unique_ptr<plan::CollectiveCallT> emit_collective(const Node& node, SizeProgram& sizes,
                                                       const std::set<std::string>& agreed);
/// "all_reduce" and so on.
std::string kind_of_collective(const Node& node);

}  // namespace tenon
