// Rules that several back ends choose to add. General passes never run them unasked, since whether
// they pay depends on the kernels.
#pragma once

#include "tenon/compiler.h"
#include "tenon/rewrite/rule.h"

namespace tenon {

/// Refuses any other `Options::precision` than those that `machine` supports.
void require_precision(const Options& options, const std::vector<std::string>& supported,
                       std::string_view machine);
inline bool asks_for_bf16(const Options& options) { return options.precision == "bf16"; }
/// Whether `kept` has the name or the type of a node of the model that `node` came from.
bool keeps_dtype(const Node& node, const std::vector<std::string>& kept);
/// For `precision="bf16"`. They leave alone the nodes whose names or types are `kept`.
void add_bf16_rules(RuleSet& rules, const std::vector<std::string>& kept);

/// The columns that a product's kernel computes together, if the product has `columns` of them.
using PanelWidth = std::function<int64_t(DType dtype, int64_t columns)>;
void add_cache_projection_rules(RuleSet& rules, const PanelWidth& panel_width);

/// `left` is the narrowest type that the machine has an instruction to multiply by i8 and sum in
/// i32: u8, i8 or i16.
void add_integer_product_rules(RuleSet& rules, std::optional<DType> left);

/// The DepthwiseConv that does what a matched Conv does, if each of its groups has one channel.
std::optional<Term> as_depthwise(const Match& conv);

}  // namespace tenon
