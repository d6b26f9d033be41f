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
    if (expected == 0 && std::signbit(results[i]) != std::signbit(expected)) return INFINITY;
    const double unit = std::ldexp(1.0, std::ilogb(std::max(std::abs(expected), floor)) - 23);
    worst = std::max(worst, std::abs(results[i] - expected) / unit);
  }
  return worst;
}

TEST(Math, Exp) { EXPECT_LE(worst_error("Exp", std::exp), 1.5); }
TEST(Math, Log) { EXPECT_LE(worst_error("Log", std::log), 2.5); }
TEST(Math, Tanh) { EXPECT_LE(worst_error("Tanh", std::tanh), 6); }
TEST(Math, Erf) { EXPECT_LE(worst_error("Erf", std::erf), 6); }

TEST(Math, Expm1) { EXPECT_LE(worst_error("Expm1", std::expm1), 2); }
TEST(Math, Log1p) { EXPECT_LE(worst_error("Log1p", std::log1p), 3); }
TEST(Math, Sin) { EXPECT_LE(worst_error("Sin", std::sin), 2); }
TEST(Math, Cos) { EXPECT_LE(worst_error("Cos", std::cos), 2); }
TEST(Math, Tan) { EXPECT_LE(worst_error("Tan", std::tan), 4); }
TEST(Math, Asin) { EXPECT_LE(worst_error("Asin", std::asin), 3); }
TEST(Math, Acos) { EXPECT_LE(worst_error("Acos", std::acos), 2); }
TEST(Math, Atan) { EXPECT_LE(worst_error("Atan", std::atan), 2); }
TEST(Math, Sinh) { EXPECT_LE(worst_error("Sinh", std::sinh), 3); }
TEST(Math, Cosh) { EXPECT_LE(worst_error("Cosh", std::cosh), 2); }
TEST(Math, Asinh) { EXPECT_LE(worst_error("Asinh", std::asinh), 4); }
TEST(Math, Acosh) { EXPECT_LE(worst_error("Acosh", std::acosh), 4); }
TEST(Math, Atanh) { EXPECT_LE(worst_error("Atanh", std::atanh), 4); }

/// On each pair of some special and some ordinary numbers, to the last bit but one.
void expect_like_c(const std::string& op, double (*exact)(double, double)) {
  std::vector<double> numbers{NAN};
  for (const double size : {0.0, 1e-42, 1e-20, 0.1, 0.5, 0.999, 1.0, 1.001, 2.0, 3.0, 7.0, 10.0,
                            12.5, 127.0, 16777215.0, 3e9, 1e38, double{INFINITY}}) {
    numbers.insert(numbers.end(), {static_cast<float>(size), -static_cast<float>(size)});
  }
  for (const double x : values_in(random_tensor({200})))
    numbers.push_back(static_cast<float>(9 * x));
  const int64_t count = std::ssize(numbers);
  const Model model =
      compile_text("input %x: f32[n,1] input %y: f32[n] %z = " + op + "(%x, %y) output %z");
  const std::vector<double> results =
      values_in(run(model, {tensor_of(DType::F32, {count, 1}, numbers),
                            tensor_of(DType::F32, {count}, numbers)}));
  for (int64_t i = 0; i < count * count; ++i) {
    const double wide = exact(numbers[i / count], numbers[i % count]);
    const auto expected = static_cast<float>(wide);
    const auto got = static_cast<float>(results[i]);
    const bool is_near = wide != expected && std::nextafter(got, expected) == expected;
    ASSERT_TRUE(std::isnan(expected)
                    ? std::isnan(got)
                    : (got == expected || is_near) && std::signbit(got) == std::signbit(expected))
        << numbers[i / count] << ", " << numbers[i % count] << ": " << got;
  }
}

TEST(Math, Pow) { expect_like_c("Pow", std::pow); }
TEST(Math, Remainder) { expect_like_c("Rem", std::fmod); }

TEST(Math, AVectorInF64GivesWhatEachElementDoes) {
  const std::vector<double> points{0.3, -2, 1e9, 3e9, -1e300, 0, 700, 1e-310, 5, INFINITY, 1e15};
  for (const std::string op : {"Sin", "Tan", "Exp", "Log", "Atan", "Tanh", "Erf"}) {
    const Model whole = compile_text("input %x: f64[n] %y = " + op + "(%x) output %y");
    const Model single = compile_text("input %x: f64[] %y = " + op + "(%x) output %y");
    std::vector<double> expected;
    expected.reserve(points.size());
    for (const double x : points)
      expected.push_back(values_in(run(single, {tensor_of(DType::F64, {}, {x})}))[0]);
    EXPECT_TRUE(
        is_close(run(whole, {tensor_of(DType::F64, {std::ssize(points)}, points)}), expected, 0))
        << op;
  }
}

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
