// Resize and Upsample, one axis at a time. Each is Gathers by a list and elementwise operators,
// which transposes pass through, so that a network stays channels last across it.
//
// The standard gives sizes and coordinates in real numbers, but a scale arrives rounded to f32, and
// in exact arithmetic 100 at 0.7 would give 69. PyTorch and ONNX Runtime, on which models are
// trained and validated, give 70. So the formulas here round to f32 wherever ONNX Runtime's do.
#include <algorithm>
#include <cmath>

#include "frontends/onnx/lift/interpolation.h"
#include "frontends/onnx/lifters.h"
#include "support/error.h"
#include "support/tensor_data.h"

namespace tenon::onnx {
namespace {

/// A coordinate this close to the middle of two pixels is a tie, as in ONNX Runtime.
constexpr double tie_width = 1e-6F;

/// What happens to one axis. The scale is a fraction of f64 scalars, which keeps a coordinate of a
/// long axis exact where it should be whole.
struct Stretch {
  int64_t axis;
  Size from;
  Size to;
  Term numerator;
  Term denominator;
  /// Whether the scale is 1, if that is known.
  std::optional<bool> is_unit;

  Term scale() const { return numerator / denominator; }
};

Term real(Call& node, const Size& size) { return node.scalar(DType::F64, 0).scalar(size); }

/// Whether f32 holds the centre of every pixel of an axis. A longer one is worked in f64.
Term is_short(const Term& length) { return less(length, length.scalar(0x1p23)); }

/// The f64 `x`, rounded to f32 if `condition` holds. After one operation on f32 operands, that is
/// the very result of f32 arithmetic.
Term rounded_if(const Term& condition, const Term& x) {
  return where(condition, cast(cast(x, DType::F32), DType::F64), x);
}

Term scaled_length(Call& node, const Size& from, const Term& scale) {
  const Term length = real(node, from);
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
    s.numerator = where(is_zero(real(node, changes)), s.denominator, s.numerator);
    if (changes == 0) s.is_unit = true;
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
    stretches.back().is_unit = number_at(*known, i) == 1;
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
    stretches.push_back({axes[i], from, sizes[i], real(node, sizes[i]), real(node, from)});
    if ((sizes[i] - from).is_constant()) stretches.back().is_unit = sizes[i] == from;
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

/// A pass over an outer axis reads whole rows, so those take the tensor where it is largest: first
/// if the axis shrinks, and else last. An axis of any size that gets a fixed one tends to shrink.
Ints order_of_passes(const std::vector<Stretch>& stretches) {
  Ints order = iota(0, std::ssize(stretches));
  std::ranges::sort(order, {}, [&](int64_t i) {
    const Stretch& s = stretches[i];
    const bool shrinks =
        s.to.typical() < s.from.typical() || (s.to.is_constant() && !s.from.is_constant());
    return shrinks ? std::pair(0, s.axis) : std::pair(1, -s.axis);
  });
  return order;
}

class Resizer {
 public:
  /// Upsample, and Resize before opset 11, have no attribute but the mode.
  Resizer(Call& node, std::vector<Stretch> stretches)
      : node_(node),
        stretches_(std::move(stretches)),
        mode_(node.choice("mode", {"nearest", "linear", "cubic", "bilinear"})),
        filter_{mode_ == "cubic"} {
    if (node.opset() < 11 || node.node().op_type == "Upsample") return;
    filter_.slope = node.number("cubic_coeff_a", filter_.slope);
    mapping_ =
        node.choice("coordinate_transformation_mode",
                    {"half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "align_corners",
                     "asymmetric", "tf_half_pixel_for_nn", "tf_crop_and_resize"});
    rounding_ =
        node.choice("nearest_mode", {"round_prefer_floor", "round_prefer_ceil", "floor", "ceil"});
    antialias_ = node.flag("antialias");
    exclude_outside_ = node.flag("exclude_outside");
    outside_value_ = node.number("extrapolation_value", 0);
    const std::optional<Term> region = non_empty_input(node, 1);
    if (mapping_ != "tf_crop_and_resize") return;
    if (!region) fail("tf_crop_and_resize needs the input roi");
    const Size count = std::ssize(stretches_);
    region_ =
        reshape(cast(with_shape(node, "roi", flat(*region), {2 * count}), DType::F64), {2, count});
  }

  Term run() const {
    const DType dtype = node_.input().dtype();
    Term x = mode_ == "nearest" ? node_.input() : as_float(node_.input());
    Terms insides;
    for (const int64_t i : order_of_passes(stretches_)) {
      const Stretch& stretch = stretches_[i];
      if (stretch.is_unit == true && !region_) continue;
      const Term source = source_coordinates(stretch, i);
      x = mode_ == "nearest" ? gather(x, nearest(stretch, source), stretch.axis)
                             : interpolate(x, stretch, source);
      if (!region_) continue;
      const Term last = real(node_, stretch.from - 1);
      insides.push_back(
          along(equal(clamp(source, last.scalar(0), last), source), stretch.axis, x.rank()));
    }
    if (!insides.empty()) x = where(fold("And", insides), x, x.scalar(outside_value_));
    return cast(x.dtype() == dtype || is_float(dtype) ? x : call("Round", x), dtype);
  }

 private:
  /// Whether coordinates are rounded to f32. As in PyTorch, f64 data is interpolated in f64.
  Term is_coarse(const Stretch& s) const {
    const bool is_f64 = node_.input().dtype() == DType::F64 && mode_ != "nearest";
    return is_f64 ? node_.scalar(DType::Bool, 0) : is_short(real(node_, max(s.from, s.to)));
  }

  /// Where each output position lies in the input.
  Term source_coordinates(const Stretch& s, int64_t listed) const {
    const Term coarse = is_coarse(s);
    const auto rounded = [&](const Term& x) { return rounded_if(coarse, x); };
    const Term scale = rounded(s.scale());
    const auto unscaled = [&](const Term& length) {
      return length * where(coarse, scale.scalar(1), s.denominator) /
             where(coarse, scale, s.numerator);
    };
    const Term at = cast(positions(node_, s.to), DType::F64);
    const Term last = real(node_, s.from - 1);
    const auto spread = [&](const Term& steps) {
      return rounded(rounded(steps * last) / real(node_, max(s.to - 1, 1)));
    };
    const Term is_single = is_zero(real(node_, s.to - 1));
    if (region_) {
      const Term bounds = item(*region_, listed, 1);
      const Term start = item(bounds, 0);
      const Term end = item(bounds, 1);
      return rounded(where(is_single, rounded(start + end) * 0.5 * last,
                           rounded(start * last) + spread(rounded(at * rounded(end - start)))));
    }
    if (mapping_ == "align_corners") return spread(at);
    if (mapping_ == "asymmetric") return rounded(unscaled(at));
    if (mapping_ == "half_pixel_symmetric") {
      const Term from = real(node_, s.from);
      const Term filled = rounded(real(node_, s.to) / rounded(from * scale));
      return rounded(rounded(from * 0.5 * (1 - filled)) + unscaled(at + 0.5) - 0.5);
    }
    const Term centre = rounded(unscaled(at + 0.5));
    if (mapping_ == "half_pixel") return centre - 0.5;
    if (mapping_ == "pytorch_half_pixel") return where(is_single, at, centre - 0.5);
    // Alone of these, tf_half_pixel_for_nn would move an axis that turns out to stay as it is.
    return where(equal(s.numerator, s.denominator), at, centre);
  }

  Term nearest(const Stretch& stretch, const Term& source) const {
    const auto rounded = [&] {
      if (rounding_ == "floor") return call("Floor", source);
      if (rounding_ == "ceil") return call("Ceil", source);
      if (rounding_ == "round_prefer_floor") return call("Ceil", source - (0.5 + tie_width));
      if (rounding_ == "round_prefer_ceil") return call("Floor", source + (0.5 + tie_width));
      return where(less(stretch.numerator, stretch.denominator), call("Ceil", source),
                   call("Floor", source));
    };
    return nearest_index(rounded(), stretch.from);
  }

  Term interpolate(const Term& x, const Stretch& stretch, const Term& source) const {
    // Antialiasing widens the filter by as much as the axis shrinks.
    const Term narrowing = antialias_ ? min(stretch.scale(), source.scalar(1)) : source.scalar(1);
    Size reach = filter_.reach();
    if (antialias_) {
      const Term wide = call("Ceil", source.scalar(reach) / narrowing);
      reach = node_.size(cast(masked(less(narrowing.scalar(0), narrowing), wide), DType::I64),
                         {0, max_dimension});
    }
    const Term centre = unsqueeze(source, {1});
    const Term taps = call("Floor", centre) + cast(positions(node_, 2 * reach), DType::F64) -
                      real(node_, reach - 1);
    Term weights = filter_.weight(antialias_ ? (taps - centre) * narrowing : taps - centre);
    if (exclude_outside_) weights = masked(is_within(taps, stretch.from), weights);
    if (antialias_ || exclude_outside_) {
      const Term sum = total(weights, {1});
      weights = weights / where(is_zero(sum), sum.scalar(1), sum);
    }
    return weighted_sum(x, stretch, nearest_index(taps, stretch.from), cast(weights, x.dtype()));
  }

  /// `indices` and `weights` have a row for each output position.
  static Term weighted_sum(const Term& x, const Stretch& stretch, const Term& indices,
                           const Term& weights) {
    const auto weighted = [&](const Term& index, const Term& weight) {
      const Term factor =
          reshape(weight, concatenated(weight.shape(), Shape(x.rank() - stretch.axis - 1, 1)));
      const Term product = gather(x, index, stretch.axis) * factor;
      if (stretch.is_unit.has_value()) return product;
      // An axis that turns out to stay as it is must not spread infinities to its neighbours.
      return masked(!(equal(stretch.numerator, stretch.denominator) & is_zero(factor)), product);
    };
    constexpr int64_t max_unrolled = 4;
    const Size& taps = indices.size(1);
    if (!taps.is_constant() || !Range{1, max_unrolled}.contains(taps.constant())) {
      return squeeze(total(weighted(indices, weights), {stretch.axis + 1}), {stretch.axis + 1});
    }
    Terms terms;
    for (int64_t tap = 0; tap < taps.constant(); ++tap) {
      terms.push_back(weighted(item(indices, tap, 1), item(weights, tap, 1)));
    }
    return fold("Add", terms);
  }

  Call& node_;
  std::vector<Stretch> stretches_;
  Text mode_;
  Filter filter_;
  Text mapping_ = "asymmetric";
  Text rounding_;  // in old opsets, up where the axis shrinks and else down
  bool antialias_ = false;
  bool exclude_outside_ = false;
  double outside_value_ = 0;
  std::optional<Term> region_;  // the starts, and the ends
};

Term upsample(Call& node) {
  const Term scales =
      node.has("scales") ? list_of(node, DType::F32, node.numbers("scales")) : node.input(1);
  return Resizer(node, by_scales(node, scales, iota(0, node.input().rank()))).run();
}

Term resize(Call& node) {
  if (node.opset() < 11) return upsample(node);
  const int64_t rank = node.input().rank();
  Ints axes = node.integers("axes", iota(0, rank));
  normal_axes(axes, rank);
  for (int64_t& axis : axes) axis = normal_axis(axis, rank);
  const Text policy =
      node.choice("keep_aspect_ratio_policy", {"stretch", "not_larger", "not_smaller"});
  const std::optional<Term> scales = non_empty_input(node, 2);
  const std::optional<Term> sizes = non_empty_input(node, 3);
  if (scales && !sizes) return Resizer(node, by_scales(node, *scales, axes)).run();
  if (sizes && !scales) return Resizer(node, by_sizes(node, *sizes, axes, policy)).run();
  fail("needs either scales or sizes");
}

}  // namespace

void add_resize_lifters(Lifters& lifters) {
  lifters.add("Upsample", upsample);
  lifters.add("Resize", resize);
}

}  // namespace tenon::onnx
