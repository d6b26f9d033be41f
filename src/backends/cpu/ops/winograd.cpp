#include "backends/cpu/ops/winograd.h"

#include <cmath>

#include "backends/cpu/ops/ops.h"
#include "ops/window.h"
#include "support/error.h"

namespace tenon {
namespace {

/// The transformed weights are packed from [points * groups * channels, filters], in pairs if they
/// are bf16, and the plain ones from [taps * channels, filters].
void infer_conv(Inference& in) {
  const Window window = Window::of(in.node);
  const std::optional<Patch> patch = Patch::of(window, in.attributes.integer("tile"));
  const Size& filters = in.attributes.size("columns");
  const Shape& packed = in.shape(1);
  const int64_t pair = in.dtype(1) == DType::BF16 ? 2 : 1;
  in.result(DType::F32, window.infer(in, filters));
  const Size& channels = in.shape().back();
  if (!patch || packed.size() != 3 || !constants_in(packed) ||
      packed[0] != ceil_div(filters * pair, packed[2]) || floor_mod(channels, pair) != 0 ||
      packed[1] * pair != channels * patch->points() * patch->groups() ||
      in.shape(2) != Shape{packed[0], channels * patch->taps(), floor_div(packed[2], pair)} ||
      in.shape(3) != Shape{channels}) {
    fail("weights {} and the window do not fit {}", in.type(1).str(), in.type().str());
  }
}

/// The weight of `tap` at `point` of `group`. Lagrange's denominators go here, where they cost
/// nothing at run time.
double weight_along(const PatchAxis& axis, int64_t point, int64_t group, int64_t tap) {
  constexpr int highest = PatchAxis::taps_in_a_group - 1;
  if (axis.taps == 1) return 1;
  const int64_t power = tap - group * PatchAxis::taps_in_a_group;
  if (power < 0 || power > highest) return 0;
  if (point + 1 == axis.points()) return power == highest ? 1 : 0;
  std::vector<double> points{0};
  for (const double x : winograd_points(axis.outputs)) points.insert(points.end(), {x, -x});
  double denominator = 1;
  for (const double other : points)
    denominator *= other == points[point] ? 1 : points[point] - other;
  return std::pow(points[point], power) / denominator;
}

}  // namespace

std::optional<Patch> Patch::of(const Window& window, int64_t outputs) {
  constexpr int64_t most_taps = 64;
  const std::size_t rank = window.kernel.size();
  const std::optional<Ints> kernel = constants_in(window.kernel);
  if ((outputs != 2 && outputs != 4) || rank < 1 || rank > 2 || !kernel ||
      window.strides != Shape(rank, 1) || !constants_in(window.dilations)) {
    return std::nullopt;
  }
  Patch patch;
  for (std::size_t i = 0; i < rank; ++i) {
    const int64_t taps = (*kernel)[i];
    if (taps != 1 && !Range{PatchAxis::taps_in_a_group, most_taps}.contains(taps))
      return std::nullopt;
    PatchAxis& axis = patch.axes.at(i + 2 - rank);
    axis = {.padding = window.padding[i], .length = window.output[i]};
    if (taps == 1) continue;
    axis.taps = static_cast<int>(taps);
    axis.outputs = static_cast<int>(outputs);
    axis.dilation = window.dilations[i].constant();
  }
  return patch.outputs() >= 4 && patch.taps() <= most_taps ? std::optional(patch) : std::nullopt;
}

Tensor Patch::filter_matrix() const {
  const auto& [y, x] = axes;
  const Shape extents{y.points(), x.points(), y.groups(), x.groups(), y.taps, x.taps};
  Tensor matrix(DType::F64, {int64_t{points()} * groups(), taps()});
  for (int64_t i = 0; i < matrix.size(); ++i) {
    const Ints at = constants_in(unflatten(i, extents)).value();
    matrix.values<double>()[i] =
        weight_along(y, at[0], at[2], at[4]) * weight_along(x, at[1], at[3], at[5]);
  }
  return matrix;
}

void define_winograd(Registry& ops) {
  // It counts the arithmetic of the direct method, so that speeds can be compared.
  Window::declare(ops.op("WinogradConv"))
      .input("X", half_floats | DTypeSet{DType::F32}, Strides::UnitInner)
      .input("transformed", DTypeSet{DType::F32, DType::BF16}, Strides::Dense)
      // For the patches that it computes directly, and to tell which those are.
      .input("W", DTypeSet{DType::F32, DType::BF16}, Strides::Dense)
      .input("channel_importance", DTypeSet{DType::F32}, Strides::Dense)
      .attribute("columns", AttributeKind::Int)
      .attribute("tile", AttributeKind::Int)
      .infer(infer_conv)
      .family("winograd", [](const Node& node) {
        return 2 * product(node.attributes.sizes("kernel")) * node.output()->type.count() *
               node.input()->shape().back();
      });
}

}  // namespace tenon
