// Reading and writing the elements of tensors on the host. Data may be unaligned.
#pragma once

#include <span>
#include <string>

#include "tenon/support/arithmetic.h"
#include "tenon/support/dtype.h"

namespace tenon {

/// Every buffer that Tenon allocates starts on a cache line, which is also the widest vector.
inline constexpr int64_t buffer_alignment = 64;

/// Refuses negative sizes and overflow.
int64_t byte_count(DType dtype, std::span<const int64_t> shape);

/// "f32[2,3]".
std::string type_text(DType dtype, std::span<const int64_t> shape);

/// For integer and bool types. A narrow type is read and written as its bits, here and below.
int64_t integer_at(DType dtype, const std::byte* data, int64_t index);
inline int64_t integer_at(const Tensor& tensor, int64_t index) {
  return integer_at(tensor.dtype(), tensor.data(), index);
}
double number_at(const Tensor& tensor, int64_t index);

/// Integers wrap, and floats round to nearest even.
void set_integer(const Tensor& tensor, int64_t index, int64_t value);
void set_number(const Tensor& tensor, int64_t index, double value);

/// Copies between views of one type and shape, whatever their strides.
void copy_elements(const TensorView& from, const TensorView& to);

std::uint64_t hash_bytes(std::span<const std::byte> bytes);
inline std::span<const std::byte> bytes_in(const Tensor& tensor) {
  return {tensor.data(), static_cast<std::size_t>(tensor.bytes())};
}

/// The same type, shape and bits.
bool identical(const Tensor& a, const Tensor& b);

}  // namespace tenon
