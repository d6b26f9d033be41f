#include "tenon/support/dtype.h"

#include <array>

#include "support/error.h"

namespace tenon {
namespace {

struct Facts {
  DType dtype;
  std::string_view name;
  int bytes;
  int bits = 8 * bytes;
};

constexpr auto all_facts = std::to_array<Facts>({
    {DType::F32, "f32", 4},
    {DType::I64, "i64", 8},
    {DType::F16, "f16", 2},
    {DType::BF16, "bf16", 2},
    {DType::F64, "f64", 8},
    {DType::I8, "i8", 1},
    {DType::I16, "i16", 2},
    {DType::I32, "i32", 4},
    {DType::U8, "u8", 1},
    {DType::U16, "u16", 2},
    {DType::U32, "u32", 4},
    {DType::U64, "u64", 8},
    {DType::Bool, "bool", 1},
    {DType::F8E4M3FN, "f8e4m3fn", 1},
    {DType::F8E4M3FNUZ, "f8e4m3fnuz", 1},
    {DType::F8E5M2, "f8e5m2", 1},
    {DType::F8E5M2FNUZ, "f8e5m2fnuz", 1},
    {DType::U4, "u4", 1, 4},
    {DType::I4, "i4", 1, 4},
    {DType::F4E2M1, "f4e2m1", 1, 4},
    {DType::F8E8M0, "f8e8m0", 1},
    {DType::U2, "u2", 1, 2},
    {DType::I2, "i2", 1, 2},
    {DType::F6E2M3, "f6e2m3", 1, 6},
    {DType::F6E3M2, "f6e3m2", 1, 6},
    {DType::String, "string", sizeof(std::string_view)},
    {DType::StringId, "str", 8},
});

const Facts& facts_of(DType dtype) {
  for (const Facts& facts : all_facts) {
    if (facts.dtype == dtype) return facts;
  }
  fail("unknown element type {}", static_cast<int>(dtype));
}

}  // namespace

std::string_view name_of(DType dtype) { return facts_of(dtype).name; }
std::int64_t bytes_of(DType dtype) { return facts_of(dtype).bytes; }
int bits_of(DType dtype) { return facts_of(dtype).bits; }

std::optional<DType> dtype_named(std::string_view name) {
  for (const Facts& facts : all_facts) {
    if (facts.name == name) return facts.dtype;
  }
  return std::nullopt;
}

std::optional<DType> dtype_numbered(std::int64_t number) {
  for (const Facts& facts : all_facts) {
    if (static_cast<std::int64_t>(facts.dtype) == number) return facts.dtype;
  }
  return std::nullopt;
}

std::string DTypeSet::str() const {
  std::string text;
  for (const Facts& facts : all_facts) {
    if (contains(facts.dtype)) text.append(text.empty() ? "" : ", ").append(facts.name);
  }
  return text;
}

Range range_of(DType dtype) {
  if (dtype == DType::Bool) return {0, 1};
  const bool is_signed = signed_integers.contains(dtype);
  const std::int64_t bits = 8 * bytes_of(dtype) - (is_signed ? 1 : 0);
  const std::int64_t max = bits >= 63 ? INT64_MAX : (std::int64_t{1} << bits) - 1;
  return {is_signed ? -max - 1 : 0, max};
}

}  // namespace tenon
