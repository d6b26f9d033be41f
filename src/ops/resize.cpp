// Resize decomposes one axis at a time. Each is a Repeat, or Gathers by a list and elementwise
// operators, which transposes pass through, so that a network stays channels last across it. A
// photo that shrinks takes both of its axes in one pass.
#include "ops/resize.h"

#include <algorithm>

#include "ops/builtin.h"
#include "ops/interpolation.h"
#include "support/error.h"

namespace tenon {
namespace {

/// A coordinate this close to the middle of two pixels is a tie, as in ONNX Runtime.
constexpr double tie_width = 1e-6F;
/// In the attribute `whole_scales`.
constexpr int64_t unknown = -1;
constexpr int64_t most_colours = 4;

bool has_region(const Attributes& attributes) {
  return attributes.text("mapping") == "tf_crop_and_resize";
}

void infer_resize(Inference& in) {
  const Ints axes = in.attributes.integers("axes");
  const auto fits = [&](const char* name) {
    return in.attributes.sizes(name).size() == axes.size();
  };
  if (!fits("sizes") || !fits("whole_scales") || !fits("reaches") ||
      in.node.inputs().size() != 1 + 2 * axes.size() + (has_region(in.attributes) ? 1 : 0))
    fail("the operands and attributes do not fit {} axes", axes.size());
  Shape shape = in.shape();
  for (std::size_t i = 0; i < axes.size(); ++i)
    shape[normal_axis(axes[i], in.type().rank())] = in.attributes.sizes("sizes")[i];
  in.result(in.dtype(), shape);
}

std::vector<Stretch> stretches_of(Builder& builder, const Node& node) {
  const Attributes& given = node.attributes;
  const Terms operands = terms_of(builder, node.inputs());
  std::vector<Stretch> stretches;
  for (const int64_t axis : given.integers("axes")) {
    const std::size_t i = stretches.size();
    const int64_t whole = given.integers("whole_scales")[i];
    stretches.push_back({normal_axis(axis, operands[0].rank()), operands[0].size(axis),
                         given.sizes("sizes")[i], operands[2 * i + 1], operands[2 * i + 2],
                         whole == unknown ? std::nullopt : std::optional(whole),
                         given.sizes("reaches")[i]});
  }
  return stretches;
}

/// An axis of any size that gets a fixed one tends to.
bool shrinks(const Stretch& s) {
  return s.to.typical() < s.from.typical() || (s.to.is_constant() && !s.from.is_constant());
}

/// A pass over an outer axis reads whole rows, so those take the tensor where it is largest: first
/// if the axis shrinks, and else last.
Ints order_of_passes(const std::vector<Stretch>& stretches) {
  Ints order = iota(0, std::ssize(stretches));
  std::ranges::sort(order, {}, [&](int64_t i) {
    const Stretch& s = stretches[i];
    return shrinks(s) ? std::pair(0, s.axis) : std::pair(1, -s.axis);
  });
  return order;
}

void infer_repeat(Inference& in) {
  Shape shape = in.shape();
  const Ints times = in.attributes.integers("times");
  if (times.size() != shape.size() || std::ranges::any_of(times, [](int64_t n) { return n < 1; }))
    fail("times does not fit {}", in.type().str());
  for (std::size_t axis = 0; axis < shape.size(); ++axis) shape[axis] *= times[axis];
  in.result(in.dtype(), shape);
}

Expr repeat_element(const Element& e) {
  Index source = e.index;
  for (std::size_t axis = 0; axis < source.size(); ++axis)
    source[axis] = floor_div(source[axis], e.attributes().sizes("times")[axis]);
  return e.read(0, source);
}

void infer_blend(Inference& in) {
  const int64_t axis = in.type().rank() - 3;
  const auto has_pairs = [&](std::size_t i) {
    return in.type(i).rank() == 2 && in.shape(i)[1] == 2 && in.shape(i + 1) == in.shape(i);
  };
  if (axis < 0 || !has_pairs(1) || !has_pairs(3))
    fail("{} and {} are no pairs of lines of {}", in.type(1).str(), in.type(3).str(),
         in.type().str());
  Shape shape = in.shape();
  shape[axis] = in.shape(1)[0];
  shape[axis + 1] = in.shape(3)[0];
  in.result(in.dtype(2), shape);
}

// The tables are loaded, and not read, so that no pixel works them out again.
Expr blend_element(const Element& e) {
  std::vector<Expr> source = as_exprs(e.index);
  const auto blend = [&](std::size_t axis, std::size_t table, const auto& pixel) {
    const auto term = [&](const Size& tap) {
      const std::vector<Expr> entry = as_exprs({e.index[axis], tap});
      source[axis] = e.checked(e.load(table, entry), e.shape()[axis]);
      return pixel() * e.load(table + 1, entry);
    };
    const Expr first = term(0);
    return first + term(1);
  };
  const std::size_t down = source.size() - 3;
  return blend(down + 1, 3, [&] {
    return blend(down, 1, [&] { return cast(e.load(0, source), e.result().dtype); });
  });
}

/// The bytes that `x` is or was cast from, if any. Every float holds them exactly.
std::optional<Term> bytes_behind(const Term& x) {
  const Node* producer = x.value()->producer();
  const bool is_cast = producer != nullptr && producer->is("Cast") && is_float(x.dtype());
  const Term source = is_cast ? x.term(producer->input()) : x;
  return source.dtype() == DType::U8 ? std::optional(source) : std::nullopt;
}

/// What the filter reads along one axis. Both have a row for each output position.
struct Taps {
  Term indices;
  Term weights;
};

class Resizer {
 public:
  Resizer(Builder& builder, const Node& node)
      : x_(builder, node.input()),
        stretches_(stretches_of(builder, node)),
        mode_(node.attributes.text("mode")),
        filter_{mode_ == "cubic", node.attributes.number("slope")},
        mapping_(node.attributes.text("mapping")),
        rounding_(node.attributes.text("rounding")),
        antialias_(node.attributes.integer("antialias") != 0),
        exclude_outside_(node.attributes.integer("exclude_outside") != 0),
        outside_value_(node.attributes.number("outside_value")) {
    if (has_region(node.attributes)) region_ = x_.term(node.inputs().back());
  }

  Term run() const {
    const DType dtype = x_.dtype();
    Ints order = order_of_passes(stretches_);
    std::erase_if(order, [&](int64_t i) { return stretches_[i].whole_scale == 1 && !region_; });
    const std::optional<Term> bytes = bytes_behind(x_);
    const Term x =
        bytes && shrinks_a_photo(order) ? in_one_pass(*bytes, order) : axis_by_axis(order);
    return cast(x.dtype() == dtype || is_float(dtype) ? x : call("Round", x), dtype);
  }

 private:
  Term real(const Size& size) const { return tenon::real(x_.builder(), size); }

  /// Then the first of two passes would mostly make pixels that the second does not read.
  bool shrinks_a_photo(const Ints& order) const {
    if (mode_ != "linear" || region_ || order.size() != 2) return false;
    const auto fits = [&](int64_t pass) {
      const Stretch& s = stretches_[order[pass]];
      return s.axis == x_.rank() - 3 + pass && s.reach == 1 && shrinks(s);
    };
    return fits(0) && fits(1) && known_at_most(x_.size(-1), most_colours);
  }

  Term in_one_pass(const Term& bytes, const Ints& order) const {
    const DType dtype = as_float(x_).dtype();
    Terms operands{bytes};
    for (const int64_t i : order) {
      const Taps taps = taps_of(stretches_[i], source_coordinates(stretches_[i], i), dtype);
      operands.insert(operands.end(), {taps.indices, taps.weights});
    }
    return call("BlendPixels", operands);
  }

  Term axis_by_axis(const Ints& order) const {
    Term x = mode_ == "nearest" ? x_ : as_float(x_);
    Terms insides;
    for (const int64_t i : order) {
      const Stretch& stretch = stretches_[i];
      if (repeats_pixels(stretch)) {
        Shape times(x.rank(), 1);
        times[stretch.axis] = stretch.whole_scale.value_or(1);
        x = call("Repeat", {x}, {{"times", times}});
        continue;
      }
      const Term source = source_coordinates(stretch, i);
      x = mode_ == "nearest" ? gather(x, nearest(stretch, source), stretch.axis)
                             : weighted_sum(x, stretch, taps_of(stretch, source, x.dtype()));
      if (!region_) continue;
      const Term last = real(stretch.from - 1);
      insides.push_back(
          along(equal(clamp(source, last.scalar(0), last), source), stretch.axis, x.rank()));
    }
    return insides.empty() ? x : where(fold("And", insides), x, x.scalar(outside_value_));
  }

  bool repeats_pixels(const Stretch& s) const {
    const bool is_centred = mapping_ == "half_pixel" || mapping_ == "pytorch_half_pixel";
    const bool finds_own_pixel =
        is_centred ? rounding_.starts_with("round_prefer")
                   : mapping_ == "asymmetric" && (rounding_ == "floor" || rounding_ == "by_scale");
    const int64_t times = s.whole_scale.value_or(0);
    return mode_ == "nearest" && finds_own_pixel && times > 1 && s.to == s.from * times;
  }

  /// Whether coordinates are rounded to f32. As in PyTorch, f64 data is interpolated in f64.
  Term is_coarse(const Stretch& s) const {
    const bool is_f64 = x_.dtype() == DType::F64 && mode_ != "nearest";
    return is_f64 ? x_.term(x_.builder().scalar(DType::Bool, 0))
                  : is_short(real(max(s.from, s.to)));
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
    const Term at = cast(iota(x_.builder(), s.to), DType::F64);
    const Term last = real(s.from - 1);
    const auto spread = [&](const Term& steps) {
      return rounded(rounded(steps * last) / real(max(s.to - 1, 1)));
    };
    const Term is_single = is_zero(real(s.to - 1));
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
      const Term from = real(s.from);
      const Term filled = rounded(real(s.to) / rounded(from * scale));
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

  Taps taps_of(const Stretch& stretch, const Term& source, DType dtype) const {
    // Antialiasing widens the filter by as much as the axis shrinks.
    const Term narrowing = antialias_ ? min(stretch.scale(), source.scalar(1)) : source.scalar(1);
    const Size& reach = stretch.reach;
    const Term centre = unsqueeze(source, {1});
    const Term taps =
        call("Floor", centre) + cast(iota(x_.builder(), 2 * reach), DType::F64) - real(reach - 1);
    Term weights = filter_.weight(antialias_ ? (taps - centre) * narrowing : taps - centre);
    if (exclude_outside_) weights = masked(is_within(taps, stretch.from), weights);
    if (antialias_ || exclude_outside_) {
      const Term sum = total(weights, {1});
      weights = weights / where(is_zero(sum), sum.scalar(1), sum);
    }
    return {nearest_index(taps, stretch.from), cast(weights, dtype)};
  }

  static Term weighted_sum(const Term& x, const Stretch& stretch, const Taps& filter) {
    const auto& [indices, weights] = filter;
    const auto weighted = [&](const Term& index, const Term& weight) {
      const Term factor =
          reshape(weight, concatenated(weight.shape(), Shape(x.rank() - stretch.axis - 1, 1)));
      const Term product = gather(x, index, stretch.axis) * factor;
      if (stretch.whole_scale.has_value()) return product;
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

  Term x_;
  std::vector<Stretch> stretches_;
  std::string mode_;
  Filter filter_;
  std::string mapping_;
  std::string rounding_;
  bool antialias_;
  bool exclude_outside_;
  double outside_value_;
  std::optional<Term> region_;
};

}  // namespace

Term real(Builder& builder, const Size& size) {
  return Term(builder, builder.scalar(DType::F64, 0)).scalar(size);
}

Term is_short(const Term& length) { return less(length, length.scalar(0x1p23)); }

Term rounded_if(const Term& condition, const Term& x) {
  return where(condition, cast(cast(x, DType::F32), DType::F64), x);
}

Term resize(const Term& x, const std::vector<Stretch>& stretches, const std::optional<Term>& region,
            Attributes method) {
  Terms operands{x};
  std::map<std::string, Shape> lists{
      {"axes", {}}, {"sizes", {}}, {"whole_scales", {}}, {"reaches", {}}};
  for (const Stretch& s : stretches) {
    operands.insert(operands.end(), {s.numerator, s.denominator});
    lists["axes"].emplace_back(s.axis);
    lists["sizes"].push_back(s.to);
    lists["whole_scales"].emplace_back(s.whole_scale.value_or(unknown));
    lists["reaches"].push_back(s.reach);
  }
  if (region) operands.push_back(*region);
  for (const auto& [name, list] : lists) method.set(name, list);
  return call("Resize", operands, std::move(method));
}

void define_resize(Registry& ops) {
  using Kind = AttributeKind;
  // Each element, so many times in a row along each axis.
  ops.op("Repeat")
      .input("X", any_type)
      .attribute("times", Kind::Ints)
      .infer(infer_repeat)
      .axes(AxisRule().in_any_order({"times"}))
      .element(repeat_element);

  // Each result is a weighted sum of where two rows of [..., rows, columns, colours] cross two
  // columns.
  ops.op("BlendPixels")
      .input("X", {DType::U8})
      .input("rows", {DType::I64})
      .input("row_weights", floats)
      .input("columns", {DType::I64})
      .input("column_weights", "row_weights")
      .checking_indices()
      .infer(infer_blend)
      .element(blend_element);

  ops.op("Resize")
      .input("X", any_type)
      // The numerator and denominator of each axis's scale, and then the region if there is one.
      .input("geometry", {DType::F64})
      .variadic(0)
      // These four describe a `Stretch` for each axis.
      .attribute("axes", Kind::Ints)
      .attribute("sizes", Kind::Ints)
      .attribute("whole_scales", Kind::Ints)
      .attribute("reaches", Kind::Ints)
      .attribute("mode", std::string("nearest"))
      .attribute("slope", Filter().slope)
      .attribute("mapping", std::string("asymmetric"))
      // The default rounds up where an axis shrinks, and else down.
      .attribute("rounding", std::string("by_scale"))
      .attribute("antialias", Size(0))
      .attribute("exclude_outside", Size(0))
      .attribute("outside_value", 0.0)
      .infer(infer_resize)
      .decompose([](Builder& builder, const Node& node) {
        return std::vector<Value*>{Resizer(builder, node).run()};
      });
}

}  // namespace tenon
