#include "ops/codes.h"

namespace tenon {

Codes Codes::of(const Term& x, const Ints& axes, DType to) {
  const Term wide = cast(x, DType::F32);
  const bool is_signed = to == DType::I8;
  const Term scales = reduce("ReduceMax", is_signed ? magnitude(wide) : wide, axes) /
                      (is_signed ? largest_code : UINT8_MAX);
  return {Quantisation{scales}.quantise(wide, to), scales};
}

Codes Codes::with_small_pairs(const Term& weights) {
  const Term wide = cast(weights, DType::F32);
  const Term even = pad_axis(wide, -2, 0, floor_mod(wide.size(-2), 2));
  const auto every_other = [&](int first) {
    return slice(even, -2, first, floor_div(even.size(-2), 2), 2);
  };
  const Ints depth = iota(0, wide.rank() - 1);
  const auto largest = [&](const Term& x) { return reduce("ReduceMax", magnitude(x), depth); };
  // Rounding the two adds at most 1 to their sum, which is then a whole number below 129.
  constexpr double largest_pair = 127.99;
  const Term first = every_other(0);
  const Term scales =
      max(largest(wide) / largest_code, largest(first + every_other(1)) / largest_pair);
  return {call("SmallPairs", Quantisation{scales}.quantise(wide, DType::I8)), scales};
}

Term Codes::centred() const {
  Quantisation by{codes.term(codes.builder().scalar(DType::I32, 1))};
  if (zero != 0) by.zero = codes.scalar(zero);
  return by.dequantise(codes);
}

}  // namespace tenon
