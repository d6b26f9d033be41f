// Attention on the dot product of bf16. Its kernel rounds the operands as it packs them.
#include "backends/cpu/rules/rules.h"

namespace tenon {
namespace {

using enum DType;

/// With fewer, rounding the keys and values costs more than their products save.
constexpr int64_t least_queries = 16;

Rule rounded_attention(const PrecisionPlan& plan) {
  return Rule(either({op("Attention"), op("RaggedAttention"), op("CachedAttention")}))
      .when([=](const Match& m) {
        return m.root().dtype() == F32 && plan.format_for(m.root_node()) == "bf16";
      })
      .require("keep_dtype names it", [=](const Match& m) { return !plan.keeps(m.root_node()); })
      .require("this CPU has no dot product of bf16",
               [](const Match& m) { return cpu_of(m).depth_group(BF16, BF16) > 1; })
      .require("it has few queries, or an odd depth",
               [](const Match& m) {
                 const Term queries = m.operands()[0];
                 return queries.size(-2).range().max >= least_queries &&
                        floor_mod(queries.size(-1), 2) == 0;
               })
      .replace([](const Match& m) {
        Attributes attributes = m.root_node().attributes;
        attributes.set("products", BF16);
        return call("Mixed" + m.root_node().op().name, m.operands(), std::move(attributes));
      });
}

}  // namespace

void add_rounded_attention_rules(RuleSet& rules, const PrecisionPlan& plan) {
  rules.add(Phase::Tune, "bf16_attention", [=] { return rounded_attention(plan); });
}

}  // namespace tenon
