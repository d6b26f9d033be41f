#include "ops/narrow_types.h"

#include <cmath>

#include "ops/builtin.h"
#include "support/error.h"

namespace tenon {
namespace {

using X = const Expr&;
using enum DType;

Expr shift_left(X a, X count) { return binary(ExprKind::ShiftLeft, a, count); }
Expr shift_right(X a, X count) { return binary(ExprKind::ShiftRight, a, count); }

/// For the exponents of normal f32 numbers.
Expr power_of_two(X exponent) { return bitcast(shift_left(exponent + 127, 23), F32); }
Expr exponent_of(X magnitude) { return shift_right(bitcast(cast(magnitude, F32), I32), 23) - 127; }

/// A sign bit, an exponent and a fraction, with subnormals.
struct Format {
  enum class Specials : std::uint8_t {
    None,
    Nan,  // the top code
    NanForMinusZero,
    InfinityAndNan,  // as in IEEE 754
  };
  using enum Specials;

  int sign_bit;
  int fraction_bits;
  int bias;
  int largest;  ///< the code of the largest finite value
  Specials specials;

  static Format of(DType dtype) {
    switch (dtype) {
      case F8E4M3FN: return {0x80, 3, 7, 0x7e, Nan};
      case F8E4M3FNUZ: return {0x80, 3, 8, 0x7f, NanForMinusZero};
      case F8E5M2: return {0x80, 2, 15, 0x7b, InfinityAndNan};
      case F8E5M2FNUZ: return {0x80, 2, 16, 0x7f, NanForMinusZero};
      case F6E2M3: return {0x20, 3, 1, 0x1f, None};
      case F6E3M2: return {0x20, 2, 3, 0x1f, None};
      case F4E2M1: return {0x08, 1, 1, 0x07, None};
      default: fail("{} is not a narrow type", name_of(dtype));
    }
  }

  Expr decode(X bits) const {
    const Expr magnitude = bits & (sign_bit - 1);
    const Expr exponent = max(shift_right(magnitude, fraction_bits), 1);
    const Expr significand = magnitude - shift_left(exponent - 1, fraction_bits);
    Expr value = cast(significand, F32) * power_of_two(exponent - (bias + fraction_bits));
    value = select(specials == NanForMinusZero ? equal(bits, sign_bit) : less(largest, magnitude),
                   NAN, value);
    if (specials == InfinityAndNan) value = select(equal(magnitude, largest + 1), INFINITY, value);
    return select(equal(bits & sign_bit, 0), value, -value);
  }

  /// Rounds to nearest even. A format with no code for overflow always saturates.
  Expr encode(X x, bool saturate) const {
    constexpr double beyond_every_format = 1 << 20;
    const Expr magnitude = min(abs(x), beyond_every_format);
    const Expr exponent = max(exponent_of(magnitude), 1 - bias);
    const Expr scaled = magnitude * cast(power_of_two(fraction_bits - exponent), x.dtype());
    Expr bits = shift_left(exponent + (bias - 1), fraction_bits) +
                cast(call(MathFunction::Round, scaled), I32);
    // The code after the largest is the infinity or the NaN.
    bits = min(bits, saturate || specials == None ? largest : largest + 1);
    const int nan = specials == InfinityAndNan ? largest + 3 : largest + 1;
    bits = select(is_nan(x), nan, bits);
    Expr is_negative = less(bitcast(cast(x, F32), I32), 0);
    if (specials == NanForMinusZero) is_negative = is_negative & !equal(bits, 0);
    return select(is_negative, specials == None ? bits ^ sign_bit : bits | sign_bit, bits);
  }
};

// e8m0 is a bare exponent: 2^-127 to 2^127, and NaN.
constexpr int e8m0_nan = 0xff;

Expr decode_e8m0(X bits) {
  const Expr value = select(equal(bits, 0), std::ldexp(1.0, -127), power_of_two(bits - 127));
  return select(equal(bits, e8m0_nan), NAN, value);
}

Expr encode_e8m0(X x, bool saturate, std::string_view mode) {
  // In f64 no value of interest is subnormal, so rounding is an addition to the bits.
  const int64_t one = int64_t{1} << 52;
  int64_t nudge = 0;
  if (mode != "down") nudge = mode == "up" ? one - 1 : one / 2;
  const Expr wide = bitcast(abs(cast(x, F64)), I64) + Expr(Size(nudge));
  const Expr bits = cast(max(shift_right(wide, 52) - (1023 - 127), 0), I32);
  return select(is_nan(x), e8m0_nan, min(bits, saturate ? e8m0_nan - 1 : e8m0_nan));
}

int sign_bit_of(DType integer) {
  return integer == I4 || integer == I2 ? 1 << (bits_of(integer) - 1) : 0;
}

/// Integers wrap. ONNX leaves a float that is out of range undefined, and its reference gives 0.
Expr encode_integer(X x, DType to) {
  const int count = 1 << bits_of(to);
  const Expr whole = cast(x, I32);
  const Expr fits = less_equal(-sign_bit_of(to), whole) & less(whole, count - sign_bit_of(to));
  return (is_float(x.dtype()) ? select(fits, whole, 0) : whole) & (count - 1);
}

Expr encoded_bits(X given, DType to, bool saturate, std::string_view round_mode) {
  if (narrow_integers.contains(to)) return encode_integer(given, to);
  const Expr x = cast(given, bytes_of(given.dtype()) == 8 ? F64 : F32);
  if (to == F8E8M0) return encode_e8m0(x, saturate, round_mode);
  return Format::of(to).encode(x, saturate);
}

int64_t fields_in_a_byte(DType dtype) {
  if (bits_of(dtype) > 4) fail("{} does not share a byte", name_of(dtype));
  return 8 / bits_of(dtype);
}

void infer_unpack_stream(Inference& in) {
  const DType to = in.attributes.dtype("to");
  const Shape& shape = in.attributes.sizes("shape");
  if (in.shape() != Shape{ceil_div(product(shape), fields_in_a_byte(to))})
    fail("{} does not hold {}", in.type().str(), Type{to, shape}.str());
  in.result(to, shape);
}

Expr unpack_stream(const Element& e) {
  const DType to = e.result().dtype;
  const int64_t fields = fields_in_a_byte(to);
  const Size position = flatten(e.index, e.result().shape);
  const Expr byte = cast(e.read(0, {floor_div(position, fields)}), I32);
  const Expr field = shift_right(byte, cast(floor_mod(position, fields) * bits_of(to), I32));
  return bitcast(cast(field & ((1 << bits_of(to)) - 1), U8), to);
}

void infer_pack_planes(Inference& in) {
  Shape shape = in.shape();
  Size& size = shape[normal_axis(in.attributes.integer("axis"), in.type().rank())];
  size = ceil_div(size, fields_in_a_byte(in.dtype()));
  in.result(U8, shape);
}

Expr pack_planes(const Element& e) {
  const int64_t axis = normal_axis(e.attributes().integer("axis"), e.result().rank());
  const int bits = bits_of(e.node.input()->dtype());
  Expr byte = Expr::integer(I32, 0);
  Index source = e.index;
  for (int shift = 0; shift < 8; shift += bits, source[axis] += e.result().shape[axis]) {
    const Expr code = e.load(0, as_exprs(source), less(source[axis], e.shape()[axis]));
    byte = byte | shift_left(cast(bitcast(code, U8), I32) & ((1 << bits) - 1), shift);
  }
  return cast(byte, U8);
}

}  // namespace

Expr decode_narrow(const Expr& x) {
  const Expr bits = cast(bitcast(x, U8), I32);
  if (x.dtype() == F8E8M0) return decode_e8m0(bits);
  if (narrow_floats.contains(x.dtype())) return Format::of(x.dtype()).decode(bits);
  const int sign = sign_bit_of(x.dtype());
  return ((bits & ((1 << bits_of(x.dtype())) - 1)) ^ sign) - sign;
}

Expr encode_narrow(const Expr& x, DType to, bool saturate, std::string_view round_mode) {
  return bitcast(cast(encoded_bits(x, to, saturate, round_mode), U8), to);
}

void define_narrow_types(Registry& ops) {
  // Elements of under a byte, from the stream of bits that ONNX stores them as.
  ops.op("UnpackStream")
      .input("X", {U8})
      .attribute("to", AttributeKind::DType)
      .attribute("shape", AttributeKind::Ints)
      .infer(infer_unpack_stream)
      .element(unpack_stream)
      .packing();

  // Cuts `axis` into a plane for each field of a byte. Unlike a stream, a plane unpacks with one
  // shift for a whole vector.
  ops.op("PackPlanes")
      .input("X", narrow_types)
      .attribute("axis", AttributeKind::Int)
      .infer(infer_pack_planes)
      .element(pack_planes)
      .packing();

  ops.op("Decode").input("X", narrow_types).elementwise(decode_narrow);

  ops.op("Encode")
      .input("X", numeric | boolean)
      .attribute("to", AttributeKind::DType)
      .attribute("saturate", Size(1))
      .attribute("round_mode", std::string("up"))
      .elementwise([](const Element& e) {
        const Attributes& given = e.attributes();
        return encode_narrow(e[0], given.dtype("to"), given.integer("saturate") != 0,
                             given.text("round_mode"));
      });

  // A kernel holds a bool as one bit, so it has no byte to reinterpret.
  ops.op("BitCast")
      .input("X", numeric | narrow_types | string_ids)
      .attribute("to", AttributeKind::DType)
      .elementwise([](const Element& e) {
        const DType to = e.attributes().dtype("to");
        if (!(numeric | narrow_types).contains(to)) fail("cannot reinterpret as {}", name_of(to));
        return bitcast(e[0], to);
      });
}

}  // namespace tenon
