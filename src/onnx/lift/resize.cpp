// Resize and Upsample, one axis at a time. Each is Gathers by a list and elementwise operators,
// which transposes pass through, so that a network stays channels last across it.
#include <algorithm>
#include <cmath>

#include "onnx/lift/interpolation.h"
#include "onnx/lifters.h"
#include "support/error.h"
#include "support/tensor_data.h"

namespace tenon::onnx {
namespace {

/// What happens to one axis. The scale is a fraction of f64 scalars, which keeps a coordinate
/// exact where it should be whole.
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

/// `floor(size * scale)` as a formula, which is exact since a float is a binary fraction.
std::optional<Size> scaled_size(const Size& size, double scale) {
  if (scale <= 0 || std::isnan(scale)) fail("a scale is {}; it must be positive", scale);
  for (int64_t denominator = 1; denominator < INT64_MAX / 2 && scale < max_dimension;
       denominator *= 2, scale *= 2) {
    if (scale == std::floor(scale)) {
      return floor_div(size * static_cast<int64_t>(scale), denominator);
    }
  }
  return std::nullopt;
}

std::vector<Stretch> by_scales(Call& node, const Term& given, const Ints& axes) {
  const Term scales = with_shape(node, "scales", given, {std::ssize(axes)});
  const std::optional<Tensor> known = node.known(scales);
  const Term one = node.scalar(DType::F64, 1);
  std::vector<Stretch> stretches;
  for (int64_t i = 0; i < std::ssize(axes); ++i) {
    const Size from = node.input().size(axes[i]);
    const Term scale = known ? one.scalar(number_at(*known, i)) : cast(item(scales, i), DType::F64);
    std::optional<Size> to = known ? scaled_size(from, number_at(*known, i)) : std::nullopt;
    if (!to) {
      const Term length = where(less(one.scalar(0), scale), scale * real(node, from), -one);
      to = node.size(cast(length, DType::I64), {0, max_dimension});
    }
    stretches.push_back({axes[i], from, *to, scale, one});
    if (known) stretches.back().is_unit = number_at(*known, i) == 1;
  }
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
    const Term length = cast(scale * real(node, stretch.from) + 0.5, DType::I64);
    stretch = {stretch.axis, stretch.from, node.size(length, {0, max_dimension}), scale,
               scale.scalar(1)};
  }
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
  /// Where each output position lies in the input.
  Term source_coordinates(const Stretch& s, int64_t listed) const {
    const Term at = cast(positions(node_, s.to), DType::F64);
    const auto unscaled = [&](const Term& length) { return length * s.denominator / s.numerator; };
    const Term last = real(node_, s.from - 1);
    const Term gaps = real(node_, max(s.to - 1, 1));
    const Term is_single = real(node_, if_zero(s.to - 1, 1, 0));
    if (region_) {
      const Term bounds = item(*region_, listed, 1);
      const Term start = item(bounds, 0);
      return (at + is_single * 0.5) * (item(bounds, 1) - start) * last / gaps + start * last;
    }
    if (mapping_ == "align_corners") return at * last / gaps;
    if (mapping_ == "asymmetric") return unscaled(at);
    if (mapping_ == "tf_half_pixel_for_nn") {
      // Alone of these, its formula would move an axis that turns out to stay as it is.
      return where(equal(s.numerator, s.denominator), at, unscaled(at + 0.5));
    }
    const Term centred = unscaled(at + 0.5) - 0.5;
    if (mapping_ == "pytorch_half_pixel") return centred * (1 - is_single);
    if (mapping_ == "half_pixel") return centred;
    return centred + (real(node_, s.from) - unscaled(real(node_, s.to))) * 0.5;
  }

  Term nearest(const Stretch& stretch, const Term& source) const {
    const auto rounded = [&] {
      if (rounding_ == "floor") return call("Floor", source);
      if (rounding_ == "ceil") return call("Ceil", source);
      if (rounding_ == "round_prefer_floor") return call("Ceil", source - 0.5);
      if (rounding_ == "round_prefer_ceil") return call("Floor", source + 0.5);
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
