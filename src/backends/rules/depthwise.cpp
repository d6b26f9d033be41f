#include "backends/rules/rules.h"
#include "ops/window.h"
#include "rewrite/rules/operands.h"

namespace tenon {

std::optional<Term> as_depthwise(const Match& conv) {
  const std::vector<Term> operands = conv.operands();
  const Term& weights = operands[1];
  const Size groups = conv.root_node().attributes.size("groups");
  if (groups == 1 || weights.size(-2) != 1) return std::nullopt;
  Attributes attributes = Window::of(conv.root_node()).attributes();
  attributes.set("multiplier", floor_div(weights.size(-1), groups));
  return call("DepthwiseConv", {before_widening(operands[0]), squeeze(weights, {-2})}, attributes);
}

}  // namespace tenon
