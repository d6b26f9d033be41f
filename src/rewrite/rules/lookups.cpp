// Rules for Gather.
#include "ops/formulas.h"
#include "rewrite/builtin.h"

namespace tenon {
namespace {

/// A Gather reads from memory, so a Cast in front of it would be stored whole. For the Resize of a
/// photo, that is a float copy of every byte, and for an embedding in 16 bits one of twice the
/// size.
Rule gather_before_cast() {
  const Pattern source =
      any([](const Value& value) { return (integers | half_floats).contains(value.dtype()); });
  const Pattern indices = any();
  return Rule(op("Gather", {op("Cast", {source}), indices}))
      .when([=](const Match& m) {
        return is_float(m.root().dtype()) &&
               bytes_of(m[source].dtype()) < bytes_of(m.root().dtype());
      })
      .replace([=](const Match& m) {
        const Term picked = call("Gather", {m[source], m[indices]}, m.root_node().attributes);
        return cast(picked, m.root().dtype());
      });
}

}  // namespace

void add_lookup_rules(RuleSet& rules) {
  rules.add(Phase::Layout, "gather_before_cast", gather_before_cast);
}

}  // namespace tenon
