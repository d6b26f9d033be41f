// Chooses the kernel for each MatMul and Conv, and packs its right operand. Folding then does the
// packing of a constant once, at compile time.
#include "ops/window.h"
#include "rewrite/builtin.h"

namespace tenon {
namespace {

Term pack(const Term& matrices, const Target& target) {
  return call("Pack", {matrices},
              {{"width", Size(target.panel_width(matrices.dtype(), matrices.size(-1)))}});
}

Rule pack_matmul() {
  const Pattern a = any();
  const Pattern b = any();
  return Rule(op("MatMul", {a, b})).replace([=](const Match& m) {
    return call("PackedMatMul", {m[a], pack(m[b], m.target())}, {{"columns", m[b].size(-1)}});
  });
}

Rule pack_conv() {
  const Pattern x = any();
  const Pattern w = any();
  return Rule(op("Conv", {x, w})).replace([=](const Match& m) {
    const Window window = Window::of(m.root_node());
    const Size groups = m.root_node().attributes.size("groups");
    const Size columns = floor_div(m[w].size(-1), groups);
    Attributes attributes = window.attributes();
    if (groups != 1 && m[w].size(-2) == 1) {
      attributes.set("multiplier", columns);
      return call("DepthwiseConv", {m[x], squeeze(m[w], {-2})}, attributes);
    }
    const Term matrices = reshape(m[w], {product(window.kernel) * m[w].size(-2), groups, columns});
    attributes.set("columns", columns);
    return call("PackedConv", {m[x], pack(move_axis(matrices, 1, 0), m.target())}, attributes);
  });
}

}  // namespace

void add_packing_rules(RuleSet& rules) {
  rules.add(Phase::Pack, "pack_matmul", pack_matmul);
  rules.add(Phase::Pack, "pack_conv", pack_conv);
}

}  // namespace tenon
