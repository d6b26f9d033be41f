#include "runtime/cpu/math_table.h"

#include <array>
#include <cmath>

#include "tenon/support/math_function.h"

namespace tenon {
namespace {

template <double (*Function)(double)>
double unary(double x, double /*ignored*/) {
  return Function(x);
}

double sigmoid(double x) {
  return x < 0 ? std::exp(x) / (1 + std::exp(x)) : 1 / (1 + std::exp(-x));
}

}  // namespace

const MathCall* math_table() {
  static constexpr auto table = std::to_array<MathCall>({
      unary<sqrt>,  unary<fabs>,  unary<floor>, unary<ceil>,  unary<nearbyint>,
      unary<exp>,   unary<log>,   unary<tanh>,  unary<erf>,   unary<sigmoid>,
      pow,          fmod,         unary<sin>,   unary<cos>,   unary<tan>,
      unary<asin>,  unary<acos>,  unary<atan>,  unary<sinh>,  unary<cosh>,
      unary<asinh>, unary<acosh>, unary<atanh>, unary<log1p>, unary<expm1>,
  });
  static_assert(table.size() == math_function_count);
  return table.data();
}

}  // namespace tenon
