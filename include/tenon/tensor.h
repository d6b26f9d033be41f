// Element types, and the two ways to hold a tensor: as a view of someone's memory, or as its owner.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <string_view>
#include <type_traits>
#include <vector>

#include "tenon/error.h"

namespace tenon {

/// Numbered as in ONNX's `TensorProto.DataType`.
enum class DType : std::uint8_t {
  F32 = 1,
  U8 = 2,
  I8 = 3,
  U16 = 4,
  I16 = 5,
  I32 = 6,
  I64 = 7,
  /// Each element is a `std::string_view` of UTF-8.
  String = 8,
  Bool = 9,
  F16 = 10,
  F64 = 11,
  U32 = 12,
  U64 = 13,
  BF16 = 16,
  // Each element of these narrow types takes the low bits of one byte.
  F8E4M3FN = 17,
  F8E4M3FNUZ = 18,
  F8E5M2 = 19,
  F8E5M2FNUZ = 20,
  U4 = 21,
  I4 = 22,
  F4E2M1 = 23,
  F8E8M0 = 24,
  U2 = 25,
  I2 = 26,
  F6E2M3 = 27,
  F6E3M2 = 28,
  /// A string as a compiled graph holds it: an 8-byte number, the same for equal strings. It is
  /// not one of ONNX's types, and no caller meets it.
  StringId = 63,
};

/// "f32", "i64", "bool" and so on.
std::string_view name_of(DType dtype);
std::int64_t bytes_of(DType dtype);

template <class T>
consteval DType dtype_of() {
  using enum DType;
  constexpr bool is_signed = std::is_signed_v<T>;
  if (std::is_same_v<std::remove_cv_t<T>, bool>) return Bool;
  if (std::is_same_v<std::remove_cv_t<T>, std::string_view>) return String;
  if (std::is_floating_point_v<T>) return sizeof(T) == 4 ? F32 : F64;
  if (sizeof(T) == 1) return is_signed ? I8 : U8;
  if (sizeof(T) == 2) return is_signed ? I16 : U16;
  if (sizeof(T) == 4) return is_signed ? I32 : U32;
  return is_signed ? I64 : U64;
}

/// Whose memory holds a tensor. Only the host's can be read through a pointer.
struct Location {
  enum class Kind : std::uint8_t { Host, Cuda };

  Kind kind = Kind::Host;
  int ordinal = 0;  ///< which GPU, as CUDA numbers them

  bool is_host() const { return kind == Kind::Host; }
  bool operator==(const Location&) const = default;
};

/// Memory that someone else owns. Strides are in bytes; none means dense, in row-major order.
struct TensorView {
  DType dtype = DType::F32;
  std::vector<std::int64_t> shape;
  void* data = nullptr;
  std::vector<std::int64_t> strides;
  bool writable = false;
  Location location = {};

  /// A dense view, which is writable unless `T` is const.
  template <class T>
  static TensorView of(T* data, std::vector<std::int64_t> shape) {
    return {dtype_of<T>(),
            std::move(shape),
            const_cast<std::remove_const_t<T>*>(data),
            {},
            !std::is_const_v<T>};
  }

  bool is_dense() const;
};

/// A dense row-major tensor. Copies share its memory, which lives as long as any of them.
class Tensor {
 public:
  Tensor() = default;
  /// Allocates memory and leaves it uninitialised.
  Tensor(DType dtype, std::vector<std::int64_t> shape);
  /// Uses `data`, which `owner` keeps alive.
  Tensor(DType dtype, std::vector<std::int64_t> shape, const void* data,
         std::shared_ptr<const void> owner, Location location = {});
  /// Copies the text of strings too.
  static Tensor copy_of(const TensorView& view);

  DType dtype() const { return dtype_; }
  const std::vector<std::int64_t>& shape() const { return shape_; }
  std::int64_t size() const { return bytes_ / bytes_of(dtype_); }
  std::int64_t bytes() const { return bytes_; }
  std::byte* data() const { return data_; }
  Location location() const { return location_; }
  TensorView view() const { return {dtype_, shape_, data_, {}, true, location_}; }

  template <class T>
  std::span<T> values() const {
    if (dtype_of<T>() != dtype_) throw Error("the tensor has another element type");
    if (!location_.is_host()) throw Error("the tensor lies in a GPU's memory");
    return {reinterpret_cast<T*>(data_), static_cast<std::size_t>(size())};
  }

 private:
  DType dtype_ = DType::F32;
  std::vector<std::int64_t> shape_;
  std::int64_t bytes_ = 0;
  std::byte* data_ = nullptr;
  std::shared_ptr<const void> owner_;
  Location location_;
};

}  // namespace tenon
