// The `last` option. It only slices outputs; `skip_unused_work` then saves the work.
#include <algorithm>

#include "passes/passes.h"
#include "support/error.h"
#include "support/text.h"
#include "tenon/ops/term.h"

namespace tenon {
namespace {

void keep_last_position(IrGraph& graph, const std::string& name, int64_t axis) {
  const auto output = std::ranges::find(graph.outputs, name, &GraphOutput::name);
  if (output == graph.outputs.end()) {
    fail("the model has no such output; it has {}",
         join(graph.outputs, ", ", [](const GraphOutput& other) { return quote(other.name); }));
  }
  if (output->kind != GraphOutput::Kind::Returned) fail("an alias or state must stay whole");
  for (const CompoundPort& port : graph.compound_outputs) {
    if (port.name == name && !(port.table + port.presence + port.keys + port.rank).empty())
      fail("it is not a tensor");
  }
  const std::size_t position = output - graph.outputs.begin();
  Builder builder(graph);
  const Term whole(builder, graph.body().results()[position]);
  const Size& length = whole.size(axis);
  builder.require({at_most(1, length), Message("output {} is {}, which has no last position",
                                               quote(name), whole.type())});
  graph.body().yield().set_input(position, slice(whole, axis, length - 1, 1));
}

}  // namespace

void keep_last_positions(IrGraph& graph, const std::map<std::string, int64_t>& axes) {
  for (const auto& entry : axes) {
    in_context("last: " + quote(entry.first),
               [&] { keep_last_position(graph, entry.first, entry.second); });
  }
}

}  // namespace tenon
