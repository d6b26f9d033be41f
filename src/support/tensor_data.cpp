#include "support/tensor_data.h"

#define XXH_INLINE_ALL
#include <xxhash.h>

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstdlib>
#include <cstring>

#include "support/error.h"
#include "support/text.h"
#include "support/wide_hash.h"

namespace tenon {
namespace {

static_assert(std::endian::native == std::endian::little);

template <class T>
T read(const std::byte* data, int64_t index) {
  T value;
  std::memcpy(&value, data + index * sizeof(T), sizeof(T));
  return value;
}

template <class T>
void write(std::byte* data, int64_t index, T value) {
  std::memcpy(data + index * sizeof(T), &value, sizeof(T));
}

/// A 16-bit IEEE-style format.
struct HalfFormat {
  int fraction_bits;

  int bias() const { return (1 << (14 - fraction_bits)) - 1; }
  int infinity() const { return (2 * bias() + 1) << fraction_bits; }

  double decode(std::uint16_t bits) const {
    const int magnitude = bits & 0x7fff;
    const int exponent = std::max(magnitude >> fraction_bits, 1);
    const int significand = magnitude - ((exponent - 1) << fraction_bits);
    double value = std::ldexp(significand, exponent - bias() - fraction_bits);
    if (magnitude >= infinity()) value = magnitude == infinity() ? INFINITY : NAN;
    return bits == magnitude ? value : -value;
  }

  std::uint16_t encode(double value) const {
    if (std::isnan(value)) return 0x7fff;
    const double magnitude = std::min(std::abs(value), std::ldexp(1.0, bias() + 1));
    const int exponent = std::max(std::ilogb(magnitude), 1 - bias());
    const auto significand = std::lrint(std::ldexp(magnitude, fraction_bits - exponent));
    return ((exponent + bias() - 1) << fraction_bits) + significand +
           (std::signbit(value) ? 0x8000 : 0);
  }
};

constexpr HalfFormat f16{10};
constexpr HalfFormat bf16{7};

std::vector<int64_t> strides_of(const TensorView& view) {
  if (!view.strides.empty()) return view.strides;
  std::vector<int64_t> strides(view.shape.size());
  int64_t stride = bytes_of(view.dtype);
  for (std::size_t axis = strides.size(); axis-- > 0;) {
    strides[axis] = stride;
    stride *= view.shape[axis];
  }
  return strides;
}

/// Points the strings at a copy of their text, which the result keeps alive.
Tensor with_own_text(const Tensor& strings) {
  const auto owner = std::make_shared<std::pair<Tensor, std::string>>(strings, "");
  std::string& text = owner->second;
  for (const std::string_view string : strings.values<std::string_view>()) text += string;
  const char* next = text.data();
  for (std::string_view& string : strings.values<std::string_view>()) {
    string = {next, string.size()};
    next += string.size();
  }
  return {DType::String, strings.shape(), strings.data(), owner};
}

}  // namespace

int64_t byte_count(DType dtype, std::span<const int64_t> shape) {
  int64_t bytes = bytes_of(dtype);
  for (const int64_t size : shape) {
    if (size < 0) fail("{} has a negative size", type_text(dtype, shape));
    bytes = checked_mul(bytes, size);
  }
  return bytes;
}

std::string type_text(DType dtype, std::span<const int64_t> shape) {
  return fmt::format("{}[{}]", name_of(dtype),
                     join(shape, ",", [](int64_t size) { return std::to_string(size); }));
}

int64_t integer_at(DType dtype, const std::byte* data, int64_t index) {
  if (narrow_types.contains(dtype)) return read<std::uint8_t>(data, index);
  switch (dtype) {
    case DType::Bool: return read<std::uint8_t>(data, index) != 0 ? 1 : 0;
    case DType::I8: return read<std::int8_t>(data, index);
    case DType::U8: return read<std::uint8_t>(data, index);
    case DType::I16: return read<std::int16_t>(data, index);
    case DType::U16: return read<std::uint16_t>(data, index);
    case DType::I32: return read<std::int32_t>(data, index);
    case DType::U32: return read<std::uint32_t>(data, index);
    case DType::StringId:
    case DType::I64:
    case DType::U64: return read<int64_t>(data, index);
    default: fail("expected integers, not {}", name_of(dtype));
  }
}

double number_at(const Tensor& tensor, int64_t index) {
  switch (tensor.dtype()) {
    case DType::F16: return f16.decode(read<std::uint16_t>(tensor.data(), index));
    case DType::BF16: return bf16.decode(read<std::uint16_t>(tensor.data(), index));
    case DType::F32: return read<float>(tensor.data(), index);
    case DType::F64: return read<double>(tensor.data(), index);
    case DType::U64: return static_cast<double>(read<std::uint64_t>(tensor.data(), index));
    default: return static_cast<double>(integer_at(tensor, index));
  }
}

void set_integer(const Tensor& tensor, int64_t index, int64_t value) {
  if (is_float(tensor.dtype())) return set_number(tensor, index, static_cast<double>(value));
  if (tensor.dtype() == DType::Bool) value = value != 0 ? 1 : 0;
  const int64_t width = bytes_of(tensor.dtype());
  std::memcpy(tensor.data() + index * width, &value, width);
}

void set_number(const Tensor& tensor, int64_t index, double value) {
  switch (tensor.dtype()) {
    case DType::F16: return write(tensor.data(), index, f16.encode(value));
    case DType::BF16: return write(tensor.data(), index, bf16.encode(value));
    case DType::F32: return write(tensor.data(), index, static_cast<float>(value));
    case DType::F64: return write(tensor.data(), index, value);
    default: return set_integer(tensor, index, std::llrint(std::trunc(value)));
  }
}

void copy_elements(const TensorView& from, const TensorView& to) {
  if (byte_count(from.dtype, from.shape) == 0) return;
  const std::vector<int64_t> from_strides = strides_of(from);
  const std::vector<int64_t> to_strides = strides_of(to);

  std::size_t outer_rank = from.shape.size();
  int64_t run = bytes_of(from.dtype);
  while (outer_rank > 0 && from_strides[outer_rank - 1] == run &&
         to_strides[outer_rank - 1] == run) {
    run *= from.shape[--outer_rank];
  }
  const auto copy = [&](auto& self, std::size_t axis, const std::byte* source,
                        std::byte* target) -> void {
    if (axis == outer_rank) {
      std::memcpy(target, source, run);
      return;
    }
    for (int64_t i = 0; i < from.shape[axis]; ++i) {
      self(self, axis + 1, source + i * from_strides[axis], target + i * to_strides[axis]);
    }
  };
  copy(copy, 0, static_cast<const std::byte*>(from.data), static_cast<std::byte*>(to.data));
}

std::uint64_t hash_bytes(std::span<const std::byte> bytes) {
#ifdef __x86_64__
  if (!__builtin_cpu_supports("avx2")) return XXH3_64bits(bytes.data(), bytes.size());
#endif
  return wide_hash(bytes.data(), bytes.size());
}

bool identical(const Tensor& a, const Tensor& b) {
  return a.dtype() == b.dtype() && a.shape() == b.shape() &&
         (a.data() == b.data() || a.bytes() == 0 ||
          std::memcmp(a.data(), b.data(), a.bytes()) == 0);
}

bool TensorView::is_dense() const {
  if (strides.empty()) return true;
  int64_t expected = bytes_of(dtype);
  for (std::size_t axis = shape.size(); axis-- > 0;) {
    if (shape[axis] != 1 && strides[axis] != expected) return byte_count(dtype, shape) == 0;
    expected *= shape[axis];
  }
  return true;
}

Tensor::Tensor(DType dtype, std::vector<int64_t> shape)
    : Tensor(dtype, std::move(shape), nullptr, nullptr) {
  void* memory = std::aligned_alloc(buffer_alignment, round_up(bytes_ + 1, buffer_alignment));
  if (memory == nullptr) fail("out of memory for a tensor of {}", type_text(dtype_, shape_));
  data_ = static_cast<std::byte*>(memory);
  owner_ = std::shared_ptr<void>(memory, std::free);
}

Tensor::Tensor(DType dtype, std::vector<int64_t> shape, const void* data,
               std::shared_ptr<const void> owner, Location location)
    : dtype_(dtype),
      shape_(std::move(shape)),
      bytes_(byte_count(dtype_, shape_)),
      data_(static_cast<std::byte*>(const_cast<void*>(data))),
      owner_(std::move(owner)),
      location_(location) {}

Tensor Tensor::copy_of(const TensorView& view) {
  Tensor copy(view.dtype, view.shape);
  copy_elements(view, copy.view());
  return view.dtype == DType::String ? with_own_text(copy) : copy;
}

}  // namespace tenon
