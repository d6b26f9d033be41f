#include "compiler/precision/description.h"

#include <nlohmann/json.hpp>

#include "ir/editing.h"
#include "support/text.h"

namespace tenon {
namespace {

using Json = nlohmann::ordered_json;

/// Paged attention has none: the option `kv_cache` decides what it reads.
bool has_format(const Node& anchor) {
  const std::string& family = anchor.op().family;
  return family == "matmul" || family == "conv" || family == "winograd" || family == "attention";
}

std::string format_of(const Node& product) {
  if (const auto* bits = std::get_if<Size>(product.attributes.find("bits")))
    return "int" + bits->str();
  const auto* stated = std::get_if<DType>(product.attributes.find("products"));
  const DType right = stated != nullptr ? *stated : product.input(1)->dtype();
  if (right == DType::I8) return "int8";
  return right == DType::I16 ? "int16" : std::string(name_of(right));
}

std::string reason_for(const Node& product, const std::string& format, const PrecisionPlan& plan,
                       const std::map<std::string, std::string>& refusals) {
  const std::string label = product.label();
  for (auto layer = plan.layers.lower_bound(label);
       layer != plan.layers.end() && layer->first.starts_with(label); ++layer) {
    const LayerChoice& choice = layer->second;
    if (choice.format == format || choice.format == as_written) return choice.reason;
  }
  if (format == plan.option) return "the option precision asks for it";
  if (const auto* own = std::get_if<std::string>(product.attributes.find("reason"));
      own != nullptr && !own->empty())
    return *own;
  if (plan.option == "int4" && format == "int8" && !product.is("BlockMatMul"))
    return "a filter is read once for many pixels, so 4 bits would gain no time";
  if (plan.may_use("int8") && format == "bf16" && product.op().family == "attention")
    return "attention has no weights, and multiplies in bf16";
  return refusals.contains(label) ? refusals.at(label) : "the model has it";
}

}  // namespace

Json describe_precision(const Compilation& compilation, const EmittedVariant& emitted,
                        const PrecisionPlan& plan) {
  std::map<std::string, std::string> refusals;  // by node
  for (const NearMiss& miss : compilation.rewrites.near_misses) {
    const std::string format = miss.rule.substr(0, miss.rule.find('_'));
    if ((miss.rule == format + "_product" && plan.may_use(format)) || miss.rule == "bf16_attention")
      refusals[miss.node] = miss.refusal;
  }
  Json products = Json::array();
  for (const auto& [node, step] : emitted.steps) {
    const Node* anchor = anchor_of(*node);
    if (anchor == nullptr || !has_format(*anchor)) continue;
    const std::string format = format_of(*anchor);
    products.push_back({{"kind", step->kind},
                        {"node", anchor->label()},
                        {"format", format},
                        {"reason", reason_for(*anchor, format, plan, refusals)}});
  }
  Json description = {{"option", plan.option}, {"products", products}};
  if (plan.error) description["error"] = *plan.error;
  if (!plan.outcome.empty()) description["outcome"] = plan.outcome;
  return description;
}

}  // namespace tenon
