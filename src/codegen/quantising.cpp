#include "codegen/quantising.h"

#include <cmath>

namespace tenon {
namespace {

constexpr double shifter = 0x1.8p23;

bool is_f32(const Expr& expr, ExprKind kind) {
  return expr->kind == kind && expr.dtype() == DType::F32;
}

/// An expression without the zero point that `kind` adds to it or takes from it, and that point.
std::pair<Expr, double> split_zero_point(const Expr& expr, ExprKind kind) {
  if (!is_f32(expr, kind) || expr->operands[1]->kind != ExprKind::Number) return {expr, 0};
  const double zero = expr->operands[1]->number;
  if (zero != std::round(zero) || std::abs(zero) > UINT16_MAX) return {expr, 0};
  return {expr->operands[0], zero};
}

/// `cast(round(steps) + zero, dtype)`
struct Quantising {
  Expr steps;
  double zero;
  DType dtype;

  static std::optional<Quantising> of(const Expr& expr) {
    if (expr->kind != ExprKind::Cast || !integers.contains(expr.dtype()) ||
        bytes_of(expr.dtype()) > 2)
      return std::nullopt;
    const auto [rounded, zero] = split_zero_point(expr->operands[0], ExprKind::Add);
    if (!is_f32(rounded, ExprKind::Call) || rounded->function != MathFunction::Round)
      return std::nullopt;
    return Quantising{rounded->operands[0], zero, expr.dtype()};
  }

  /// The result less its zero point, plus the shifter. A NaN gives the result 0.
  Val shifted(Scope& scope) const {
    const Range range = range_of(dtype);
    Val x = scope(steps);
    if (range.min != 0) x = select(is_nan(x), x.like(-zero), x);
    const Val low = x.like(static_cast<double>(range.min) - zero);
    return min(select(low < x, x, low), static_cast<double>(range.max) - zero) + shifter;
  }
};

}  // namespace

std::optional<Val> emit_quantising(Scope& scope, const Expr& expr) {
  if (const std::optional<Quantising> codes = Quantising::of(expr))
    return convert(reinterpret(codes->shifted(scope), DType::I32) + codes->zero, expr.dtype());

  const auto [wide, zero] = split_zero_point(expr, ExprKind::Sub);
  if (!is_f32(wide, ExprKind::Cast)) return std::nullopt;
  const std::optional<Quantising> codes = Quantising::of(wide->operands[0]);
  if (!codes) return std::nullopt;
  return codes->shifted(scope) - (shifter - codes->zero + zero);
}

}  // namespace tenon
