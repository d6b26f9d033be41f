#include "backends/precision_plan.h"

#include <algorithm>

#include "support/error.h"
#include "support/text.h"
#include "tenon/ir/op.h"

namespace tenon {
namespace {

bool is_attention(const Node& node) { return node.op().family == "attention"; }

}  // namespace

void PrecisionPlan::require_one_of(const std::vector<std::string>& supported,
                                   std::string_view machine) const {
  if (std::ranges::count(supported, option) != 0) return;
  fail("precision {} is not supported on {}; it can be: {}", quote(option), machine,
       join(supported, ", "));
}

bool PrecisionPlan::may_use(std::string_view format) const {
  if (option == "auto") return format != "int4";
  return format == option || (format == "int8" && option == "int4");
}

std::string_view PrecisionPlan::format_for(const Node& layer) const {
  if (option == "auto") {
    const auto found = layers.find(layer_key(layer));
    return found == layers.end() ? as_written : found->second.format;
  }
  if (option != as_written && is_attention(layer)) return "bf16";
  // A filter is used at every pixel, so fewer bits would save no time in reading it.
  if (option == "int4" && layer.is("Conv")) return "int8";
  return option;
}

const ChannelStatistics* PrecisionPlan::input_of(const Node& layer) const {
  const auto found = layers.find(layer_key(layer));
  if (found == layers.end()) return nullptr;
  const std::optional<ChannelStatistics>& input = found->second.input;
  return input && found->second.format == "int8" ? &*input : nullptr;
}

bool PrecisionPlan::keeps(const Node& node) const {
  return std::ranges::any_of(node.origins, [&](const Origin& origin) {
    return std::ranges::count(kept_, origin.name) + std::ranges::count(kept_, origin.op_type) != 0;
  });
}

// One node of a model may become several products, as a recurrent layer does.
std::string layer_key(const Node& layer) {
  const Shape& weights = layer.input(1)->shape();
  const bool has_weights = !is_attention(layer) && constants_in(weights);
  return has_weights ? layer.label() + " " + list_text(weights) : layer.label();
}

}  // namespace tenon
