#include "ops/quantisation.h"

#include "ops/builtin.h"
#include "ops/narrow_types.h"
#include "support/error.h"

namespace tenon {
namespace {

using enum DType;

/// Adding this to a small float rounds it to an integer, and leaves that integer in the low bits of
/// the sum. That takes half the instructions of rounding and converting.
constexpr double shifter = 0x1.8p23;

Expr number_in(const Expr& code, DType dtype) {
  return cast(narrow_types.contains(code.dtype()) ? decode_narrow(code) : code, dtype);
}

bool has_zero(const Element& e) { return e.node.inputs().size() > 2; }

Expr zero_of(const Element& e, DType dtype) {
  return has_zero(e) ? number_in(e[2], dtype) : cast(Expr::integer(I32, 0), dtype);
}

Expr dequantise(const Element& e) {
  const Expr scale = e[1];
  const Expr values = number_in(e[0], scale.dtype());
  return (has_zero(e) ? values - zero_of(e, scale.dtype()) : values) * scale;
}

Expr steps_of(const Element& e) { return cast(e[0] / e[1], F32); }

/// The code less its zero point, plus the shifter. A NaN gives the code 0.
Expr shifted_code(const Element& e) {
  const DType to = e.attributes().dtype("to");
  if (!small_codes.contains(to)) fail("{} is not a type of small codes", name_of(to));
  const Range codes = range_of(to);
  const Expr zero = zero_of(e, F32);
  const Expr low = Expr(codes.min) - zero;
  const Expr high = Expr(codes.max) - zero;
  Expr steps = steps_of(e);
  if (codes.min != 0) steps = select(is_nan(steps), -zero, steps);
  steps = select(less(low, steps), steps, low);
  return select(less(steps, high), steps, high) + shifter;
}

Expr quantise(const Element& e) {
  const DType to = e.attributes().dtype("to");
  if (small_codes.contains(to)) return cast(bitcast(shifted_code(e), I32) + zero_of(e, I32), to);
  if (!(integers | narrow_types).contains(to)) fail("cannot quantise to {}", name_of(to));
  Expr code = steps_of(e);
  if (!narrow_floats.contains(to)) code = call(MathFunction::Round, code);
  if (has_zero(e)) code = code + zero_of(e, F32);
  if (integers.contains(to)) return cast(code, to);
  if (narrow_integers.contains(to)) {
    const int count = 1 << bits_of(to);
    const int lowest = to == I4 || to == I2 ? -count / 2 : 0;
    code = min(max(code, lowest), lowest + count - 1);
  }
  return encode_narrow(code, to, e.attributes().integer("saturate") != 0, "up");
}

Terms operands(const Term& x, const Quantisation& by) {
  return by.zero ? Terms{x, by.scale, *by.zero} : Terms{x, by.scale};
}

}  // namespace

Quantisation Quantisation::of(const Term& result) {
  const Terms given = terms_of(result.builder(), result.value()->producer()->inputs());
  return {given.at(1), given.size() > 2 ? std::optional(given[2]) : std::nullopt};
}

Term Quantisation::dequantise(const Term& codes, bool allows_bytes) const {
  return call("Dequantise", operands(codes, *this), {{"allows_bytes", Size(allows_bytes ? 1 : 0)}});
}

Term Quantisation::quantise(const Term& x, DType to, bool saturate) const {
  return call("Quantise", operands(x, *this), {{"to", to}, {"saturate", Size(saturate ? 1 : 0)}});
}

Term Quantisation::round_to_codes(const Term& x, DType to) const {
  return call("RoundToCodes", operands(x, *this), {{"to", to}});
}

Terms quantise_dynamically(const Term& x) {
  const auto extreme = [&](std::string_view op) { return reshape(reduce(op, flat(x), {0}), {}); };
  const Term low = min(extreme("ReduceMin"), x.scalar(0));
  const Term high = max(extreme("ReduceMax"), x.scalar(0));
  const Term scale = where(equal(low, high), x.scalar(1), (high - low) / 255);
  const Term zero = Quantisation{scale}.quantise(-low, U8);
  return {Quantisation{scale, zero}.quantise(x, U8), scale, zero};
}

Term unpack_fields(const Term& bytes, int64_t axis, int64_t bits) {
  if (bits == 8) return cast(bytes, I32);
  if (bits != 1 && bits != 2 && bits != 4) fail("fields of {} bits are not supported", bits);
  axis = normal_axis(axis, bytes.rank());
  const Term shifts = cast(iota(bytes.builder(), 8 / bits), I32) * static_cast<double>(bits);
  const Term fields = call("ShiftRight", {cast(unsqueeze(bytes, {axis + 1}), I32),
                                          along(shifts, 0, bytes.rank() - axis)});
  Shape shape = bytes.shape();
  shape[axis] *= 8 / bits;
  return reshape(call("BitwiseAnd", {fields, fields.scalar((1 << bits) - 1)}), shape);
}

void define_quantisation(Registry& ops) {
  const DTypeSet codes = numeric | narrow_types;
  ops.op("Dequantise")
      .input("codes", codes)
      .input("scale", {F32, F64, I32})
      .input("zero", codes)
      .optional()
      .attribute("allows_bytes", Size(0))
      .elementwise(dequantise);

  // Its operand, with the promise that `Codes::with_small_pairs` states.
  ops.op("SmallPairs").input("codes", {I8}).elementwise([](const Expr& x) { return x; });

  const auto quantising = [&](const char* name) {
    return ops.op(name)
        .input("X", numeric)
        .input("scale", "X")
        .input("zero", codes)
        .optional()
        .attribute("to", AttributeKind::DType);
  };
  quantising("Quantise").attribute("saturate", Size(1)).elementwise(quantise);
  quantising("RoundToCodes").elementwise([](const Element& e) {
    return shifted_code(e) - shifter;
  });
}

}  // namespace tenon
