#include "backends/cpu/ops/winograd.h"

#include <array>

#include "backends/cpu/ops/ops.h"
#include "ops/window.h"
#include "support/error.h"

namespace tenon {
namespace {

constexpr int64_t taps = 9;

/// The transformed weights are packed from [points * channels, filters], in pairs if they are bf16,
/// and the plain ones from [taps * channels, filters].
void infer_conv(Inference& in) {
  const Window window = Window::of(in.node);
  const Size& outputs = in.attributes.size("tile");
  const Size& filters = in.attributes.size("columns");
  const Shape& packed = in.shape(1);
  const int64_t group = in.dtype(1) == DType::BF16 ? 2 : 1;
  in.result(DType::F32, window.infer(in, filters));
  if (window.kernel != Shape{3, 3} || window.strides != Shape{1, 1} ||
      window.dilations != Shape{1, 1} || (outputs != 2 && outputs != 4) || packed.size() != 3 ||
      !constants_in(packed) || packed[0] != ceil_div(filters * group, packed[2]) ||
      floor_mod(in.shape().back(), group) != 0 ||
      packed[1] * group != (outputs + 2) * (outputs + 2) * in.shape().back() ||
      in.shape(2) != Shape{packed[0], taps * in.shape().back(), floor_div(packed[2], group)} ||
      in.shape(3) != Shape{in.shape().back()}) {
    fail("weights {} and the window do not fit {}", in.type(1).str(), in.type().str());
  }
}

}  // namespace

Tensor winograd_filter_matrix(int64_t outputs) {
  std::vector<double> points{0};
  for (const double point : winograd_points(outputs)) points.insert(points.end(), {point, -point});
  // Lagrange's denominators go here, where they cost nothing at run time.
  std::vector<std::array<double, 3>> rows;
  for (const double point : points) {
    double denominator = 1;
    for (const double other : points) denominator *= other == point ? 1 : point - other;
    rows.push_back({1 / denominator, point / denominator, point * point / denominator});
  }
  rows.push_back({0, 0, 1});

  const int64_t side = std::ssize(rows);
  Tensor matrix(DType::F64, {side * side, taps});
  for (int64_t i = 0; i < matrix.size(); ++i) {
    matrix.values<double>()[i] =
        rows[i / taps / side].at(i % taps / 3) * rows[i / taps % side].at(i % 3);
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
        return 2 * taps * node.output()->type.count() * node.input()->shape().back();
      });
}

}  // namespace tenon
