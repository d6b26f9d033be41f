// A group of fewer filters than a vector has lanes leaves the rest of each vector idle, so
// neighbouring groups are joined. Where their channels fill one vector too, each lane picks its own
// group's channel from it. Otherwise the weights become block diagonal.
#include "ops/window.h"
#include "rewrite/builtin.h"
#include "rewrite/rules/operands.h"

namespace tenon {
namespace {

/// How many groups fit side by side in the narrowest panel.
int64_t groups_to_join(const Match& m) {
  const int64_t groups = m.root_node().attributes.integer("groups");
  const int64_t filters = m.root().size(-1).constant() / groups;
  int64_t count = m.target().panel_width(m.root().dtype(), 1) / std::max<int64_t>(filters, 1);
  while (count > 1 && groups % count != 0) --count;
  return count;
}

Rule shuffle_groups() {
  const Pattern x = any();
  const Pattern w = constant();
  const auto lanes = [](const Match& m) { return m.target().panel_width(m.root().dtype(), 1); };
  return Rule(op("Conv", {x, w}))
      .when([=](const Match& m) {
        const Size channels = m[w].size(-2);
        return m.root().dtype() == DType::F32 && m[x].size(-1) == m[w].size(-1) &&
               product(part(m[w].shape(), 0, -2)) != 1 && known_at_most(2, channels) &&
               groups_to_join(m) > 1 && channels * groups_to_join(m) == lanes(m);
      })
      .replace([=](const Match& m) {
        const Size width = lanes(m);
        const Size joined = floor_div(m[w].size(-1), width);
        const Term matrices = reshape(m[w], {product(part(m[w].shape(), 0, -1)), joined, width});
        Attributes attributes = Window::of(m.root_node()).attributes();
        attributes.set("columns", width);
        attributes.set("sums", DType::F32);
        attributes.set("shuffled", m[w].size(-2));
        const Term packed = call("Pack", {move_axis(matrices, 1, 0)}, {{"width", width}});
        return call("PackedConv", {before_widening(m[x]), packed}, attributes);
      });
}

Rule join_groups() {
  const Pattern x = any();
  const Pattern w = constant();
  return Rule(op("Conv", {x, w}))
      .when([=](const Match& m) { return m[w].size(-2) != 1 && groups_to_join(m) > 1; })
      .replace([=](const Match& m) {
        Attributes attributes = m.root_node().attributes;
        const int64_t count = groups_to_join(m);
        const Size groups = attributes.size("groups");
        const Term weights =
            call("BlockDiagonal", {m[w]},
                 {{"blocks", Size(count)}, {"width", floor_div(m[w].size(-1), groups)}});
        attributes.set("groups", floor_div(groups, count));
        return call("Conv", {m[x], weights}, attributes);
      });
}

}  // namespace

void add_grouped_conv_rules(RuleSet& rules) {
  rules.add(Phase::Tune, "shuffle_groups", shuffle_groups).only_for("cpu");
  rules.add(Phase::Tune, "join_groups", join_groups).only_for("cpu");
}

}  // namespace tenon
