#include "frontends/builder/literals.h"

#include <cmath>

#include "frontends/onnx/lift/input_types.h"
#include "support/error.h"
#include "support/tensor_data.h"

namespace tenon {
namespace {

/// Stores the element, and returns whether it is still the same number.
bool convert(const Tensor& from, const Tensor& to, int64_t i) {
  const double number = number_at(from, i);
  if (is_float(to.dtype())) {
    set_number(to, i, number);
    return std::isfinite(number_at(to, i)) == std::isfinite(number);
  }
  constexpr double int64_end = 0x1p63;
  const bool is_real = is_float(from.dtype());
  if (is_real && (number != std::floor(number) || std::abs(number) >= int64_end)) return false;
  const int64_t integer = is_real ? static_cast<int64_t>(number) : integer_at(from, i);
  set_integer(to, i, integer);
  if (from.dtype() == DType::U64 && integer < 0) return to.dtype() == DType::U64;
  return range_of(to.dtype()).contains(integer);
}

}  // namespace

DType natural_type(const Tensor& literal) {
  if (literal.dtype() == DType::Bool) return DType::Bool;
  return is_float(literal.dtype()) && literal.size() > 0 ? DType::F32 : DType::I64;
}

DType literal_type(const Tensor& literal, onnx::Text op, std::size_t i,
                   const std::vector<std::optional<DType>>& others) {
  const DType natural = natural_type(literal);
  const std::optional<onnx::InputType> wanted = onnx::input_type(op, i);
  std::vector<DType> candidates;
  for (std::size_t k = 0; k < others.size(); ++k) {
    const std::optional<DType>& other = others[k];
    if (!other) continue;
    const std::optional<onnx::InputType> theirs = onnx::input_type(op, k);
    if (wanted && theirs && theirs->same_as == wanted->same_as) return *other;
    if (natural == DType::F32 && is_float(*other)) candidates.push_back(*other);
  }
  candidates.insert(candidates.end(), {natural, DType::F32, DType::I64, DType::I32, DType::Bool});
  for (const DType candidate : candidates) {
    if (!wanted || wanted->allowed.contains(candidate)) return candidate;
  }
  return natural;
}

Tensor converted(const Tensor& literal, DType dtype) {
  if (!(numeric | boolean).contains(dtype))
    fail("a number or a list cannot stand for {}; pass a tensor", name_of(dtype));
  Tensor tensor(dtype, literal.shape());
  for (int64_t i = 0; i < literal.size(); ++i) {
    if (!convert(literal, tensor, i))
      fail("{} cannot represent {}", name_of(dtype), number_at(literal, i));
  }
  return tensor;
}

}  // namespace tenon
