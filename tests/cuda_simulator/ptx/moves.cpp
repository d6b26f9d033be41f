// Moves, selections and conversions between registers.
#include <algorithm>
#include <cfenv>
#include <cmath>

#include "ptx/lanes.h"
#include "ptx/numbers.h"

namespace simulator {
namespace {

constexpr u16 half_nan = 0x7fff;

void set_rounding(Decoder& d, Rounding rounding) {
  constexpr std::array modes = {FE_TONEAREST, FE_TOWARDZERO, FE_DOWNWARD, FE_UPWARD};
  d.emit([](Warp&, const Op& op, Mask) { std::fesetround(op.detail.number); }, {}, {},
         {modes[static_cast<int>(rounding)]});
}

u16 f16_of(float value) {
  return value == value ? std::bit_cast<u16>(static_cast<_Float16>(value)) : half_nan;
}

u16 bf16_of(float value, Rounding rounding) {
  const u32 bits = std::bit_cast<u32>(value);
  const bool away = rounding == ((bits >> 31) != 0 ? Rounding::Down : Rounding::Up);
  const u32 bias = rounding == Rounding::Nearest ? 0x7fff + (bits >> 16 & 1) : away ? 0xffff : 0;
  return value == value ? (bits + bias) >> 16 : half_nan;
}

/// Rounds to odd, after which a rounding to fewer bits is as good as a single one.
float sticky_float(double value) {
  const auto nearest = static_cast<float>(value);
  if (nearest == value || value != value) return nearest;
  const u32 overshot = std::abs(nearest) > std::abs(value) ? 1 : 0;
  return std::bit_cast<float>((std::bit_cast<u32>(nearest) - overshot) | 1);
}

/// Fills the lane of an integer of 8 or 16 bits with its sign.
Register extend(Decoder& d, Register value, Type type) {
  if (type.bits >= 32) return value;
  const bool is_signed = type.kind == Type::Signed;
  const Handler of_byte =
      is_signed ? lanewise([](s8 a) { return a; }) : lanewise([](u8 a) { return a; });
  const Handler of_half =
      is_signed ? lanewise([](s16 a) { return a; }) : lanewise([](u16 a) { return a; });
  return d.compute(type.bits == 8 ? of_byte : of_half, 32, {value});
}

Register widen_integer(Decoder& d, Register value, Type type) {
  if (type.bits == 64) return value;
  return d.compute(type.kind == Type::Signed ? lanewise([](s32 a) { return s64{a}; })
                                             : lanewise([](u32 a) { return u64{a}; }),
                   64, {extend(d, value, type)});
}

Register narrow_integer(Decoder& d, Register value, Type type) {
  if (type.bits == 64) return value;
  if (value.bits == 64) value = d.compute(lanewise([](u64 a) -> u32 { return a; }), 32, {value});
  return extend(d, value, type);
}

/// The least and greatest values of an integer type, as operands.
std::pair<Register, Register> limits(Decoder& d, Type type) {
  const bool is_signed = type.kind == Type::Signed;
  const u64 greatest = ~u64{0} >> (64 - type.bits + (is_signed ? 1 : 0));
  return {d.constant(is_signed ? ~greatest : 0, 64), d.constant(greatest, 64)};
}

Register integer_to_integer(Decoder& d, Register value, Type from, Type to) {
  if (d.has("sat")) {
    const auto [least, greatest] = limits(d, to);
    const Handler clamp = from.kind == Type::Signed
                              ? lanewise([](s64 a, s64 low, u64 high) -> u64 {
                                  return a < 0 ? std::max(a, low) : std::min<u64>(a, high);
                                })
                              : lanewise([](u64 a, s64, u64 high) { return std::min(a, high); });
    return narrow_integer(d, d.compute(clamp, 64, {widen_integer(d, value, from), least, greatest}),
                          to);
  }
  if (to.bits == 64) return widen_integer(d, value, from);
  return narrow_integer(d, from.bits < to.bits ? extend(d, value, from) : value, to);
}

/// Empty without one of `.rni`, `.rzi`, `.rmi` and `.rpi`.
std::optional<Register> round_to_integral(Decoder& d, Register value) {
  const int mode = d.choice({"rni", "rzi", "rmi", "rpi"});
  if (mode < 0) return std::nullopt;
  const Handler handler = for_float({Type::Float, value.bits}, []<class T>() {
    return lanewise([](T a) { return std::nearbyint(a); });
  });
  return compute_rounded(d, static_cast<Rounding>(mode), handler, value.bits, {value});
}

Register as_double(Decoder& d, Register value) {
  return value.bits == 64 ? value
                          : d.compute(lanewise([](float a) { return double{a}; }), 64, {value});
}

Register float_to_integer(Decoder& d, Register value, Type from, Type to) {
  const auto integral = round_to_integral(d, value);
  if (!integral) d.refuse("needs a mode of rounding to an integer");
  d.has("sat");  // These always saturate.
  const auto [least, greatest] = limits(d, to);
  const u64 of_nan = from.bits == 64 || to.bits == 64 ? u64{1} << (to.bits - 1) : 0;
  const Handler clamp = lanewise([](double a, s64 low, u64 high, u64 nan) -> u64 {
    if (a != a) return nan;
    if (a >= static_cast<double>(high)) return high;
    if (a <= static_cast<double>(low)) return low;
    return a < 0 ? static_cast<s64>(a) : static_cast<u64>(a);
  });
  const Registers sources = {as_double(d, *integral), least, greatest, d.constant(of_nan, 64)};
  return narrow_integer(d, d.compute(clamp, 64, sources), to);
}

Rounding stated_rounding(Decoder& d) {
  const Rounding rounding = rounding_of(d);
  if (rounding == Rounding::Unstated) d.refuse("needs a rounding mode");
  return rounding;
}

Register integer_to_float(Decoder& d, Register value, Type from, Type to) {
  const Rounding rounding = stated_rounding(d);
  // Narrow integers fit an s32 and u32 fits an s64, which the host converts in any rounding mode.
  const bool is_short = from.bits < 32 || from == Type{Type::Signed, 32};
  const Type held =
      is_short ? Type{Type::Signed, 32} : Type{from.bits < 64 ? Type::Signed : from.kind, 64};
  value = is_short ? extend(d, value, from) : widen_integer(d, value, from);
  const Handler handler =
      to == f32
          ? for_integer(held, []<class T>() { return lanewise([](T a) -> float { return a; }); })
          : for_integer(held, []<class T>() { return lanewise([](T a) -> double { return a; }); });
  value = compute_rounded(d, rounding, handler, to == f32 ? 32 : 64, {value});
  return to.is_half() ? narrow_to_half(d, value, to.kind, rounding) : value;
}

Register float_to_float(Decoder& d, Register value, Type from, Type to) {
  if (from == to) value = round_to_integral(d, value).value_or(value);
  if (to == f64) return as_double(d, value);
  if (to.is_half()) {
    const Rounding rounding = from.bits > 16 ? stated_rounding(d) : rounding_of(d);
    return narrow_to_half(d, d.has("relu") ? rectify(d, value) : value, to.kind, rounding);
  }
  if (from != f64) return value;
  return compute_rounded(d, stated_rounding(d), lanewise([](double a) -> float { return a; }), 32,
                         {value});
}

void convert_pair(Decoder& d, Type to) {
  const Rounding rounding = stated_rounding(d);
  const bool rectifies = d.has("relu");
  const auto half = [&](int index) {
    const Register value = d.source(index, f32);
    return narrow_to_half(d, rectifies ? rectify(d, value) : value, to.kind, rounding);
  };
  d.assign(join_halves(d, half(2), half(1)));
}

void convert(Decoder& d) {
  const Type to = d.type(), from = d.type();
  if (to.kind == Type::Bits || from.kind == Type::Bits || from.is_pair) d.refuse("unknown types");
  if (to.is_pair && from == f32) return convert_pair(d, to);
  if ((to.kind == Type::BFloat && from != f32) || (from.kind == Type::BFloat && to != f32)) {
    d.require_target(90);
  }
  const bool flushes = (from == f32 || to == f32) && d.has("ftz");
  Register value = d.truncated_source(d.operand(1), from);
  if (from.is_half()) value = widen_half(d, value, from.kind);
  if (flushes && from == f32) value = flush(d, value);
  if (from.is_float()) {
    value =
        to.is_float() ? float_to_float(d, value, from, to) : float_to_integer(d, value, from, to);
  } else {
    value = to.is_float() ? integer_to_float(d, value, from, to)
                          : integer_to_integer(d, value, from, to);
  }
  if (flushes && to == f32) value = flush(d, value);
  if (to == f32 && d.has("sat")) value = saturate(d, value);
  d.assign_extended(d.operand(0), value, to);
}

void pack(Decoder& d, Type type) {
  const size_t count = d.members(1).size();
  Registers parts = d.sources(1, {Type::Bits, type.bits / static_cast<int>(count)}, count);
  const auto join = [&](Register low, Register high) {
    if (low.bits == 16) return join_halves(d, low, high);
    if (low.bits != 32) d.refuse("unknown packing");
    return d.compute(lanewise([](u32 a, u32 b) { return u64{b} << 32 | a; }), 64, {low, high});
  };
  if (count == 4) parts = {join(parts[0], parts[1]), join(parts[2], parts[3])};
  if (parts.size() != 2) d.refuse("unknown packing");
  d.assign(join(parts[0], parts[1]));
}

void unpack(Decoder& d, Type type) {
  const auto parts = d.members(0);
  const int bits = type.bits / parts.size();
  const Handler handler = type.bits == 64 ? lanewise([](u64 a, u32 n) -> u32 { return a >> n; })
                                          : lanewise([](u32 a, u32 n) { return a >> n; });
  for (size_t i = 0; i < parts.size(); ++i) {
    d.assign(parts[i], d.compute(handler, bits, {d.source(1, type), d.constant(i * bits)}));
  }
}

void move(Decoder& d) {
  const Type type = d.type();
  if (d.operand(0).kind == Operand::List) return unpack(d, type);
  if (d.operand(1).kind == Operand::List) return pack(d, type);
  d.assign(d.source(1, type));
}

void select(Decoder& d) {
  const Type type = d.type();
  const Handler handler = type.bits == 64
                              ? lanewise([](u64 a, u64 b, bool p) { return p ? a : b; })
                              : lanewise([](u32 a, u32 b, bool p) { return p ? a : b; });
  d.assign(
      d.compute(handler, type.bits, {d.source(1, type), d.source(2, type), d.source(3, pred)}));
}

}  // namespace

Rounding rounding_of(Decoder& d) {
  return static_cast<Rounding>(d.choice({"rn", "rz", "rm", "rp"}));
}

Register compute_rounded(Decoder& d, Rounding rounding, Handler handler, int bits,
                         const Registers& sources) {
  if (rounding <= Rounding::Nearest) return d.compute(handler, bits, sources);
  set_rounding(d, rounding);
  const Register result = d.compute(handler, bits, sources);
  set_rounding(d, Rounding::Nearest);
  return result;
}

Register flush(Decoder& d, Register value) {
  return d.compute(lanewise([](u32 a) { return (a & 0x7f800000) == 0 ? a & 0x80000000 : a; }), 32,
                   {value});
}

Register saturate(Decoder& d, Register value) {
  return d.compute(lanewise([](float a) { return a > 0 ? std::min(a, 1.0F) : 0.0F; }), 32, {value});
}

Register rectify(Decoder& d, Register value) {
  const Handler handler = for_float({Type::Float, value.bits}, []<class T>() {
    return lanewise([](T a) { return a <= 0 ? T{0} : a; });
  });
  return d.compute(handler, value.bits, {value});
}

Register widen_half(Decoder& d, Register value, Type::Kind kind) {
  return d.compute(kind == Type::BFloat ? lanewise([](u32 a) { return a << 16; })
                                        : lanewise([](u16 a) { return float_of_f16(a); }),
                   32, {value});
}

Register narrow_to_half(Decoder& d, Register value, Type::Kind kind, Rounding rounding) {
  rounding = std::max(rounding, Rounding::Nearest);
  if (value.bits == 64) {
    value = d.compute(lanewise([](double a) { return sticky_float(a); }), 32, {value});
  }
  if (kind == Type::Float) {
    return compute_rounded(d, rounding, lanewise([](float a) { return f16_of(a); }), 16, {value});
  }
  return d.compute(lanewise([](float a, Rounding mode) { return bf16_of(a, mode); }), 16,
                   {value, d.constant(static_cast<u64>(rounding))});
}

Register upper_half(Decoder& d, Register pair) {
  return d.compute(lanewise([](u32 a) { return a >> 16; }), 16, {pair});
}

Register join_halves(Decoder& d, Register low, Register high) {
  return d.compute(lanewise([](u32 a, u32 b) { return (a & 0xffff) | b << 16; }), 32, {low, high});
}

void add_move_instructions(Instructions& table) {
  table["mov"] = move;
  table["selp"] = select;
  table["cvt"] = convert;
}

}  // namespace simulator
