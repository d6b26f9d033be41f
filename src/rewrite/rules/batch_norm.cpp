// Folds a per-channel scale and shift into the convolution before it. An imported
// BatchNormalization is `(x - mean) * scale + bias`, and so is one that a model writes out.
#include <cmath>

#include "rewrite/builtin.h"
#include "rewrite/rules/operands.h"

namespace tenon {
namespace {

Term as_list(const Term& x) { return reshape(x, {x.type().count()}); }

/// In 16 bits, scaled weights would be rounded more coarsely than the epilogue rounds.
bool is_foldable(const Match& m, const Pattern& conv) {
  const DType dtype = m.root().dtype();
  return (dtype == DType::F32 || dtype == DType::F64) && m[conv].shape() == m.root().shape();
}

Rule scale_into_weights() {
  const Pattern x = any();
  const Pattern weights = constant();
  const Pattern conv = op("Conv", {x, weights});
  const Pattern bias = any(is_per_column);
  const Pattern mean = any(is_per_column);
  const Pattern scale = any(is_per_column);
  return Rule(op("Mul", {conv + maybe(bias) - maybe(mean), scale}))
      .when([=](const Match& m) { return is_foldable(m, conv); })
      .require("a scaled weight could overflow, or vanish",
               [=](const Match& m) {
                 return each_element(m[scale], [](double n) {
                   return n == 0 || (std::abs(n) >= 0x1p-64 && std::abs(n) <= 0x1p32);
                 });
               })
      .require("a result of zero, as in the padding, could lose its sign",
               [=](const Match& m) {
                 const auto has_no_zero = [&](const Pattern& part) {
                   return m.has(part) && each_element(m[part], [](double n) { return n != 0; });
                 };
                 return each_element(m[scale], [](double n) { return n > 0; }) ||
                        (has_no_zero(scale) && (has_no_zero(bias) || has_no_zero(mean)));
               })
      .exclusive()
      .replace([=](const Match& m) {
        const Term factor = as_list(m[scale]);
        const Term scaled = call("Conv", {m[x], m[weights] * factor}, m.attributes(conv));
        if (!m.has(mean)) return m.has(bias) ? scaled + as_list(m[bias]) * factor : scaled;
        const Term shift = m.has(bias) ? as_list(m[bias]) - as_list(m[mean]) : -as_list(m[mean]);
        return scaled + shift * factor;
      });
}

Rule merge_biases() {
  const Pattern conv = op("Conv");
  const Pattern first = any(is_per_column);
  const Pattern second = any(is_per_column);
  return Rule(op("Add", {op("Add", {conv, first}), second}))
      .when([=](const Match& m) { return is_foldable(m, conv); })
      .exclusive()
      .replace([=](const Match& m) { return m[conv] + (as_list(m[first]) + as_list(m[second])); });
}

}  // namespace

void add_batch_norm_rules(RuleSet& rules) {
  rules.add(Phase::Layout, "fold_batch_norm", scale_into_weights);
  rules.add(Phase::Layout, "merge_biases", merge_biases);
}

}  // namespace tenon
