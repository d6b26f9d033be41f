// Chooses between the direct method and Winograd's for each 3 x 3 convolution of stride 1.
#include "ops/winograd.h"

#include <algorithm>
#include <cmath>

#include "ops/window.h"
#include "rewrite/builtin.h"

namespace tenon {
namespace {

/// In floating-point operations of a matrix product, for one point of one channel of one tile.
/// Most of a transform's time goes to loads and stores.
constexpr double transform_cost = 12;
/// A symbolic image size is taken to be this large.
constexpr double unknown_side = 28;

/// The time for one image with tiles of `outputs` x `outputs`, where 1 is the direct method.
/// Winograd's weights are larger, so on a small image it waits for memory.
double cost(const Match& m, int64_t outputs) {
  const Shape& shape = m.root().shape();
  const double channels = m.operands()[0].size(-1).typical();
  const double filters = shape.back().typical();
  double tiles = 1;
  for (const Size& side : spatial(shape)) {
    tiles *= std::ceil((side.is_constant() ? side.typical() : unknown_side) /
                       static_cast<double>(outputs));
  }
  if (shape[0].is_constant()) tiles *= shape[0].typical();
  const auto points = static_cast<double>((outputs + 2) * (outputs + 2));
  const double weights = points * channels * filters;
  // Only the direct method can use a dot product of narrow operands.
  const auto narrow_type = [&](int i) { return before_widening(m.operands()[i]).dtype(); };
  const int64_t group = outputs == 1 ? m.target().depth_group(narrow_type(0), narrow_type(1)) : 1;
  const double products = std::max(2 * tiles * weights,
                                   sizeof(float) * weights * m.target().flops_per_streamed_byte()) /
                          static_cast<double>(group);
  // A vector is transformed whole, however few channels it holds.
  const auto padded = [](double count) { return std::ceil(count / 16) * 16; };
  return products + (outputs == 1
                         ? 0
                         : transform_cost * tiles * points * (padded(channels) + padded(filters)));
}

int64_t best_tile(const Match& m) {
  const Ints choices{1, 2, 4};
  return *std::ranges::min_element(choices, {}, [&](int64_t outputs) { return cost(m, outputs); });
}

/// Whether the weights are widened at run time, which their transform could not be folded through.
bool is_kept_narrow(const Value* weights) {
  const Node& producer = *weights->producer();
  if (producer.inputs().empty()) return bytes_of(weights->dtype()) < 4;
  return std::ranges::any_of(producer.inputs(), is_kept_narrow);
}

Rule winograd() {
  const Pattern x = any();
  const Pattern w = constant();
  return Rule(op("Conv", {x, w}))
      .when([=](const Match& m) {
        const Window window = Window::of(m.root_node());
        return m.root().dtype() == DType::F32 && m.root_node().attributes.size("groups") == 1 &&
               window.kernel == Shape{3, 3} && window.strides == Shape{1, 1} &&
               window.dilations == Shape{1, 1} && m[x].size(-1) == m[w].size(-2) &&
               !is_kept_narrow(m[w]);
      })
      .require("the direct method is faster", [](const Match& m) { return best_tile(m) != 1; })
      .replace([=](const Match& m) {
        const int64_t outputs = best_tile(m);
        const Size channels = m[w].size(-2);
        const Size filters = m[w].size(-1);
        const Term matrix = m[w].term(m[w].builder().constant(winograd_filter_matrix(outputs)));
        const Term filter = call("WinogradFilter", {reshape(m[w], {9, channels, filters}), matrix});
        const Term packed = call("Pack", {reshape(filter, {filter.size(0) * channels, filters})},
                                 {{"width", Size(m.target().panel_width(DType::F32, filters))}});
        Attributes attributes = Window::of(m.root_node()).attributes();
        attributes.set("columns", filters);
        attributes.set("tile", Size(outputs));
        return call("WinogradConv", {before_widening(m[x]), packed}, attributes);
      });
}

}  // namespace

void add_winograd_rules(RuleSet& rules) {
  rules.add(Phase::Tune, "winograd", winograd).only_for("cpu");
}

}  // namespace tenon
