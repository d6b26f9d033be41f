// The inline functions in double precision, compiled for this CPU, against the C library's long
// double ones.
#include "codegen/math_f64.h"

#include <fmt/core.h>

#include <bit>
#include <cfloat>
#include <cmath>
#include <numbers>
#include <random>

#include "backends/cpu/kernels/cpu_builder.h"
#include "format/abi.h"
#include "harness.h"
#include "support/mapping.h"

namespace tenon::testing {
namespace {

using enum MathFunction;

class CompiledFunction {
 public:
  explicit CompiledFunction(MathFunction function) {
    const CpuTarget cpu = CpuTarget::named("native");
    CpuBuilder b(cpu);
    const Ptr values = b.operand(0, DType::F64);
    const Val x = load(values);
    store(values, emit_in_f64(function, x, load(values + 1)));
    const std::array objects{std::make_shared<const ObjectFile>(
        compile_module(b.finish(), cpu_toolchain(cpu), "function"))};
    const Code code = link_objects(objects);
    pages_ = Mapping::copy_of(code.bytes);
    pages_.make_executable();
    kernel_ = reinterpret_cast<KernelFunction>(pages_.data() + code.entry_points[0]);
  }

  double operator()(double x, double y = 0) const {
    std::array values{x, y};
    void* operand = values.data();
    const KernelArgs args{.operands = &operand};
    kernel_(&args, nullptr, 0, 1);
    return values[0];
  }

 private:
  Mapping pages_;
  KernelFunction kernel_;
};

/// In units of the last place. A NaN, an infinity or a zero must be the very same.
double error_of(double got, long double exact) {
  const auto rounded = static_cast<double>(exact);
  if (std::isnan(rounded) || std::isnan(got))
    return std::isnan(rounded) == std::isnan(got) ? 0 : INFINITY;
  if (std::signbit(got) != std::signbit(rounded)) return INFINITY;
  if (std::isinf(rounded) || exact == 0) return got == rounded ? 0 : INFINITY;
  const long double unit = std::ldexp(1.0L, std::ilogb(std::max(std::abs(rounded), DBL_MIN)) - 52);
  return static_cast<double>(std::abs(got - exact) / unit);
}

class WorstError {
 public:
  void note(double got, long double exact, double x, double y = 0) {
    if (const double error = error_of(got, exact); error > worst_) {
      worst_ = error;
      where_ = fmt::format("{} ulp at ({:a}, {:a}): {:a} for {:a}", error, x, y, got,
                           static_cast<double>(exact));
    }
  }
  ::testing::AssertionResult is_within(double bound) const {
    return ::testing::AssertionResult(worst_ <= bound) << where_;
  }

 private:
  double worst_ = 0;
  std::string where_;
};

/// Each with both signs and both neighbours.
std::vector<double> special_values() {
  constexpr double infinity = INFINITY;
  constexpr double pi = std::numbers::pi;
  // No double is nearer to a multiple of pi / 2.
  constexpr double hardest_angle = 6381956970095103 * 0x1p797;
  std::vector<double> values{NAN};
  for (const double x :
       {0.0,    DBL_MIN, 0x1p-54, 0.5,    1.0,    2.0,    3.0,           6.0,
        pi / 4, pi / 2,  pi,      709.78, 709.79, 710.47, 710.48,        745.13,
        745.14, 0x1p30,  0x1p52,  0x1p53, 0x1p60, 1e22,   hardest_angle, infinity}) {
    for (const double near : {std::nextafter(x, 0.0), x, std::nextafter(x, infinity)})
      values.insert(values.end(), {near, -near});
  }
  return values;
}

class Sampler {
 public:
  double any_bits() { return std::bit_cast<double>(random_()); }
  double between(double low, double high) {
    return std::uniform_real_distribution(low, high)(random_);
  }
  /// Of either sign, with an even spread of exponents.
  double scaled(double least_exponent, double most_exponent) {
    const double magnitude = std::exp2(between(least_exponent, most_exponent));
    return random_() % 2 == 0 ? magnitude : -magnitude;
  }

 private:
  std::mt19937_64 random_{1};
};

constexpr int samples = 20000;

struct UnaryCase {
  const char* name;
  MathFunction function;
  long double (*exact)(long double);
  double bound;
};

class UnaryInF64 : public ::testing::TestWithParam<UnaryCase> {};

TEST_P(UnaryInF64, StaysWithinItsBound) {
  std::vector<double> points = special_values();
  Sampler sampler;
  for (int i = 0; i < samples; ++i) {
    points.insert(points.end(), {sampler.any_bits(), sampler.between(-1, 1), sampler.between(-7, 7),
                                 sampler.between(-760, 760), sampler.scaled(-60, 70),
                                 1 + sampler.scaled(-53, 0), sampler.scaled(-53, 0) - 1,
                                 std::round(sampler.scaled(0, 40)) * (std::numbers::pi / 2)});
  }
  const CompiledFunction function(GetParam().function);
  WorstError worst;
  for (const double x : points) worst.note(function(x), GetParam().exact(x), x);
  EXPECT_TRUE(worst.is_within(GetParam().bound));
}

long double exact_sigmoid(long double x) { return 1 / (1 + std::exp(-x)); }

INSTANTIATE_TEST_SUITE_P(Math, UnaryInF64,
                         ::testing::ValuesIn(std::vector<UnaryCase>{
                             {"Exp", Exp, expl, 1},
                             {"Expm1", Expm1, expm1l, 1.5},
                             {"Log", Log, logl, 1},
                             {"Log1p", Log1p, log1pl, 1.5},
                             {"Sigmoid", Sigmoid, exact_sigmoid, 3},
                             {"Erf", Erf, erfl, 3},
                             {"Sin", Sin, sinl, 1.5},
                             {"Cos", Cos, cosl, 1.5},
                             {"Tan", Tan, tanl, 3},
                             {"Asin", Asin, asinl, 3},
                             {"Acos", Acos, acosl, 3},
                             {"Atan", Atan, atanl, 3},
                             {"Sinh", Sinh, sinhl, 2},
                             {"Cosh", Cosh, coshl, 2},
                             {"Tanh", Tanh, tanhl, 3},
                             {"Asinh", Asinh, asinhl, 2},
                             {"Acosh", Acosh, acoshl, 2},
                             {"Atanh", Atanh, atanhl, 2}}),
                         [](const auto& tested) { return tested.param.name; });

WorstError worst_of_binary(MathFunction which, long double (*exact)(long double, long double)) {
  const CompiledFunction function(which);
  WorstError worst;
  const auto check = [&](double x, double y) { worst.note(function(x, y), exact(x, y), x, y); };
  for (const double x : special_values()) {
    for (const double y : special_values()) check(x, y);
  }
  Sampler sampler;
  for (int i = 0; i < samples; ++i) {
    const double any = sampler.any_bits();
    check(any, sampler.any_bits());
    check(any, sampler.scaled(-1074, -1000));
    const double moderate = sampler.scaled(-8, 8);
    check(moderate, sampler.scaled(-8, 8));
    check(moderate, std::round(sampler.scaled(0, 8)));
    // Powers of every size, which magnify the error of the logarithm most where x is near 1.
    for (const double x : {std::abs(any), 1 + sampler.scaled(-52, -1), sampler.between(0.5, 2)})
      check(x, sampler.between(-750, 750) / std::log(x));
  }
  return worst;
}

TEST(MathInF64, Pow) { EXPECT_TRUE(worst_of_binary(Pow, powl).is_within(1)); }
TEST(MathInF64, FmodIsExact) { EXPECT_TRUE(worst_of_binary(Fmod, fmodl).is_within(0)); }

TEST(MathInF64, RepresentablePowersAreExact) {
  const CompiledFunction power(Pow);
  WorstError worst;
  const auto check = [&](double x, double y, double exact) {
    worst.note(power(x, y), exact, x, y);
  };
  for (int base = 2; base < samples; ++base) {
    double exact = base;
    for (int n = 1; exact < 0x1p53; ++n, exact *= base) {
      check(-base, n, n % 2 == 0 ? exact : -exact);
      check(base * 0x1p-20, n, std::ldexp(exact, -20 * n));
      check(1.0 * base * base, n / 2.0, exact);
    }
  }
  for (int n = -1074; n < 1024; ++n) check(2, n, std::ldexp(1.0, n));
  Sampler sampler;
  for (int i = 0; i < samples; ++i) {
    const double x = sampler.any_bits();
    check(x, 1, x);
  }
  EXPECT_TRUE(worst.is_within(0));
}

}  // namespace
}  // namespace tenon::testing
