// Cast, CastLike and BitCast.
#include "onnx/lift/casts.h"

#include <cmath>

#include "onnx/lifters.h"
#include "support/error.h"

namespace tenon::onnx {
namespace {

using enum DType;

Term bit_cast(const Term& x, DType to) { return call("BitCast", {x}, {{"to", to}}); }
Term bit_or(const Term& a, const Term& b) { return call("BitwiseOr", {a, b}); }
Term is_below(const Term& x, double limit) { return less(x, x.scalar(limit)); }

// An f16 is an f32 with 13 fewer bits of fraction, and an exponent whose bias is 112 lower.
constexpr int f16_shift = 13;
constexpr int f16_infinity = 0x7c00;
constexpr int f32_infinity = 0x7f800000;
constexpr double f16_rebias = 0x1p112;

/// Kernels hold a 16-bit float as the f32 of the same value.
Term bits_of_half(const Term& x) {
  const Term wide = cast(x, F32);
  const Term top = shift_right(bit_cast(wide, U32), x.term(x.builder().scalar(U32, 16)));
  if (x.dtype() == BF16) return cast(top, U16);
  const Term rebiased = bit_cast(wide * (1 / f16_rebias), U32);
  const Term magnitude = masked(shift_right(rebiased, top.scalar(f16_shift)), 0x7fff);
  return cast(bit_or(masked(top, 0x8000), magnitude), U16);
}

Term half_of_bits(const Term& x, DType to) {
  const Term bits = cast(x, U32);
  if (to == BF16) return cast(bit_cast(shift_left(bits, bits.scalar(16)), F32), to);
  const Term magnitude = masked(bits, 0x7fff);
  Term wide = shift_left(magnitude, bits.scalar(f16_shift));
  wide = where(is_below(magnitude, f16_infinity), wide, bit_or(wide, bits.scalar(f32_infinity)));
  wide = bit_or(wide, shift_left(masked(bits, 0x8000), bits.scalar(16)));
  return cast(bit_cast(wide, F32) * f16_rebias, to);
}

Term cast_node(Call& node, DType to) {
  const bool saturate = node.flag("saturate", true);
  return convert(node.input(), to, saturate, node.choice("round_mode", {"up", "down", "nearest"}));
}

}  // namespace

Term convert(const Term& x, DType to, bool saturate, Text round_mode) {
  if (x.dtype() == to) return x;
  const Term wide = narrow_types.contains(x.dtype()) ? call("Decode", x) : x;
  if (!narrow_types.contains(to)) return cast(wide, to);
  return call(
      "Encode", {wide},
      {{"to", to}, {"saturate", Size(saturate ? 1 : 0)}, {"round_mode", std::string(round_mode)}});
}

Term reinterpret(const Term& x, DType to) {
  if (x.dtype() == to) return x;
  if (x.dtype() == Bool) return reinterpret(cast(x, U8), to);
  if (half_floats.contains(x.dtype())) return reinterpret(bits_of_half(x), to);
  if (to == Bool) return cast(reinterpret(x, U8), to);
  if (half_floats.contains(to)) return half_of_bits(reinterpret(x, U16), to);
  return bit_cast(x, to);
}

void add_cast_lifters(Lifters& lifters) {
  lifters.add("Cast", [](Call& node) { return cast_node(node, node.dtype("to")); });
  lifters.add("CastLike", [](Call& node) { return cast_node(node, node.input(1).dtype()); });
  lifters.add("BitCast", [](Call& node) {
    const Term x = node.input();
    const DType to = node.dtype("to");
    if (bits_of(to) != bits_of(x.dtype())) {
      fail("{} and {} differ in width", name_of(x.dtype()), name_of(to));
    }
    return reinterpret(x, to);
  });
}

}  // namespace tenon::onnx
