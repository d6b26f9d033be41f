// Floating-point arithmetic. Where the ISA allows an approximation, the result here is the host's
// best. Half precision is computed in f64 and rounded once more.
#include <cmath>

#include "ptx/lanes.h"
#include "ptx/numbers.h"

namespace simulator {
namespace {

// The handler for each type, from a lambda that is written in terms of T.
#define ON_FLOAT(...) \
  [](Type type) { return for_float(type, []<class T>() { return lanewise(__VA_ARGS__); }); }

/// The product of two halves is exact in f64, and may lie midway between two halves. An addend too
/// small for f64 to notice must still break that tie, so the sum is rounded to odd.
double fma_of_halves(double a, double b, double c) {
  const double product = a * b, sum = product + c, added = sum - product;
  const double error = (product - (sum - added)) + (c - added);
  if (error == 0 || !std::isfinite(sum) || (std::bit_cast<u64>(sum) & 1) != 0) return sum;
  return std::nextafter(sum, error * INFINITY);
}

struct Arithmetic {
  /// Which modifiers say how exact it is.
  enum Precision { Exact, MayRound, MustRound, RoundOrApproximate, Approximate };
  int arity;
  Precision precision;
  Handler (*handler)(Type);

  void operator()(Decoder& d) const {
    const Type type = d.type();
    const Rounding rounding = take_precision(d);
    Registers sources;
    for (int i = 1; i <= arity; ++i) sources.push_back(d.source(i, type));
    if (type.is_half()) return d.assign(on_halves(d, type, sources));

    const bool flushes = d.has("ftz") && type == f32;
    for (Register& source : sources) source = flushes ? flush(d, source) : source;
    Register result = compute_rounded(d, rounding, handler(type), type.bits, sources);
    if (flushes) result = flush(d, result);
    d.assign(type == f32 && d.has("sat") ? saturate(d, result) : result);
  }

  Rounding take_precision(Decoder& d) const {
    if (precision == Exact) return Rounding::Unstated;
    if (precision >= RoundOrApproximate && d.choice({"approx", "full"}) >= 0) {
      return Rounding::Unstated;
    }
    if (precision == Approximate) d.refuse("needs .approx");
    const Rounding rounding = rounding_of(d);
    if (rounding == Rounding::Unstated && precision != MayRound) d.refuse("needs a rounding mode");
    return rounding;
  }

  Register on_halves(Decoder& d, Type type, Registers sources) const {
    if (type.kind == Type::BFloat && precision == MayRound) d.require_target(90);
    const bool rectifies = d.has("relu");
    const auto one = [&](Registers halves) {
      for (Register& half : halves) {
        half = d.compute(lanewise([](float a) { return double{a}; }), 64,
                         {widen_half(d, half, type.kind)});
      }
      const Handler fused =
          lanewise([](double a, double b, double c) { return fma_of_halves(a, b, c); });
      const Register exact = d.compute(arity == 3 ? fused : handler(f64), 64, halves);
      return narrow_to_half(d, rectifies ? rectify(d, exact) : exact, type.kind, Rounding::Nearest);
    };
    const Register low = one(sources);
    if (!type.is_pair) return low;
    for (Register& source : sources) source = upper_half(d, source);
    return join_halves(d, low, one(sources));
  }
};

/// A NaN gives way to a number, and -0 is less than +0.
template <bool Greater, class T>
T extreme(T a, T b) {
  const auto x = std::bit_cast<Lane<T>>(a), y = std::bit_cast<Lane<T>>(b);
  const T of_equals = std::bit_cast<T>(Greater ? x & y : x | y);
  const T chosen = (Greater ? a > b : a < b) || std::isnan(b) ? a : b;
  return a == b ? of_equals : chosen;
}

template <bool Greater>
void minimum_or_maximum(Decoder& d) {
  Handler (*handler)(Type) = ON_FLOAT([](T a, T b) { return extreme<Greater>(a, b); });
  if (d.has("NaN")) {
    handler =
        ON_FLOAT([](T a, T b) { return std::isunordered(a, b) ? NAN : extreme<Greater>(a, b); });
  }
  Arithmetic{2, Arithmetic::Exact, handler}(d);
}

/// Each comparison is the set of outcomes for which it holds.
enum Outcome : u32 { Less = 1, Equal = 2, Greater = 4, Unordered = 8 };

void compare(Decoder& d) {
  Type type = d.type();
  // In this order, the position of each is one less than its set of outcomes.
  const u32 outcomes = 1 + d.choice({"lt", "eq", "le", "gt", "ne", "ge", "num", "nan", "ltu", "equ",
                                     "leu", "gtu", "neu", "geu"});
  if (outcomes == 0 || type.is_pair) d.refuse("unknown comparison");
  if (type.kind == Type::BFloat) d.require_target(90);
  Registers sources = {d.source(1, type), d.source(2, type)};
  const bool flushes = type == f32 && d.has("ftz");
  for (Register& source : sources) {
    if (type.is_half()) source = widen_half(d, source, type.kind);
    if (flushes) source = flush(d, source);
  }
  sources.push_back(d.constant(outcomes));
  const auto handler = ON_FLOAT([](T a, T b, u32 wanted) {
    const u32 outcome = (a < b ? Less : 0U) | (a == b ? Equal : 0U) | (a > b ? Greater : 0U);
    return ((outcome == 0 ? Unordered : outcome) & wanted) != 0;
  });
  assign_comparison(d, d.compute(handler(type.is_half() ? f32 : type), 1, sources));
}

void test_property(Decoder& d) {
  const Type type = d.type();
  const std::array<Handler (*)(Type), 4> handlers = {
      ON_FLOAT([](T a) { return std::isfinite(a); }), ON_FLOAT([](T a) { return std::isinf(a); }),
      ON_FLOAT([](T a) { return !std::isnan(a); }), ON_FLOAT([](T a) { return std::isnan(a); })};
  const int property = d.choice({"finite", "infinite", "number", "notanumber"});
  d.assign(d.compute(property < 0 ? nullptr : handlers[property](type), 1, {d.source(1, type)}));
}

void copy_sign(Decoder& d) {
  const Type type = d.type();
  const auto handler =
      ON_FLOAT([](T sign, T a) { return std::bit_cast<Lane<T>>(std::copysign(a, sign)); });
  d.assign(d.compute(handler(type), type.bits, {d.source(1, type), d.source(2, type)}));
}

}  // namespace

void add_float_instructions(Instructions& table) {
  using enum Arithmetic::Precision;
  table["add"] = Arithmetic{2, MayRound, ON_FLOAT([](T a, T b) { return a + b; })};
  table["sub"] = Arithmetic{2, MayRound, ON_FLOAT([](T a, T b) { return a - b; })};
  table["mul"] = Arithmetic{2, MayRound, ON_FLOAT([](T a, T b) { return a * b; })};
  table["fma"] = table["mad"] =
      Arithmetic{3, MustRound, ON_FLOAT([](T a, T b, T c) { return std::fma(a, b, c); })};
  table["div"] = Arithmetic{2, RoundOrApproximate, ON_FLOAT([](T a, T b) { return a / b; })};
  table["rcp"] = Arithmetic{1, RoundOrApproximate, ON_FLOAT([](T a) { return 1 / a; })};
  table["sqrt"] = Arithmetic{1, RoundOrApproximate, ON_FLOAT([](T a) { return std::sqrt(a); })};
  table["rsqrt"] = Arithmetic{1, Approximate, ON_FLOAT([](T a) { return 1 / std::sqrt(a); })};
  table["ex2"] = Arithmetic{1, Approximate, ON_FLOAT([](T a) { return std::exp2(a); })};
  table["lg2"] = Arithmetic{1, Approximate, ON_FLOAT([](T a) { return std::log2(a); })};
  table["sin"] = Arithmetic{1, Approximate, ON_FLOAT([](T a) { return std::sin(a); })};
  table["cos"] = Arithmetic{1, Approximate, ON_FLOAT([](T a) { return std::cos(a); })};
  table["tanh"] = Arithmetic{1, Approximate, ON_FLOAT([](T a) { return std::tanh(a); })};
  table["neg"] = Arithmetic{1, Exact, ON_FLOAT([](T a) { return -a; })};
  table["abs"] = Arithmetic{1, Exact, ON_FLOAT([](T a) { return std::abs(a); })};
  table["min"] = minimum_or_maximum<false>;
  table["max"] = minimum_or_maximum<true>;
  table["setp"] = compare;
  table["testp"] = test_property;
  table["copysign"] = copy_sign;
}

}  // namespace simulator
