#include "compiler/precision/probes.h"

#include <algorithm>
#include <cmath>

#include "compiler/precision/fixed_scales.h"
#include "ir/editing.h"
#include "ops/formulas.h"
#include "rewrite/rules/operands.h"

namespace tenon {
namespace {

using enum DType;

constexpr std::string_view statistics_prefix = "tenon.statistics ";
/// The rows of such an output.
enum Row : std::uint8_t { Lowest, Highest, Mean };

std::vector<std::string> formats_for(const Node& node) {
  if (node.output_count() != 1 || arithmetic_type(node.output()->dtype()) != F32) return {};
  if (node.op().family == "attention") return {"bf16"};
  if (!is_product(node.op())) return {};
  const Value* weights = node.input(1);
  if (!is_constant_expression(weights)) return {"bf16"};
  const bool has_groups = node.is("Conv") && node.attributes.size("groups") != 1;
  const bool is_depthwise = has_groups && weights->shape().end()[-2] == 1;
  if (is_depthwise || narrowest_source_bytes(weights) == 1) return {};
  if (has_groups || (!node.is("Conv") && weights->rank() != 2)) return {"bf16"};
  return {"int16", "bf16", "int8"};
}

Value* statistics_of(Builder& builder, const Node& conv) {
  const Term x = cast({builder, conv.input()}, F32);
  const Ints pixels = iota(0, x.rank() - 1);
  Terms rows;
  for (const char* op : {"ReduceMin", "ReduceMax", "ReduceMean"})
    rows.push_back(flat(reduce(op, x, pixels)));
  return stack(rows, 0);
}

std::unique_ptr<Region> branch_with(IrGraph& graph, const Node& node, std::vector<Origin> origins) {
  auto region = std::make_unique<Region>(node.parent());
  Builder builder(graph, region->yield(), std::move(origins));
  region->yield().set_input(0,
                            builder.node(node.op().name, node.inputs(), node.attributes).output());
  return region;
}

}  // namespace

std::vector<Layer> watch_layers(IrGraph& graph, const PrecisionPlan& plan) {
  std::vector<Layer> layers;
  std::map<std::string, std::size_t> numbers;
  std::map<const Value*, std::size_t> inputs;
  for (Node* node : all_nodes(graph.body())) {
    std::vector<std::string> formats = formats_for(*node);
    if (formats.empty() || node->origins.empty() || plan.keeps(*node)) continue;
    const std::string key = layer_key(*node);
    // Statistics would not tell two layers of one key apart.
    if (const auto [known, is_new] = numbers.emplace(key, layers.size()); !is_new) {
      layers[known->second].is_watched = false;
      continue;
    }
    const bool is_watched = node->parent() == &graph.body() && can_fix_scales(*node);
    layers.push_back({key, node->origins[0].name,
                      inputs.emplace(node->input(), inputs.size()).first->second,
                      std::move(formats), is_watched});
    if (!is_watched) continue;
    Builder builder(graph, *node);
    graph.add_output(std::string(statistics_prefix) + key, statistics_of(builder, *node));
  }
  return layers;
}

void StatisticsReader::add(const Outputs& outputs) {
  for (const Output& output : outputs) {
    if (!output.name.starts_with(statistics_prefix)) continue;
    const int64_t channels = output.tensor().shape()[1];
    const std::span<const float> found = output.tensor().values<const float>();
    Totals& totals = totals_[output.name.substr(statistics_prefix.size())];
    auto& [lowest, highest, mean] = totals.statistics;
    if (totals.runs++ == 0) {
      for (Tensor* list : {&lowest, &highest, &mean}) {
        *list = Tensor(F32, {channels});
        std::ranges::fill(list->values<float>(), 0.0F);
      }
    }
    for (int64_t c = 0; c < channels; ++c) {
      lowest.values<float>()[c] = std::min(lowest.values<float>()[c], found[Lowest * channels + c]);
      highest.values<float>()[c] =
          std::max(highest.values<float>()[c], found[Highest * channels + c]);
      float& so_far = mean.values<float>()[c];
      so_far += (found[Mean * channels + c] - so_far) / static_cast<float>(totals.runs);
    }
  }
}

std::optional<ChannelStatistics> StatisticsReader::of(const std::string& key) const {
  const auto found = totals_.find(key);
  if (found == totals_.end()) return std::nullopt;
  const std::span<const float> means = found->second.statistics.mean.values<const float>();
  const bool is_finite = std::ranges::all_of(means, [](float x) { return std::isfinite(x); });
  return is_finite && !means.empty() ? std::optional(found->second.statistics) : std::nullopt;
}

void add_switches(IrGraph& graph, const std::vector<Layer>& layers) {
  const std::vector<Node*> nodes = all_nodes(graph.body());
  const Shape range{graph.new_symbol("first narrow"), graph.new_symbol("end of narrow")};
  Builder(graph, *graph.body().nodes().front())
      .node("ReadSizes", {graph.add_input(switch_input, {I64, {2}})}, {{"binds", range}});
  std::map<std::string, int64_t> numbers;
  for (const Layer& layer : layers) numbers.emplace(layer.key, numbers.size());
  for (Node* node : nodes) {
    if (formats_for(*node).empty() || !numbers.contains(layer_key(*node))) continue;
    const int64_t number = numbers.at(layer_key(*node));
    const Size is_narrow = if_negative(number - range[0], 0, if_negative(number - range[1], 1, 0));
    auto choice = std::make_unique<Node>(graph.ops().at("If"), std::span<Value*>(),
                                         Attributes{{"condition", is_narrow}});
    choice->add_region(branch_with(graph, *node, node->origins));
    choice->add_region(branch_with(graph, *node, {{"as written", node->op().name}}));
    node->output()->replace_uses_with(Builder(graph, *node).insert(std::move(choice)).output());
    node->parent()->erase(*node);
  }
}

}  // namespace tenon
