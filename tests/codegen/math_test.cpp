// The inline functions against the C library in double precision, over the whole range of f32.
#include <bit>
#include <cfloat>
#include <cmath>

#include "harness.h"

namespace tenon::testing {
namespace {

/// The largest error, in units of the last place. Below `floor`, errors count as they would there.
double worst_error(const std::string& op, double (*exact)(double), double floor = FLT_MIN) {
  constexpr std::uint32_t stride = 2039;
  std::vector<double> points{0.0, -0.0, INFINITY, -INFINITY, NAN, 1, FLT_MAX, FLT_TRUE_MIN};
  for (std::uint32_t i = 0; i < UINT32_MAX / stride; ++i)
    points.push_back(std::bit_cast<float>(i * stride));
  const Model model = compile_text("input %x: f32[n] %y = " + op + "(%x) output %y");
  const std::vector<double> results =
      values_in(run(model, {tensor_of(DType::F32, {std::ssize(points)}, points)}));

  double worst = 0;
  for (std::size_t i = 0; i < points.size(); ++i) {
    const double expected = exact(points[i]);
    const auto rounded = static_cast<float>(expected);
    if (!std::isfinite(rounded) || !std::isfinite(results[i])) {
      if (results[i] != rounded && !(std::isnan(results[i]) && std::isnan(rounded)))
        return INFINITY;
      continue;
    }
    const double unit = std::ldexp(1.0, std::ilogb(std::max(std::abs(expected), floor)) - 23);
    worst = std::max(worst, std::abs(results[i] - expected) / unit);
  }
  return worst;
}

TEST(Math, Exp) { EXPECT_LE(worst_error("Exp", std::exp), 1.5); }
TEST(Math, Log) { EXPECT_LE(worst_error("Log", std::log), 2.5); }
TEST(Math, Tanh) { EXPECT_LE(worst_error("Tanh", std::tanh), 6); }
TEST(Math, Erf) { EXPECT_LE(worst_error("Erf", std::erf), 6); }

// Results below the normal range become zero.
TEST(Math, Sigmoid) {
  EXPECT_LE(
      worst_error("Sigmoid", [](double x) { return 1 / (1 + std::exp(-x)); }, FLT_MIN * 0x1p22), 3);
}

TEST(Math, SaturatingFunctionsReachExactlyOne) {
  for (const std::string op : {"Tanh", "Erf"}) {
    const Model model = compile_text("input %x: f32[4] %y = " + op + "(%x) output %y");
    EXPECT_TRUE(is_close(run(model, {tensor_of(DType::F32, {4}, {10, -10, 1e30, -INFINITY})}),
                         {1, -1, 1, -1}, 0));
  }
}

}  // namespace
}  // namespace tenon::testing
