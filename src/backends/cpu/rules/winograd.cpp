// Chooses between the direct method and Winograd's for each convolution of stride 1.
#include "backends/cpu/ops/winograd.h"

#include <algorithm>
#include <cmath>

#include "backends/cpu/rules/filter_terms.h"
#include "backends/cpu/rules/filters.h"
#include "backends/cpu/rules/rules.h"
#include "ir/stored.h"
#include "ops/window.h"
#include "rewrite/rules/operands.h"

namespace tenon {
namespace {

/// In floating-point operations of a matrix product, for one point of one channel of one tile.
/// Most of a transform's time goes to loads and stores.
constexpr double transform_cost = 12;
/// The same for finding a patch and judging its inputs, for each group of taps.
constexpr double patch_cost = 3000;
/// The loudness of a sound changes fast, so about this share of its patches is computed again.
constexpr double uneven_share_of_a_signal = 0.2;
/// Arithmetic that takes as long as reading one byte of weights from memory.
constexpr double flops_per_streamed_byte = 8;
/// An image or a signal of a symbolic size is taken to have this many pixels.
constexpr double unknown_pixels = 28 * 28;

struct Method {
  int64_t outputs;  // along the side of a tile; 1 is the direct method
  DType transformed = DType::F32;

  bool operator==(const Method&) const = default;
};

/// Only the smaller tile is accurate enough for its transforms to be rounded.
constexpr Method rounded_method{2, DType::BF16};

std::optional<Patch> patch_for(const Match& m, const Method& method) {
  return Patch::of(Window::of(m.root_node()), method.outputs);
}

double side_along(const Match& m, const PatchAxis& axis) {
  return axis.length.is_constant()
             ? axis.length.typical()
             : std::round(std::pow(unknown_pixels, 1.0 / static_cast<double>(m.root().rank() - 2)));
}

/// All of a fixed batch, or else one.
double images(const Match& m) {
  return m.root().size(0).is_constant() ? m.root().size(0).typical() : 1;
}

double count_patches(const Match& m, const Patch& patch) {
  double count = images(m);
  for (PatchAxis axis : patch.axes) {
    axis.length = static_cast<int64_t>(side_along(m, axis));
    count *= axis.patches().typical();
  }
  return count;
}

/// Pixels times taps, for the direct method. It skips most of what a dilation puts in the padding.
double count_terms(const Match& m, const Patch& patch) {
  double count = images(m);
  for (const PatchAxis& axis : patch.axes) {
    const double side = side_along(m, axis);
    const double reach =
        axis.dilation > 1 && axis.padding.is_constant() ? axis.padding.typical() : 0;
    count *= side * axis.taps - std::min(reach, side) * (axis.taps + 1) / 2;
  }
  return count;
}

/// A few patches make only one block, so the panels are all that threads can share. Narrow ones
/// also spread the wait for the weights more evenly over the arithmetic.
int64_t panel_width_for(const Match& m, const Patch& patch) {
  constexpr double few_patches = 64;
  const CpuTarget& cpu = cpu_of(m);
  const int64_t usual = cpu.panel_width(DType::F32, m.root().size(-1));
  const bool is_small = constants_in(m.root().shape()) && count_patches(m, patch) <= few_patches;
  return is_small ? std::min<int64_t>(usual, int64_t{2} * cpu.lanes()) : usual;
}

/// Winograd's weights are larger, so on a small image it waits for memory.
double cost(const Match& m, const Method& method) {
  const bool is_direct = method.outputs == 1;
  const std::optional<Patch> patch = patch_for(m, is_direct ? Method{4} : method);
  if (!patch) return INFINITY;
  const double channels = m.operands()[0].size(-1).typical();
  const double filters = m.root().size(-1).typical();
  const auto type_of_operand = [&](int i) {
    return is_direct ? before_widening(m.operands()[i]).dtype() : method.transformed;
  };
  const auto time_of_products = [&](double terms, double matrices) {
    const int64_t depth = cpu_of(m).depth_group(type_of_operand(0), type_of_operand(1));
    return std::max(2 * terms, sizeof(float) * matrices * flops_per_streamed_byte) * channels *
           filters / static_cast<double>(depth);
  };
  if (is_direct) return time_of_products(count_terms(m, *patch), patch->taps());

  // A vector is transformed whole, however few channels it holds.
  const auto padded = [](double count) { return std::ceil(count / 16) * 16; };
  const double patches = count_patches(m, *patch);
  const double points = patch->points();
  const double groups = patch->groups();
  const double transforms = transform_cost * points * (groups * padded(channels) + padded(filters));
  const double again = m.root().rank() == 3 ? uneven_share_of_a_signal * cost(m, {1}) : 0;
  return again + time_of_products(patches * points * groups, points * groups) +
         patches * (transforms + groups * patch_cost);
}

Method fastest(const Match& m, const std::vector<Method>& methods) {
  return *std::ranges::min_element(methods, {},
                                   [&](const Method& method) { return cost(m, method); });
}

Rule suitable_conv() {
  const Pattern x = any();
  const Pattern w = constant();
  return Rule(op("Conv", {x, w})).when([=](const Match& m) {
    return m.root().dtype() == DType::F32 && m.root_node().attributes.size("groups") == 1 &&
           patch_for(m, {4}) && m[x].size(-1) == m[w].size(-2) &&
           // Others are widened at run time, which their transform could not be folded through.
           narrowest_source_bytes(m[w]) >= 4;
  });
}

bool has_replaceable_filters(const Match& m) {
  return !replaceables_behind(m.operands()[1]).empty();
}

/// The filters to transform, and the importance of each channel. Replaceable ones are judged as
/// they are prepared: an odd one becomes NaN there, which makes the kernel compute its panel
/// directly.
std::pair<Term, Term> judged_filters(const Match& m, const Patch& patch) {
  const Term w = m.operands()[1];
  const Term filters = reshape(w, {patch.taps(), w.size(-2), w.size(-1)});
  if (!has_replaceable_filters(m))
    return {filters, w.term(w.builder().constant(Filters::of(w).value().channel_importance()))};
  const auto [are_odd, importance] = FilterTerms::of(filters);
  return {where(are_odd, w.scalar(NAN), filters), importance};
}

Term winograd_conv(const Match& m, const Method& method) {
  const Term w = m.operands()[1];
  const Size& channels = w.size(-2);
  const Size& filters = w.size(-1);
  const Patch patch = patch_for(m, method).value();
  const Term matrix = w.term(w.builder().constant(patch.filter_matrix()));
  const auto [judged, importance] = judged_filters(m, patch);
  const Term filter = cast(call("TransformWeights", {judged, matrix}), method.transformed);
  const Size width = panel_width_for(m, patch);
  const Term transformed = call(
      "Pack", {reshape(filter, {filter.size(0) * channels, filters})},
      {{"width", width}, {"group", Size(cpu_of(m).depth_group(filter.dtype(), filter.dtype()))}});
  const Term plain = call("Pack", {reshape(before_widening(w), {channels * patch.taps(), filters})},
                          {{"width", width}});
  Attributes attributes = Window::of(m.root_node()).attributes();
  attributes.set("columns", filters);
  attributes.set("tile", Size(method.outputs));
  return call("WinogradConv", {before_widening(m.operands()[0]), transformed, plain, importance},
              attributes);
}

/// The kernel compares whole windows, which says little about a filter that skips much of its own.
bool has_ordinary_filters(const Match& m) {
  if (has_replaceable_filters(m)) return true;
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
               m.root_node().attributes.sizes("kernel") == Shape{3, 3} &&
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
