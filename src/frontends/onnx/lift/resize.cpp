// Resize and Upsample: the sizes that their scales give, and the spellings of each opset.
#include "ops/resize.h"

#include <algorithm>
#include <cmath>

#include "frontends/onnx/lifters.h"
#include "frontends/onnx/terms.h"
#include "ops/interpolation.h"
#include "support/error.h"
#include "support/tensor_data.h"

namespace tenon::onnx {
namespace {

int64_t whole_or_zero(double scale) {
  constexpr double largest = 1024;
  return scale == std::floor(scale) && scale <= largest ? static_cast<int64_t>(scale) : 0;
}

Term scaled_length(Call& node, const Size& from, const Term& scale) {
  const Term length = real(node.builder(), from);
  const Term rounds = is_short(max(length, length * scale));
  return rounded_if(rounds, length * rounded_if(rounds, scale));
}

/// The floor of `scaled_length` as a formula, if the scale stands for a simple fraction. It does if
/// it is so close that f32 rounds each product that should be whole to that whole number or above.
std::optional<Size> scaled_size(const Size& size, double scale) {
  if (scale <= 0 || std::isnan(scale)) fail("a scale is {}; it must be positive", scale);
  constexpr int64_t max_denominator = 1024;
  for (int64_t denominator = 1; denominator <= max_denominator; ++denominator) {
    const double product = scale * static_cast<double>(denominator);
    const double numerator = std::round(product);
    const double error = product / numerator - 1;
    if (numerator < max_dimension && -0x1p-25 <= error && error <= 0x1p-24) {
      return floor_div(size * static_cast<int64_t>(numerator), denominator);
    }
  }
  return std::nullopt;
}

/// Where the scales are too close to 1 to change any size, PyTorch and ONNX Runtime move nothing.
void ignore_idle_scales(Call& node, std::vector<Stretch>& stretches) {
  Size changes = 0;
  for (const Stretch& s : stretches) changes += if_zero(s.to - s.from, 0, 1);
  if (!changes.range().contains(0)) return;
  for (Stretch& s : stretches) {
    s.numerator = where(is_zero(real(node.builder(), changes)), s.denominator, s.numerator);
    if (changes == 0) s.whole_scale = 1;
  }
}

std::vector<Stretch> by_scales(Call& node, const Term& given, const Ints& axes) {
  const Term scales = with_shape(node, "scales", given, {std::ssize(axes)});
  const std::optional<Tensor> known = node.known(scales);
  const Term one = node.scalar(DType::F64, 1);
  std::vector<Stretch> stretches;
  bool may_be_idle = !known;
  for (int64_t i = 0; i < std::ssize(axes); ++i) {
    const Size from = node.input().size(axes[i]);
    const Term scale = known ? one.scalar(number_at(*known, i)) : cast(item(scales, i), DType::F64);
    std::optional<Size> to = known ? scaled_size(from, number_at(*known, i)) : std::nullopt;
    if (!to) {
      const Term length = where(less(one.scalar(0), scale), scaled_length(node, from, scale), -one);
      to = node.size(cast(length, DType::I64), {0, max_dimension});
    }
    stretches.push_back({axes[i], from, *to, scale, one});
    if (!known) continue;
    stretches.back().whole_scale = whole_or_zero(number_at(*known, i));
    // Any other scale changes the size of every axis that has pixels to move between.
    may_be_idle = may_be_idle || (1 < number_at(*known, i) && number_at(*known, i) < 1.5);
  }
  if (may_be_idle) ignore_idle_scales(node, stretches);
  return stretches;
}

std::vector<Stretch> by_sizes(Call& node, const Term& given, const Ints& axes, Text policy) {
  const Shape sizes =
      node.sizes(with_shape(node, "sizes", given, {std::ssize(axes)}), {0, max_dimension});
  std::vector<Stretch> stretches;
  Terms scales;
  for (std::size_t i = 0; i < axes.size(); ++i) {
    const Size from = node.input().size(axes[i]);
    stretches.push_back(
        {axes[i], from, sizes[i], real(node.builder(), sizes[i]), real(node.builder(), from)});
    const int64_t times = whole_or_zero(sizes[i].typical() / from.typical());
    if (sizes[i] == from) {
      stretches.back().whole_scale = 1;
    } else if (times > 1 && sizes[i] == from * times) {
      stretches.back().whole_scale = times;
    } else if ((sizes[i] - from).is_constant()) {
      stretches.back().whole_scale = 0;
    }
    scales.push_back(stretches.back().scale());
  }
  if (policy == "stretch" || axes.empty()) return stretches;

  const Term scale = fold(policy == "not_larger" ? "Min" : "Max", scales);
  for (Stretch& stretch : stretches) {
    const Term length = cast(scaled_length(node, stretch.from, scale) + 0.5, DType::I64);
    stretch = {stretch.axis, stretch.from, node.size(length, {0, max_dimension}), scale,
               scale.scalar(1)};
  }
  ignore_idle_scales(node, stretches);
  return stretches;
}

/// Upsample, and Resize before opset 11, have no attribute but the mode.
Attributes read_method(Call& node) {
  const auto choice = [&](Text name, std::initializer_list<Text> allowed) {
    return std::string(node.choice(name, allowed));
  };
  const std::string mode = choice("mode", {"nearest", "linear", "cubic", "bilinear"});
  if (node.opset() < 11 || node.node().op_type == "Upsample")
    return {{"mode", mode}, {"antialias", Size(0)}, {"mapping", std::string("asymmetric")}};
  return {{"mode", mode},
          {"slope", node.number("cubic_coeff_a", Filter().slope)},
          {"mapping",
           choice("coordinate_transformation_mode",
                  {"half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "align_corners",
                   "asymmetric", "tf_half_pixel_for_nn", "tf_crop_and_resize"})},
          {"rounding",
           choice("nearest_mode", {"round_prefer_floor", "round_prefer_ceil", "floor", "ceil"})},
          {"antialias", Size(node.flag("antialias") ? 1 : 0)},
          {"exclude_outside", Size(node.flag("exclude_outside") ? 1 : 0)},
          {"outside_value", node.number("extrapolation_value", 0)}};
}

/// Antialiasing widens the filter by as much as the axis shrinks, which only a run may know.
Size reach_of(Call& node, const Stretch& stretch, const Attributes& method) {
  if (method.text("mode") == "nearest") return 0;
  const Size reach = Filter{method.text("mode") == "cubic"}.reach();
  if (method.integer("antialias") == 0) return reach;
  const Term narrowing = min(stretch.scale(), stretch.numerator.scalar(1));
  const Term wide = call("Ceil", narrowing.scalar(reach) / narrowing);
  return node.size(cast(masked(less(narrowing.scalar(0), narrowing), wide), DType::I64),
                   {0, max_dimension});
}

Term stretched(Call& node, std::vector<Stretch> stretches, std::optional<Term> region = {}) {
  Attributes method = read_method(node);
  for (Stretch& stretch : stretches) stretch.reach = reach_of(node, stretch, method);
  if (method.text("mapping") != "tf_crop_and_resize")
    return resize(node.input(), stretches, {}, std::move(method));
  if (!region) fail("tf_crop_and_resize needs the input roi");
  const Size count = std::ssize(stretches);
  region =
      reshape(cast(with_shape(node, "roi", flat(*region), {2 * count}), DType::F64), {2, count});
  return resize(node.input(), stretches, region, std::move(method));
}

Term upsample(Call& node) {
  const Term scales =
      node.has("scales") ? list_of(node, DType::F32, node.numbers("scales")) : node.input(1);
  return stretched(node, by_scales(node, scales, iota(0, node.input().rank())));
}

Term lift_resize(Call& node) {
  if (node.opset() < 11) return upsample(node);
  const int64_t rank = node.input().rank();
  Ints axes = node.integers("axes", iota(0, rank));
  normal_axes(axes, rank);
  for (int64_t& axis : axes) axis = normal_axis(axis, rank);
  const Text policy =
      node.choice("keep_aspect_ratio_policy", {"stretch", "not_larger", "not_smaller"});
  const std::optional<Term> region = non_empty_input(node, 1);
  const std::optional<Term> scales = non_empty_input(node, 2);
  const std::optional<Term> sizes = non_empty_input(node, 3);
  if (scales && !sizes) return stretched(node, by_scales(node, *scales, axes), region);
  if (sizes && !scales) return stretched(node, by_sizes(node, *sizes, axes, policy), region);
  fail("needs either scales or sizes");
}

}  // namespace

void add_resize_lifters(Lifters& lifters) {
  lifters.add("Upsample", upsample);
  lifters.add("Resize", lift_resize);
}

}  // namespace tenon::onnx
