// Attention: softmax(scale * Q K + mask) V becomes one step that never stores the score matrix.
#include <algorithm>
#include <array>
#include <cmath>

#include "ops/heads.h"
#include "rewrite/builtin.h"
#include "rewrite/rules/operands.h"

namespace tenon {
namespace {

/// A scalar that can move across a matrix product without turning a number into a NaN.
Pattern ordinary_scalar() {
  return any([](const Value& value) {
    const double size = std::abs(scalar_in(&value).value_or(0));
    return size >= 0x1p-20 && size <= 0x1p20;
  });
}

/// Whether adding the mask changes nothing. The sign of a zero does not reach the softmax.
bool is_all_zero(Value* mask) {
  return each_element(mask, [](double n) { return n == 0; });
}

/// The parts of the formula, from the operands to the weights.
struct Formula {
  Pattern q = any();
  Pattern k = any();
  std::array<Pattern, 3> factors{ordinary_scalar(), ordinary_scalar(), ordinary_scalar()};
  std::array<Pattern, 3> divisors{ordinary_scalar(), ordinary_scalar(), ordinary_scalar()};
  Pattern product = op("MatMul", {scaled(q, 0), scaled(k, 1)});
  Pattern scores = scaled(product, 2);

  Pattern cap = ordinary_scalar();
  Pattern capped = either({op("Mul", {op("Tanh", {scores}), cap}), scores});

  Pattern keep = any();
  Pattern drop = any();
  Pattern fill = scalar();
  Pattern chosen =
      either({op("Where", {keep, capped, fill}), op("Where", {drop, fill, capped}), capped});

  Pattern bias = any();  // for relative positions
  Pattern mask = any();
  Pattern weights =
      op("Softmax", {either({chosen + maybe(mask), op("Add", {op("Add", {chosen, bias}), mask})})});
  Pattern guarded = op("Where", {op("IsNaN", {weights}), 0, weights});

  Pattern scaled(const Pattern& x, int i) const {
    return whole(x * maybe(factors.at(i)) / maybe(divisors.at(i)));
  }

  Attributes attributes(const Match& m) const {
    double scale = 1;
    for (int i = 0; i < 3; ++i) scale *= m.number(factors.at(i), 1) / m.number(divisors.at(i), 1);
    return {{"scale", scale * m.number(cap, 1)},
            {"softcap", m.number(cap)},
            {"fill", m.number(fill)},
            {"zero_nan_rows", Size(m.has(guarded) ? 1 : 0)}};
  }

  std::vector<Term> masks(const Match& m) const {
    std::vector<Term> found;
    if (m.has(fill)) found.push_back(with_rank(m.has(keep) ? m[keep] : !m[drop], 2));
    for (const Pattern& added : {bias, mask}) {
      if (m.has(added) && !(is_all_zero(m[added]) && m[chosen].shape() == m[weights].shape()))
        found.push_back(with_rank(m[added], 2));
    }
    return found;
  }
};

/// Where a symbolic size turns out to be 1, a mask broadcasts the scores along `axis`. Repeating
/// the operand does the same.
Term as_wide_as(const Term& operand, const Term& weights, int64_t axis) {
  Shape shape = operand.shape();
  shape.end()[axis] = weights.size(axis);
  return expand(operand, shape);
}

Rule attention() {
  const Formula f;
  const Pattern v = any();
  return Rule(op("MatMul", {either({f.guarded, f.weights}), v}))
      .require("the softmax is not over the keys alone",
               [=](const Match& m) {
                 return m.attributes(f.weights).integers("axes") == Ints{m[f.weights].rank() - 1};
               })
      .require("a mask widens the scores",
               [=](const Match& m) {
                 return std::ranges::all_of(Ints{-2, -1}, [&](int64_t axis) {
                   return m[f.product].size(axis) != 1 || m[f.weights].size(axis) == 1;
                 });
               })
      .require("a scale adds axes",
               [=](const Match& m) {
                 return m[f.capped].rank() == std::max(m[f.q].rank(), m[f.k].rank()) &&
                        m[f.q].rank() > 1 && m[f.k].rank() > 1;
               })
      .exclusive()
      .replace([=](const Match& m) {
        const std::vector operands{as_wide_as(m[f.q], m[f.weights], -2),
                                   as_wide_as(m[f.k], m[f.weights], -1), m[v]};
        return with_rank(call("Attention", concatenated(operands, f.masks(m)), f.attributes(m)),
                         m.root().rank());
      });
}

/// Models repeat each key and value head for the queries that share it. Here the heads are split
/// into [shared, group] instead, and the repetition becomes a broadcast.
Rule grouped_heads() {
  const Pattern k = any();
  const Pattern v = any();
  const Pattern repeated_k = op("Expand", {k});
  const Pattern repeated_v = op("Expand", {v});
  const Pattern all_k = op("Reshape", {repeated_k});
  const Pattern all_v = op("Reshape", {repeated_v});
  const Pattern transposed = op("Transpose", {all_k});
  std::vector operands{any(), transposed, all_v};
  std::vector<Pattern> forms;
  for (; operands.size() <= 6; operands.push_back(any()))
    forms.push_back(op("Attention", operands));

  const auto repeats_heads = [](const Term& source, const Term& repeated, const Term& all) {
    const Shape& s = repeated.shape();
    return repeated.rank() == 5 && source.shape() == Shape{s[0], s[1], 1, s[3], s[4]} &&
           all.shape() == Shape{s[0], s[1] * s[2], s[3], s[4]};
  };
  return Rule(either(forms))
      .when([=](const Match& m) {
        return repeats_heads(m[k], m[repeated_k], m[all_k]) &&
               repeats_heads(m[v], m[repeated_v], m[all_v]) &&
               part(m[repeated_k].shape(), 1, 3) == part(m[repeated_v].shape(), 1, 3) &&
               m.attributes(transposed).integers("perm") == Ints{0, 1, 3, 2} &&
               m.root().rank() == 4 && std::ranges::all_of(m.operands(), [&](const Term& x) {
                 return x.rank() < 3 || x.size(-3) == 1 || x.size(-3) == m[all_k].size(1);
               });
      })
      .replace([=](const Match& m) {
        std::vector<Term> split = m.operands();
        for (Term& x : split) {
          x = with_rank(x, 4);
          const Shape heads = x.size(1) == 1 ? Shape{1, 1} : part(m[repeated_k].shape(), 1, 3);
          x = reshape(x, {x.size(0), heads[0], heads[1], x.size(2), x.size(3)});
        }
        split[1] = move_axis(m[k], -1, -2);
        split[2] = m[v];
        return reshape(call("Attention", split, m.root_node().attributes), m.root().shape());
      });
}

/// One kernel skips the roundings between the stages. With few scores it would save little, and
/// those roundings, which are the standard's own, are kept.
Rule staged_attention() {
  constexpr int64_t few_scores = 1024;
  const auto staged = [](const Match& m) {
    return Attention::of_staged(m.root().builder(), m.root_node());
  };
  return Rule(op("StagedAttention"))
      .when([=](const Match& m) {
        const Attention attention = staged(m);
        const Attributes& given = m.root_node().attributes;
        const DType softmax_type = given.dtype("softmax_type");
        return given.integer("stage") == static_cast<int64_t>(Attention::Stage::Result) &&
               (softmax_type == m.root().dtype() ||
                softmax_type == arithmetic_type(m.root().dtype())) &&
               attention.has_kernel() &&
               !known_at_most(attention.queries.size(2) * attention.keys.size(2), few_scores);
      })
      .replace([=](const Match& m) { return staged(m).result(); });
}

}  // namespace

void add_attention_rules(RuleSet& rules) {
  rules.add(Phase::Fuse, "attention", attention).counted_as("Attention");
  rules.add(Phase::Fuse, "attention", staged_attention);
  rules.add(Phase::Fuse, "grouped_heads", grouped_heads);
}

}  // namespace tenon
