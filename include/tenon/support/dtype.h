// Facts about element types, and sets of them.
#pragma once

#include <cstdint>
#include <initializer_list>
#include <optional>
#include <string>

#include "tenon/tensor.h"

namespace tenon {

class DTypeSet {
 public:
  constexpr DTypeSet(std::initializer_list<DType> members) {
    for (const DType member : members) bits_ |= bit(member);
  }
  constexpr bool contains(DType dtype) const { return (bits_ & bit(dtype)) != 0; }
  constexpr DTypeSet operator|(DTypeSet other) const {
    other.bits_ |= bits_;
    return other;
  }
  /// "f32, f64".
  std::string str() const;

 private:
  static constexpr std::uint64_t bit(DType dtype) { return 1ULL << static_cast<int>(dtype); }
  std::uint64_t bits_ = 0;
};

inline constexpr DTypeSet half_floats{DType::F16, DType::BF16};
inline constexpr DTypeSet floats = half_floats | DTypeSet{DType::F32, DType::F64};
inline constexpr DTypeSet signed_integers{DType::I8, DType::I16, DType::I32, DType::I64};
inline constexpr DTypeSet unsigned_integers{DType::U8, DType::U16, DType::U32, DType::U64};
inline constexpr DTypeSet integers = signed_integers | unsigned_integers;
inline constexpr DTypeSet index_types{DType::I32, DType::I64};
inline constexpr DTypeSet numeric = floats | integers;
inline constexpr DTypeSet boolean{DType::Bool};
inline constexpr DTypeSet float8_types{DType::F8E4M3FN, DType::F8E4M3FNUZ, DType::F8E5M2,
                                       DType::F8E5M2FNUZ, DType::F8E8M0};
inline constexpr DTypeSet narrow_floats =
    float8_types | DTypeSet{DType::F4E2M1, DType::F6E2M3, DType::F6E3M2};
inline constexpr DTypeSet narrow_integers{DType::I4, DType::U4, DType::I2, DType::U2};
/// These have no arithmetic. They are moved as bytes, and converted by Encode and Decode.
inline constexpr DTypeSet narrow_types = narrow_floats | narrow_integers;
inline constexpr DTypeSet string_ids{DType::StringId};
inline constexpr DTypeSet any_type = numeric | boolean | narrow_types | string_ids;

/// The bits that an element takes when packed.
int bits_of(DType dtype);

inline bool is_float(DType dtype) { return floats.contains(dtype); }

/// The type in which arithmetic on `dtype` is done.
inline DType arithmetic_type(DType dtype) {
  return half_floats.contains(dtype) ? DType::F32 : dtype;
}

std::optional<DType> dtype_named(std::string_view name);
std::optional<DType> dtype_numbered(std::int64_t number);

/// A closed interval.
struct Range {
  std::int64_t min = INT64_MIN;
  std::int64_t max = INT64_MAX;

  bool contains(Range other) const { return min <= other.min && other.max <= max; }
  bool contains(std::int64_t value) const { return min <= value && value <= max; }
};

/// The values of an integer or bool type, as far as int64 reaches.
Range range_of(DType dtype);

}  // namespace tenon
