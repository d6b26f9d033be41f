// The floating-point functions that an expression can call.
#pragma once

#include <cstdint>

namespace tenon {

/// Kernels compute the common ones inline, and reach the rest through a table that the runtime
/// passes in. The numbers index that table, so they are part of the file format.
enum class MathFunction : std::uint8_t {
  Sqrt,
  Abs,
  Floor,
  Ceil,
  Round,  // to nearest even
  Exp,
  Log,
  Tanh,
  Erf,
  Sigmoid,
  Pow,
  Fmod,
  Sin,
  Cos,
  Tan,
  Asin,
  Acos,
  Atan,
  Sinh,
  Cosh,
  Asinh,
  Acosh,
  Atanh,
  Log1p,
  Expm1,
};

inline constexpr int math_function_count = static_cast<int>(MathFunction::Expm1) + 1;

/// Whether every machine has an instruction for it.
constexpr bool is_native(MathFunction function) { return function <= MathFunction::Round; }

}  // namespace tenon
