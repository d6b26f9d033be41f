#include "memory/checker/checker.h"

#include "support/error.h"

namespace tenon {

void reject_plan(const Node& node, std::string_view fault) {
  throw InternalError(fmt::format("the memory plan is unsound: {} {}", node.label(), fault));
}

void check_plan(const IrGraph& graph, const MemoryPlan& plan) {
  check_contents(graph, plan);
  check_arenas(graph, plan);
  check_collectives(graph, plan);
  check_reach(graph, plan);
  check_streams(graph, plan);
  check_pages(graph);
}

}  // namespace tenon
