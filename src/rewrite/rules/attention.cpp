// Attention: softmax(scale * Q K + mask) V becomes one step that never stores the score matrix.
#include <algorithm>
#include <array>
#include <cmath>

#include "rewrite/builtin.h"
#include "support/tensor_data.h"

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
bool is_all_zero(const Value* mask) {
  const Tensor* tensor = constant_in(mask);
  if (tensor == nullptr) return false;
  for (int64_t i = 0; i < tensor->size(); ++i) {
    if (number_at(*tensor, i) != 0) return false;
  }
  return true;
}

Rule attention() {
  const Pattern q = any();
  const Pattern k = any();
  const Pattern v = any();
  const std::array factors{ordinary_scalar(), ordinary_scalar(), ordinary_scalar()};
  const std::array divisors{ordinary_scalar(), ordinary_scalar(), ordinary_scalar()};
  const auto scaled = [&](const Pattern& x, int i) {
    return whole(x * maybe(factors.at(i)) / maybe(divisors.at(i)));
  };
  const Pattern product = op("MatMul", {scaled(q, 0), scaled(k, 1)});
  const Pattern scores = scaled(product, 2);

  const Pattern keep = any();
  const Pattern drop = any();
  const Pattern fill = scalar();
  const Pattern mask = any();
  const Pattern chosen =
      either({op("Where", {keep, scores, fill}), op("Where", {drop, fill, scores}), scores});
  const Pattern weights = op("Softmax", {chosen + maybe(mask)});
  const Pattern guarded = op("Where", {op("IsNaN", {weights}), 0, weights});

  return Rule(op("MatMul", {either({guarded, weights}), v}))
      .require("the softmax is not over the keys alone",
               [=](const Match& m) {
                 return m.attributes(weights).integers("axes") == Ints{m[weights].rank() - 1};
               })
      .require("a mask widens the scores",
               [=](const Match& m) {
                 return part(m[weights].shape(), -2) == part(m[product].shape(), -2);
               })
      .require("a scale adds axes",
               [=](const Match& m) {
                 return m[scores].rank() == std::max(m[q].rank(), m[k].rank()) && m[q].rank() > 1 &&
                        m[k].rank() > 1;
               })
      .exclusive()
      .replace([=](const Match& m) {
        double scale = 1;
        for (int i = 0; i < 3; ++i)
          scale *= m.number(factors.at(i), 1) / m.number(divisors.at(i), 1);
        std::vector operands{m[q], m[k], m[v]};
        if (m.has(fill)) operands.push_back(with_rank(m.has(keep) ? m[keep] : !m[drop], 2));
        const bool adds_nothing =
            !m.has(mask) || (is_all_zero(m[mask]) && m[chosen].shape() == m[weights].shape());
        if (!adds_nothing) operands.push_back(with_rank(m[mask], 2));
        const Term result = call("Attention", operands,
                                 {{"scale", scale},
                                  {"fill", m.number(fill)},
                                  {"zero_nan_rows", Size(m.has(guarded) ? 1 : 0)}});
        return with_rank(result, m.root().rank());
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
  for (; operands.size() <= 5; operands.push_back(any()))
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

}  // namespace

void add_attention_rules(RuleSet& rules) {
  rules.add(Phase::Fuse, "attention", attention).only_for("cpu").counted_as("Attention");
  rules.add(Phase::Fuse, "grouped_heads", grouped_heads).only_for("cpu");
}

}  // namespace tenon
