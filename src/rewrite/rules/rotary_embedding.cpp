// Recognises rotary position embedding. Written out, it swaps the halves of each row with a Concat,
// which costs steps of its own.
#include "rewrite/builtin.h"

namespace tenon {
namespace {

struct Halves {
  Pattern x = any([](const Value& value) { return is_float(value.dtype()); });
  Pattern first = op("Slice", {x});
  Pattern second = op("Slice", {x});

  /// Whether the slices are the two halves of the last axis, along which `joined` puts them back.
  bool split_rows(const Match& m, const Pattern& joined) const {
    const Size half = m[first].size(-1);
    const auto is_half = [&](const Pattern& slice, const Size& start) {
      const Attributes& given = m.attributes(slice);
      return given.sizes("starts") == concatenated(Shape(m[x].rank() - 1, 0), {start}) &&
             given.sizes("steps") == Shape(m[x].rank(), 1) &&
             m[slice].shape() == concatenated(part(m[x].shape(), 0, -1), {half});
    };
    return m.attributes(joined).size("axis") == m[x].rank() - 1 && m[x].size(-1) == 2 * half &&
           is_half(first, 0) && is_half(second, half);
  }
};

Rule rotation(const Pattern& formula, const Halves& p, const Pattern& joined, const Pattern& cos,
              const Pattern& sin) {
  return Rule(formula)
      .when([=](const Match& m) { return m[p.x].rank() > 0; })
      .require("the slices are not the halves of the last axis",
               [=](const Match& m) { return p.split_rows(m, joined); })
      .require(
          "the tables do not fit the rows",
          [=](const Match& m) {
            const auto fits = [&](const Term& table) {
              return table.rank() > 0 && table.rank() <= m[p.x].rank() &&
                     (table.size(-1) == m[p.x].size(-1) || table.size(-1) == m[p.first].size(-1));
            };
            return m[p.x].rank() < max_rank && m.root().size(-1) == m[p.x].size(-1) &&
                   fits(m[cos]) && fits(m[sin]);
          })
      .exclusive()
      .replace([=](const Match& m) { return call("RotaryEmbedding", {m[p.x], m[cos], m[sin]}); });
}

/// As Transformers writes it, with tables as long as a row.
Rule with_swapped_halves() {
  const Halves p;
  const Pattern cos = any();
  const Pattern sin = any();
  const Pattern swapped = op("Concat", {op("Neg", {p.second}), p.first});
  return rotation(p.x * cos + swapped * sin, p, swapped, cos, sin);
}

/// As a product of complex numbers, with tables half as long.
Rule half_by_half() {
  const Halves p;
  const Pattern cos = any();
  const Pattern sin = any();
  const Pattern joined =
      op("Concat", {p.first * cos - p.second * sin, p.second * cos + p.first * sin});
  return rotation(joined, p, joined, cos, sin);
}

}  // namespace

void add_rotary_embedding_rules(RuleSet& rules) {
  rules.add(Phase::Fuse, "rotary_embedding", with_swapped_halves);
  rules.add(Phase::Fuse, "rotary_embedding", half_by_half);
}

}  // namespace tenon
