// A group of fewer filters than a vector has lanes leaves the rest of each vector idle, so
// neighbouring groups are joined, and each lane is given the channels of its own group. Block
// diagonal weights would be simpler, but their zeros would carry a NaN from group to group.
#include "backends/cpu/rules/rules.h"
#include "ops/window.h"
#include "rewrite/rules/operands.h"

namespace tenon {
namespace {

/// How many groups fit side by side in the narrowest panel.
int64_t groups_to_join(const Match& m) {
  const int64_t groups = m.root_node().attributes.integer("groups");
  const int64_t filters = m.root().size(-1).constant() / groups;
  int64_t count = cpu_of(m).panel_width(m.root().dtype(), 1) / std::max<int64_t>(filters, 1);
  while (count > 1 && groups % count != 0) --count;
  return count;
}

/// The report tells apart the case that gains most: a window over groups that fill the vector.
Rule join_groups(bool fills_a_vector) {
  const Pattern x = any();
  const Pattern w = constant();
  const auto lanes = [](const Match& m) { return cpu_of(m).panel_width(m.root().dtype(), 1); };
  return Rule(op("Conv", {x, w}))
      .when([=](const Match& m) {
        const Size channels = m[w].size(-2);
        const bool fills = channels * groups_to_join(m) == lanes(m) &&
                           m[x].size(-1) == m[w].size(-1) &&
                           product(part(m[w].shape(), 0, -2)) != 1;
        return known_at_most(2, channels) && m[w].size(-1) != 0 && groups_to_join(m) > 1 &&
               fills == fills_a_vector;
      })
      .replace([=](const Match& m) {
        const Size joined = groups_to_join(m);
        const Size groups = floor_div(m.root_node().attributes.size("groups"), joined);
        const Size columns = floor_div(m[w].size(-1), groups);
        const Term matrices =
            reshape(before_widening(m[w]), {product(part(m[w].shape(), 0, -1)), groups, columns});
        Attributes attributes = Window::of(m.root_node()).attributes();
        attributes.set("columns", columns);
        attributes.set("sums", m.root().dtype());
        attributes.set("joined", joined);
        const Term packed = call("Pack", {move_axis(matrices, 1, 0)}, {{"width", Size(lanes(m))}});
        return call("PackedConv", {before_widening(m[x]), packed}, attributes);
      });
}

}  // namespace

void add_grouped_conv_rules(RuleSet& rules) {
  rules.add(Phase::Tune, "shuffle_groups", [] { return join_groups(true); });
  rules.add(Phase::Tune, "join_groups", [] { return join_groups(false); });
}

}  // namespace tenon
