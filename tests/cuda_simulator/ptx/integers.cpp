// Integer arithmetic, logic and bit fields. Signed overflow wraps, by -fwrapv.
#include <algorithm>

#include "ptx/lanes.h"
#include "ptx/numbers.h"

namespace simulator {
namespace {

template <class T>
constexpr u32 width = 8 * sizeof(T);
template <class T>
using Unsigned = std::make_unsigned_t<T>;
template <class T>
using Doubled = std::conditional_t<
    sizeof(T) == 8, std::conditional_t<std::is_signed_v<T>, __int128_t, __uint128_t>,
    std::conditional_t<sizeof(T) == 4, std::conditional_t<std::is_signed_v<T>, s64, u64>,
                       std::conditional_t<std::is_signed_v<T>, s32, u32>>>;

// The handler for `type`, from a lambda that is written in terms of T.
#define ON_INTEGER(type, ...) for_integer(type, []<class T>() { return lanewise(__VA_ARGS__); })
// An instruction whose operands and result all have its type.
#define UNIFORM(arity, ...) \
  [](Decoder& d) { uniform(d, arity, [](Type type) { return ON_INTEGER(type, __VA_ARGS__); }); }

void uniform(Decoder& d, int arity, Handler (*handler)(Type)) {
  const Type type = d.type();
  Registers sources;
  for (int i = 1; i <= arity; ++i) sources.push_back(d.source(i, type));
  d.assign(d.compute(handler(type), type.bits, sources));
}

/// Logic also takes predicates, whose lanes hold 0 or 1.
template <class Function>
void logic(Decoder& d) {
  const Type type = d.type();
  const Handler handler = type.bits == 64 ? lanewise([](u64 a, u64 b) { return Function()(a, b); })
                                          : lanewise([](u32 a, u32 b) { return Function()(a, b); });
  d.assign(d.compute(handler, type.bits, {d.source(1, type), d.source(2, type)}));
}

void invert(Decoder& d) {
  const Type type = d.type();
  const Handler handler = type == pred ? lanewise([](bool p) { return !p; })
                                       : ON_INTEGER(type, [](T a) -> T { return ~a; });
  d.assign(d.compute(handler, type.bits, {d.source(1, type)}));
}

Register product(Decoder& d, Type type) {
  const Registers factors = {d.source(1, type), d.source(2, type)};
  if (d.has("lo")) {
    return d.compute(ON_INTEGER(type, [](T a, T b) -> T { return a * b; }), type.bits, factors);
  }
  if (d.has("hi")) {
    return d.compute(ON_INTEGER(type, [](T a, T b) -> T { return Doubled<T>{a} * b >> width<T>; }),
                     type.bits, factors);
  }
  if (!d.has("wide") || type.bits == 64) d.refuse("needs .lo, .hi or, below 64 bits, .wide");
  return d.compute(ON_INTEGER(type, [](T a, T b) { return Lane<Doubled<T>>(Doubled<T>{a} * b); }),
                   2 * type.bits, factors);
}

void multiply_add(Decoder& d) {
  const Register part = product(d, d.type());
  const Type type{Type::Bits, part.bits};
  d.assign(d.compute(ON_INTEGER(type, [](T a, T b) -> T { return a + b; }), type.bits,
                     {part, d.source(3, type)}));
}

/// `addc` and `subc` take in the flag, which is a carry or a borrow, and `.cc` gives out the next.
template <class Function>
void add_or_subtract(Decoder& d, bool takes_flag) {
  const Type type = d.type();
  const Registers sources = {d.source(1, type), d.source(2, type),
                             takes_flag ? d.carry() : d.constant(0)};
  const Register result = d.compute(
      ON_INTEGER(type, [](T a, T b, u32 flag) -> T { return Function()(a, T(b + flag)); }),
      type.bits, sources);
  if (d.has("cc")) {
    const Type bits{Type::Bits, type.bits};
    d.emit(ON_INTEGER(bits,
                      [](T a, T b, u32 flag) {
                        return Function()(Doubled<T>{a}, Doubled<T>{b} + flag) >> width<T> != 0;
                      }),
           {d.carry()}, sources);
  }
  d.assign(result);
}

/// The ISA leaves division by zero to the machine, and it does not trap.
template <class T>
T quotient(T a, T b) {
  if (b == 0) return ~T{0};
  return std::is_signed_v<T> && b == T(-1) ? -a : a / b;
}

template <class T>
T shift_right(T a, u32 count) {
  if (std::is_signed_v<T>) return a >> std::min(count, width<T> - 1);
  return count < width<T> ? a >> count : 0;
}

void shift(Decoder& d, bool left) {
  const Type type = d.type();
  const Handler handler =
      left ? ON_INTEGER(type, [](T a, u32 n) -> T { return n < width<T> ? a << n : 0; })
           : ON_INTEGER(type, [](T a, u32 n) { return shift_right(a, n); });
  d.assign(d.compute(handler, type.bits, {d.source(1, type), d.source(2, b32)}));
}

void funnel_shift(Decoder& d) {
  const Type type = d.type();
  const int direction = d.choice({"l", "r"}), mode = d.choice({"clamp", "wrap"});
  if (direction < 0 || mode < 0) d.refuse("needs a direction and a mode");
  const Register count = d.compute(mode == 0 ? lanewise([](u32 n) { return std::min(n, 32U); })
                                             : lanewise([](u32 n) { return n & 31; }),
                                   32, {d.source(3, b32)});
  const Handler handler =
      direction == 0
          ? lanewise(
                [](u32 a, u32 b, u32 n) -> u32 { return (u64{b} << 32 | a) << (n & 63) >> 32; })
          : lanewise([](u32 a, u32 b, u32 n) -> u32 { return (u64{b} << 32 | a) >> (n & 63); });
  d.assign(d.compute(handler, 32, {d.source(1, type), d.source(2, type), count}));
}

template <class T>
T extract_field(T a, u8 start, u8 length) {
  if (length == 0) return 0;
  const T shifted = shift_right(a, start);
  if (length >= width<T>) return shifted;
  const u32 unused = width<T> - length;
  return static_cast<T>(shifted << unused) >> unused;
}

template <class T>
T insert_field(T field, T base, u8 start, u8 length) {
  if (start >= width<T>) return base;
  const T mask = (length >= width<T> ? ~T{0} : (T{1} << length) - 1) << start;
  return (base & ~mask) | (field << start & mask);
}

u32 permute_bytes(u32 a, u32 b, u32 selectors) {
  u32 result = 0;
  for (int i = 0; i < 4; ++i) {
    const u32 selector = selectors >> 4 * i;
    const u32 byte = ((selector & 4) != 0 ? b : a) >> 8 * (selector & 3) & 0xff;
    result |= ((selector & 8) != 0 ? (byte >> 7) * 0xff : byte) << 8 * i;
  }
  return result;
}

u32 look_up_logic(u32 a, u32 b, u32 c, u32 table) {
  u32 result = 0;
  for (int row = 0; row < 8; ++row) {
    const auto literal = [row](u32 value, int bit) { return (row & bit) != 0 ? value : ~value; };
    result |= literal(a, 4) & literal(b, 2) & literal(c, 1) & -(table >> row & 1);
  }
  return result;
}

template <class T>
T reverse_bits(T a) {
  Unsigned<T> result = 0;
  for (u32 bit = 0; bit < width<T>; ++bit) result = result << 1 | (a >> bit & 1);
  return result;
}

void count_bits(Decoder& d, Handler (*handler)(Type)) {
  const Type type = d.type();
  d.assign(d.compute(handler(type), 32, {d.source(1, type)}));
}

template <class A, class B>
Handler dot_of_bytes() {
  return lanewise([](u32 a, u32 b, u32 sum) {
    for (int bit = 0; bit < 32; bit += 8)
      sum += static_cast<A>(a >> bit) * static_cast<B>(b >> bit);
    return sum;
  });
}

void dot_product(Decoder& d) {
  const bool a_signed = d.type().kind == Type::Signed, b_signed = d.type().kind == Type::Signed;
  const Handler handler = a_signed ? (b_signed ? dot_of_bytes<s8, s8>() : dot_of_bytes<s8, u8>())
                                   : (b_signed ? dot_of_bytes<u8, s8>() : dot_of_bytes<u8, u8>());
  d.assign(d.compute(handler, 32, {d.source(1, b32), d.source(2, b32), d.source(3, b32)}));
}

void compare(Decoder& d) {
  const Type type = d.type();
  Registers sides = {d.source(1, type), d.source(2, type)};
  int relation = d.choice({"lt", "le", "gt", "ge", "eq", "ne"});
  if (relation < 0 && type.kind == Type::Unsigned) relation = d.choice({"lo", "ls", "hi", "hs"});
  if (relation < 0 || (relation < 4 && type.kind == Type::Bits)) d.refuse("unknown comparison");
  if (relation == 2 || relation == 3) std::swap(sides[0], sides[1]);
  const Handler less = ON_INTEGER(type, [](T a, T b) { return a < b; });
  const Handler at_most = ON_INTEGER(type, [](T a, T b) { return a <= b; });
  const std::array handlers = {less,
                               at_most,
                               less,
                               at_most,
                               ON_INTEGER(type, [](T a, T b) { return a == b; }),
                               ON_INTEGER(type, [](T a, T b) { return a != b; })};
  assign_comparison(d, d.compute(handlers[relation], 1, sides));
}

void add_bit_instructions(Instructions& table) {
  table["and"] = logic<std::bit_and<>>;
  table["or"] = logic<std::bit_or<>>;
  table["xor"] = logic<std::bit_xor<>>;
  table["not"] = invert;
  table["shl"] = [](Decoder& d) { shift(d, true); };
  table["shr"] = [](Decoder& d) { shift(d, false); };
  table["shf"] = funnel_shift;
  table["brev"] = UNIFORM(1, [](T a) { return reverse_bits(a); });
  table["prmt"] = UNIFORM(3, [](T a, T b, T c) -> T { return permute_bytes(a, b, c); });
  table["lop3"] =
      UNIFORM(4, [](T a, T b, T c, T rows) -> T { return look_up_logic(a, b, c, rows); });
  table["popc"] = [](Decoder& d) {
    count_bits(d, [](Type type) {
      return ON_INTEGER(type, [](T a) { return std::popcount<Unsigned<T>>(a); });
    });
  };
  table["clz"] = [](Decoder& d) {
    count_bits(d, [](Type type) {
      return ON_INTEGER(type, [](T a) { return std::countl_zero<Unsigned<T>>(a); });
    });
  };
  table["bfe"] = [](Decoder& d) {
    const Type type = d.type();
    d.assign(d.compute(ON_INTEGER(type, [](T a, u8 at, u8 n) { return extract_field(a, at, n); }),
                       type.bits, {d.source(1, type), d.source(2, b32), d.source(3, b32)}));
  };
  table["bfi"] = [](Decoder& d) {
    const Type type = d.type();
    d.assign(d.compute(
        ON_INTEGER(type, [](T a, T b, u8 at, u8 n) { return insert_field(a, b, at, n); }),
        type.bits, {d.source(1, type), d.source(2, type), d.source(3, b32), d.source(4, b32)}));
  };
}

}  // namespace

void assign_comparison(Decoder& d, Register holds) {
  const int connective = d.choice({"and", "or", "xor"});
  const auto combined = [&](Register value) {
    if (connective < 0) return value;
    const std::array handlers = {lanewise([](u32 a, u32 b) { return a & b; }),
                                 lanewise([](u32 a, u32 b) { return a | b; }),
                                 lanewise([](u32 a, u32 b) { return a ^ b; })};
    return d.compute(handlers[connective], 1, {value, d.source(3, pred)});
  };
  const auto results = d.members(0);
  const Register first = combined(holds);
  if (results.size() == 2) {
    d.assign(results[1], combined(d.compute(lanewise([](bool p) { return !p; }), 1, {holds})));
  }
  d.assign(results[0], first);
}

void add_integer_instructions(Instructions& table) {
  table["add"] = [](Decoder& d) { add_or_subtract<std::plus<>>(d, false); };
  table["addc"] = [](Decoder& d) { add_or_subtract<std::plus<>>(d, true); };
  table["sub"] = [](Decoder& d) { add_or_subtract<std::minus<>>(d, false); };
  table["subc"] = [](Decoder& d) { add_or_subtract<std::minus<>>(d, true); };
  table["div"] = UNIFORM(2, [](T a, T b) { return quotient(a, b); });
  table["rem"] = UNIFORM(2, [](T a, T b) -> T { return b == 0 ? ~T{0} : a - quotient(a, b) * b; });
  table["min"] = UNIFORM(2, [](T a, T b) { return a < b ? a : b; });
  table["max"] = UNIFORM(2, [](T a, T b) { return a < b ? b : a; });
  table["neg"] = UNIFORM(1, [](T a) -> T { return -a; });
  table["abs"] = UNIFORM(1, [](T a) -> T { return a > 0 ? a : -a; });
  table["mul"] = [](Decoder& d) { d.assign(product(d, d.type())); };
  table["mad"] = multiply_add;
  table["dp4a"] = dot_product;
  table["setp"] = compare;
  add_bit_instructions(table);
}

}  // namespace simulator
