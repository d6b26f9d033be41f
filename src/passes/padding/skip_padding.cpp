#include "passes/padding/skip_padding.h"

#include <algorithm>

#include "ops/attention.h"
#include "passes/padding/packing.h"
#include "passes/passes.h"
#include "support/error.h"
#include "support/text.h"

namespace tenon {
namespace {

/// Finding and packing the rows takes as long as multiplying a short text by this many weights.
constexpr double least_weights_to_gain = 1 << 18;

Value* mask_named(const IrGraph& graph, const std::string& name) {
  const auto input = std::ranges::find(graph.inputs, name, &GraphInput::name);
  if (input == graph.inputs.end()) {
    fail("the model has no input {}; it has {}", quote(name),
         join(graph.inputs, ", ", [](const GraphInput& other) { return quote(other.name); }));
  }
  Value* mask = graph.body().parameters()[input - graph.inputs.begin()];
  if (mask->rank() != 2 || !(numeric | boolean).contains(mask->dtype()) || mask->shape()[1] == 1)
    fail("{} is {}, not a mask [batch, length]", quote(name), mask->type.str());
  return mask;
}

/// As the first attention with a mask from the inputs spells it.
std::optional<PaddedGrid> grid_of_attention(const IrGraph& graph) {
  std::unordered_set<const Value*> from_inputs;
  const auto is_given = [&](const Value* x) {
    return x->producer() == nullptr || from_inputs.contains(x);
  };
  for (const Node* node : graph.body().nodes()) {
    if (node->output_count() == 1 && std::ranges::any_of(node->inputs(), is_given))
      from_inputs.insert(node->output());
    if (node->op().role != Role::Attention || std::ranges::none_of(masks_of(*node), is_given))
      continue;
    const Shape& keys = node->input(1)->shape();
    if (keys.back() == 1 || keys.back() == 0 || keys[0] == 0) return std::nullopt;
    if (keys.size() == 2) return PaddedGrid{1, keys.back()};
    // The texts and the heads may share an axis.
    for (const Value* input : graph.body().parameters()) {
      if (keys.size() == 3 && input->rank() >= 2 && input->shape()[1] == keys.back() &&
          exact_quotient(keys[0], input->shape()[0])) {
        return PaddedGrid{input->shape()[0], keys.back()};
      }
    }
    return PaddedGrid{keys[0], keys.back()};
  }
  return std::nullopt;
}

double weights_in(const std::vector<Node*>& nodes) {
  double count = 0;
  for (const Node* node : nodes)
    count += is_product_with_weights(*node) ? node->input(1)->type.count().typical() : 0;
  return count;
}

PaddingOutcome skip_unread_padding(IrGraph& graph) {
  const std::optional<PaddedGrid> grid = grid_of_attention(graph);
  if (!grid) return {};
  const PaddingAnalysis analysis(graph, *grid, nullptr);
  if (const Node* obstacle = analysis.obstacle()) {
    if (obstacle->op().form == Form::Yield) return {};
    return {false, obstacle->label(), "it reads the padded positions"};
  }
  if (weights_in(analysis.packed_nodes()) < least_weights_to_gain) return {};
  pack_rows(graph, analysis, *grid, nullptr);
  return {true};
}

/// The inputs may spell their sizes in several ways. Those that reach the products count.
PaddedGrid grid_with(IrGraph& graph, Value* mask) {
  const PaddedGrid own{mask->shape()[0], mask->shape()[1]};
  if (constants_in(mask->shape())) return own;
  for (const Node* node : graph.body().nodes()) {
    if (!is_product_with_weights(*node)) continue;
    const Shape& rows = node->output()->shape();
    if (rows.size() != 3 || own.at_the_front_of(rows) || rows[0] == own.length) break;
    const auto may_be = [](const Size& a, const Size& b) {
      return a == b || !(a.is_constant() || b.is_constant());
    };
    if (may_be(rows[0], own.texts) && may_be(rows[1], own.length)) return {rows[0], rows[1]};
    break;
  }
  return own;
}

PaddingOutcome skip_named_padding(IrGraph& graph, const PaddingOptions& options) {
  Value* mask = mask_named(graph, options.mask);
  const PaddedGrid grid = grid_with(graph, mask);
  const PaddingAnalysis analysis(graph, grid, mask);
  if (const Node* obstacle = analysis.obstacle())
    fail("{} mixes the positions, and not by attention that the mask limits", obstacle->label());
  if (analysis.packed_nodes().empty())
    fail("no product has rows for the positions of {}, which is {}", quote(options.mask),
         mask->type.str());

  Builder builder(graph, graph.body().yield(), {{"skip_padding", "Padding"}});
  const Shape cells{grid.texts, grid.length};
  for (const int axis : {0, 1}) {
    builder.require(
        {equals(mask->shape()[axis], cells[axis]),
         Message("skip_padding: the mask is {}, but the batch is {}", mask->type, cells)});
  }
  std::vector<const GridPlace*> places;
  for (const Value* result : graph.body().results()) places.push_back(analysis.placement(result));
  if (options.packs) pack_rows(graph, analysis, grid, mask);
  const Term is_real = cast(reshape({builder, mask}, {product(cells)}), DType::Bool);
  for (std::size_t i = 0; i < places.size(); ++i) {
    if (places[i] == nullptr) continue;
    const Term result(builder, graph.body().results()[i]);
    graph.body().yield().set_input(i, zero_outside(is_real, grid, *places[i], result));
  }
  return {options.packs};
}

}  // namespace

PaddingOutcome skip_padding(IrGraph& graph, const PaddingOptions& options) {
  if (options.mask.empty() && !options.packs) return {};
  PaddingOutcome outcome =
      options.mask.empty()
          ? skip_unread_padding(graph)
          : in_context("skip_padding", [&] { return skip_named_padding(graph, options); });
  if (outcome.is_packed) {
    remove_dead_code(graph);
    merge_common_subexpressions(graph);
  }
  return outcome;
}

}  // namespace tenon
