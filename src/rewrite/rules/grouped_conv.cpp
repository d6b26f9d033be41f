// A group of fewer filters than a vector has lanes leaves the rest of each vector idle.
// Neighbouring groups are joined into one whose weights are block diagonal, which fills the lanes
// and shares the cost of each tile among more results.
#include "rewrite/builtin.h"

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
  rules.add(Phase::Tune, "join_groups", join_groups).only_for("cpu");
}

}  // namespace tenon
