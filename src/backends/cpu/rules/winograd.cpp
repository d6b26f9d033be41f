// Chooses between the direct method and Winograd's for each 3 x 3 convolution of stride 1.
#include "backends/cpu/ops/winograd.h"

#include <algorithm>
#include <cmath>

#include "backends/cpu/rules/filters.h"
#include "backends/cpu/rules/rules.h"
#include "ops/window.h"
#include "rewrite/rules/operands.h"

namespace tenon {
namespace {

/// In floating-point operations of a matrix product, for one point of one channel of one tile.
/// Most of a transform's time goes to loads and stores.
constexpr double transform_cost = 12;
/// Arithmetic that takes as long as reading one byte of weights from memory.
constexpr double flops_per_streamed_byte = 8;
/// A symbolic image size is taken to be this large.
constexpr double unknown_side = 28;

struct Method {
  int64_t outputs;  // along the side of a tile; 1 is the direct method
  DType transformed = DType::F32;

  bool operator==(const Method&) const = default;
};

/// Only the smaller tile is accurate enough for its transforms to be rounded.
constexpr Method rounded_method{2, DType::BF16};

/// The time for one image. Winograd's weights are larger, so on a small image it waits for memory.
double cost(const Match& m, const Method& method) {
  const int64_t outputs = method.outputs;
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
  const auto type_of_operand = [&](int i) {
    return outputs == 1 ? before_widening(m.operands()[i]).dtype() : method.transformed;
  };
  const int64_t group = cpu_of(m).depth_group(type_of_operand(0), type_of_operand(1));
  const double products =
      std::max(2 * tiles * weights, sizeof(float) * weights * flops_per_streamed_byte) /
      static_cast<double>(group);
  // A vector is transformed whole, however few channels it holds.
  const auto padded = [](double count) { return std::ceil(count / 16) * 16; };
  return products + (outputs == 1
                         ? 0
                         : transform_cost * tiles * points * (padded(channels) + padded(filters)));
}

Method fastest(const Match& m, const std::vector<Method>& methods) {
  return *std::ranges::min_element(methods, {},
                                   [&](const Method& method) { return cost(m, method); });
}

Rule suitable_conv() {
  const Pattern x = any();
  const Pattern w = constant();
  return Rule(op("Conv", {x, w})).when([=](const Match& m) {
    const Window window = Window::of(m.root_node());
    return m.root().dtype() == DType::F32 && m.root_node().attributes.size("groups") == 1 &&
           window.kernel == Shape{3, 3} && window.strides == Shape{1, 1} &&
           window.dilations == Shape{1, 1} && m[x].size(-1) == m[w].size(-2) &&
           // Others are widened at run time, which their transform could not be folded through.
           narrowest_source_bytes(m[w]) >= 4;
  });
}

Term winograd_conv(const Match& m, const Method& method) {
  const Term w = m.operands()[1];
  const Size& channels = w.size(-2);
  const Size& filters = w.size(-1);
  const Term matrix = w.term(w.builder().constant(winograd_filter_matrix(method.outputs)));
  const Term filter = cast(call("TransformWeights", {reshape(w, {9, channels, filters}), matrix}),
                           method.transformed);
  const Size width = cpu_of(m).panel_width(DType::F32, filters);
  const Term transformed = call(
      "Pack", {reshape(filter, {filter.size(0) * channels, filters})},
      {{"width", width}, {"group", Size(cpu_of(m).depth_group(filter.dtype(), filter.dtype()))}});
  const Term plain =
      call("Pack", {reshape(before_widening(w), {9 * channels, filters})}, {{"width", width}});
  const Term importance = w.term(w.builder().constant(Filters::of(w).value().channel_importance()));
  Attributes attributes = Window::of(m.root_node()).attributes();
  attributes.set("columns", filters);
  attributes.set("tile", Size(method.outputs));
  return call("WinogradConv", {before_widening(m.operands()[0]), transformed, plain, importance},
              attributes);
}

/// The kernel compares whole windows, which says little about a filter that skips much of its own.
bool has_ordinary_filters(const Match& m) {
  const std::optional<Filters> filters = Filters::of(m.operands()[1]);
  return filters && !filters->has_one_that_counts() && !filters->has_one_with_a_weak_tap() &&
         !filters->has_one_with_a_dominant_weight();
}

constexpr const char* odd_filters =
    "a filter holds whole numbers or an infinity, or is very uneven";

Rule winograd() {
  const auto choice = [](const Match& m) { return fastest(m, {{1}, {2}, {4}}); };
  return suitable_conv()
      .require("the direct method is faster",
               [=](const Match& m) { return choice(m).outputs != 1; })
      .require(odd_filters, has_ordinary_filters)
      .replace([=](const Match& m) { return winograd_conv(m, choice(m)); });
}

Rule rounded_winograd() {
  return suitable_conv()
      .when([](const Match& m) {
        const Term x = before_widening(m.operands()[0]);
        return x.dtype() == DType::BF16 && floor_mod(x.size(-1), 2) == 0 &&
               fastest(m, {{1}, {2}, {4}, rounded_method}) == rounded_method;
      })
      .require(odd_filters, has_ordinary_filters)
      .replace([](const Match& m) { return winograd_conv(m, rounded_method); });
}

}  // namespace

void add_winograd_rules(RuleSet& rules) { rules.add(Phase::Tune, "winograd", winograd); }

void add_rounded_winograd_rules(RuleSet& rules) {
  rules.add(Phase::Tune, "winograd", rounded_winograd);
}

}  // namespace tenon
