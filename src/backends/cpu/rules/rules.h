// The rules that choose an algorithm for each product, and pack its operands. The first that
// matches wins, so `CpuBackend` adds them in an order.
#pragma once

#include "backends/cpu/cpu_target.h"
#include "tenon/rewrite/rule.h"

namespace tenon {

inline const CpuTarget& cpu_of(const Match& m) {
  return dynamic_cast<const CpuTarget&>(m.target());
}

/// The size of an element of the narrowest constant that constant `weights` are computed from.
inline int64_t narrowest_source_bytes(const Value* weights) {
  const Node& producer = *weights->producer();
  int64_t least = producer.inputs().empty() ? bytes_of(weights->dtype()) : INT64_MAX;
  for (const Value* input : producer.inputs())
    least = std::min(least, narrowest_source_bytes(input));
  return least;
}

/// For `precision="int8"`. They leave alone the nodes whose names or types are `kept`.
void add_int8_rules(RuleSet& rules, const std::vector<std::string>& kept);
/// For `precision="bf16"`.
void add_rounded_winograd_rules(RuleSet& rules);
void add_grouped_conv_rules(RuleSet& rules);
void add_winograd_rules(RuleSet& rules);
void add_join_taps_rules(RuleSet& rules);
void add_packing_rules(RuleSet& rules);

}  // namespace tenon
