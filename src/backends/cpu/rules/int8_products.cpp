// What `precision="int8"` means. Weights get a scale for each column as the model is compiled, and
// activations one for each row or image as it runs, so no result depends on the rest of its batch.
// These rules leave exact products of codes, which the `integer_product` rule then takes.
#include <algorithm>

#include "backends/cpu/ops/row_quantisation.h"
#include "backends/cpu/rules/quantised_panels.h"
#include "backends/cpu/rules/weighted_layers.h"
#include "rewrite/rules/operands.h"

namespace tenon {
namespace {

using enum DType;

bool has_fixed_scales(const Value* x) {
  const Node* node = x->producer();
  return node != nullptr && node->is("Dequantise") && node->input()->dtype() == U8 &&
         node->input(1)->shape() == part(x->shape(), -1);
}

bool is_never_negative(const Value* x) {
  const Node* node = x->producer();
  if (node == nullptr) return false;
  if (node->is("Concat")) return std::ranges::all_of(node->inputs(), is_never_negative);
  const bool passes_on = node->op().form == Form::View || node->is("MaxPool");
  return node->is("Relu") || (passes_on && is_never_negative(node->input()));
}

/// With a scale for each column.
Codes codes_of_weights(const Match& m, const Term& weights) {
  // The taps of an image's few channels are joined, which would part the pairs.
  constexpr int64_t most_joined_channels = 4;
  return cpu_of(m).needs_small_pairs() && !known_at_most(weights.size(-2), most_joined_channels)
             ? Codes::with_small_pairs(weights)
             : Codes::of(weights, iota(0, weights.rank() - 1), I8);
}

/// Whether the weights are a form of a table that has another reader. Layers that share one matrix
/// as it is do not count, and keep the faster instruction.
bool is_tied(const Value* weights) {
  const Node& form = *weights->producer();
  return form.inputs().size() == 1 && is_shared(form.input());
}

/// Its errors pass through every layer and reach the logits again, so no CPU narrows its range.
Codes codes_of_tied_table(const Term& transposed) {
  return Codes::of(rotated_weights(cast(transposed, F32)), {0}, I8);
}

DType type_of_rows(const CpuTarget& cpu) {
  return cpu.depth_group(U8, I8) > 1 || cpu.needs_small_pairs() ? U8 : I8;
}

Term product_of_rows(const Match& m, const Term& x, const Term& weights) {
  const DType to = type_of_rows(cpu_of(m));
  const Node& rows = x.builder().node("QuantiseRows", {before_widening(x)}, {{"to", to}});
  const Codes left{x.term(rows.output(0)), x.term(rows.output(1)), to == U8 ? unsigned_zero : 0};
  const Codes right = m.root_node().is("MatMul") && is_tied(weights)
                          ? codes_of_tied_table(weights)
                          : codes_of_weights(m, rotated_weights(cast(weights, F32)));
  return right.scaled(matmul(left.centred(), right.centred())) * left.scales;
}

/// A window sums over several pixels, so they must share their scale.
Term convolution(const Match& m, const Term& x, const Term& filters) {
  const Codes left = Codes::of(x, iota(1, x.rank()), is_never_negative(x) ? U8 : I8);
  const Codes right = codes_of_weights(m, filters);
  const Term sums = call("Conv", {left.centred(), right.centred()}, m.root_node().attributes);
  return right.scaled(sums) * left.scales;
}

/// `x` is the Dequantise that `fix_scales` has left. Its step for each channel joins the weights.
Term convolution_of_codes(const Match& m, const Term& x, const Term& filters, const Tensor& mean) {
  const auto [steps, zero] = Quantisation::of(x);
  const Term weights = cast(filters, F32) * along(steps, 0, 2);
  const Codes right = codes_of_weights(m, weights);
  const Term left = Quantisation{x.term(x.builder().scalar(I32, 1)), zero}.dequantise(
      x.term(x.value()->producer()->input()));
  const Term sums = call("Conv", {left, right.centred()}, m.root_node().attributes);
  // The rounding of the weights shifts each result by the input's mean times their error.
  const Term error = weights - Quantisation{right.scales}.dequantise(right.codes);
  const Term mean_code = along(x.term(x.builder().constant(mean)) / steps, 0, 2);
  return right.scaled(sums) + flat(total(error * mean_code, iota(0, weights.rank() - 1)));
}

Term in_bytes(const Match& m, const PrecisionPlan& plan) {
  const Term x = m.operands()[0];
  const Term weights = m.operands()[1];
  if (const ChannelStatistics* seen = plan.input_of(m.root_node());
      seen != nullptr && has_fixed_scales(x))
    return convolution_of_codes(m, x, weights, seen->mean);
  if (const auto rows = as_rows(m)) return product_of_rows(m, rows->first, rows->second);
  return convolution(m, with_depth_of(x, weights), weights);
}

Rule int8_product(const PrecisionPlan& plan) {
  const Pattern x = any();
  const Pattern w = any();
  return weighted_product("int8", plan, x, w)
      .require("its sums could overflow 32 bits",
               [=](const Match& m) {
                 return known_at_most(depth_of(m[w]) + rotation_block, most_depth_in_bytes);
               })
      .replace([=](const Match& m) { return cast(in_bytes(m, plan), m.root().dtype()); });
}

/// Reads the panels that a product with the table would have. Equal weights are stored once.
Term rows_of_tied_table(const Match& m, const Term& table, const Term& indices) {
  const CpuTarget& cpu = cpu_of(m);
  const Codes all = codes_of_tied_table(move_axis(table, 0, 1));
  const Term panels = call("Pack", {all.codes},
                           {{"width", Size(cpu.panel_width(I32, table.size(0)))},
                            {"group", Size(cpu.depth_group(cpu.left_codes().value_or(I16), I8))}});
  const Term scales = unsqueeze(gather(flat(all.scales), indices), {-1});
  return slice(unrotated(cast(columns_of(panels, indices), F32)) * scales, -1, 0, table.size(1));
}

/// An embedding is only read, so this saves room and no time. Each block of a row has a scale.
Rule int8_table(const PrecisionPlan& plan) {
  const Pattern table = constant();
  const Pattern indices = any();
  return embedding("int8", plan, table, indices).replace([=](const Match& m) {
    if (is_shared(m[table]))
      return cast(rows_of_tied_table(m, m[table], m[indices]), m.root().dtype());
    const Size& width = m[table].size(1);
    const Size block = floor_mod(width, rotation_block) == 0 ? rotation_block : width;
    const Codes rows =
        Codes::of(reshape(m[table], {m[table].size(0), floor_div(width, block), block}), {2}, I8);
    const Term found =
        Quantisation{gather(rows.scales, m[indices])}.dequantise(gather(rows.codes, m[indices]));
    return cast(reshape(found, m.root().shape()), m.root().dtype());
  });
}

}  // namespace

void add_int8_rules(RuleSet& rules, const PrecisionPlan& plan) {
  rules.add(Phase::Tune, "int8_product", [=] { return int8_product(plan); });
  rules.add(Phase::Tune, "int8_table", [=] { return int8_table(plan); });
}

}  // namespace tenon
