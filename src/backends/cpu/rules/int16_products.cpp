// Products in 16-bit integers, which `precision="auto"` may choose. They are as fast as bf16 and
// far closer, and plain AVX2 has them.
#include "backends/cpu/ops/row_quantisation.h"
#include "backends/cpu/rules/weighted_layers.h"
#include "rewrite/rules/operands.h"

namespace tenon {
namespace {

using enum DType;

/// With more terms, the codes would have hardly more bits than bytes do.
constexpr int64_t most_depth = 1 << 15;

/// One scale serves the `shared` axes, and keeps `reads` of the vectors along `summed` as short as
/// a sum of `depth` terms needs.
Codes within_length(const Term& given, const Ints& summed, const Ints& shared, const Size& depth,
                    double reads) {
  const Term x = cast(given, F32);
  const Term largest = max(reduce("ReduceMax", magnitude(x), shared), x.scalar(0x1p-100));
  const Term shares = x * (1 / largest);
  const Term length =
      call("Sqrt", reduce("ReduceMax", total(shares * shares, summed), shared) * reads);
  const Term scales =
      largest * max(length / longest_in_16_bits(depth.constant()), x.scalar(1.0 / INT16_MAX));
  return {Quantisation{x.scalar(1)}.quantise(x * (1 / scales), I16), scales};
}

Codes columns_of(const Term& weights) {
  const Ints depth = iota(0, weights.rank() - 1);
  return within_length(weights, depth, depth, depth_of(weights), 1);
}

Term product_of_rows(const Term& x, const Term& weights) {
  const Node& rows = x.builder().node("QuantiseRows", {before_widening(x)}, {{"to", I16}});
  const Term codes = x.term(rows.output(0));
  const Codes right = columns_of(weights);
  const Term padded = pad_axis(right.codes, 0, 0, codes.size(-1) - weights.size(0));
  return right.scaled(matmul(cast(codes, I32), cast(padded, I32))) * x.term(rows.output(1));
}

/// A window sums over several pixels, so they must share their scale.
Term convolution(const Node& conv, const Term& x, const Term& filters) {
  const double taps = product(part(filters.shape(), 0, -2)).typical();
  const Codes left = within_length(x, {-1}, iota(1, x.rank()), depth_of(filters), taps);
  const Codes right = columns_of(filters);
  const Term sums = call("Conv", {cast(left.codes, I32), cast(right.codes, I32)}, conv.attributes);
  return right.scaled(sums) * left.scales;
}

Rule int16_product(const PrecisionPlan& plan) {
  const Pattern x = any();
  const Pattern w = any();
  return weighted_product("int16", plan, x, w)
      .require("this CPU has no dot product of 16-bit integers",
               [](const Match& m) { return cpu_of(m).depth_group(I16, I16) > 1; })
      .require("its sums could overflow 32 bits",
               [=](const Match& m) { return known_at_most(depth_of(m[w]), most_depth); })
      .replace([=](const Match& m) {
        const auto rows = as_rows(m);
        return cast(rows ? product_of_rows(rows->first, rows->second)
                         : convolution(m.root_node(), with_depth_of(m[x], m[w]), m[w]),
                    m.root().dtype());
      });
}

}  // namespace

void add_int16_rules(RuleSet& rules, const PrecisionPlan& plan) {
  rules.add(Phase::Tune, "int16_product", [=] { return int16_product(plan); });
}

}  // namespace tenon
