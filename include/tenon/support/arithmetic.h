// Integer arithmetic on sizes, in which overflow is an error.
#pragma once

#include <cstdint>

#include "tenon/error.h"

namespace tenon {

using std::int64_t;

class Overflow : public Error {
 public:
  Overflow() : Error("a size does not fit in 64 bits") {}
};

inline int64_t checked_add(int64_t a, int64_t b) {
  int64_t sum = 0;
  if (__builtin_add_overflow(a, b, &sum)) throw Overflow();
  return sum;
}

inline int64_t checked_mul(int64_t a, int64_t b) {
  int64_t product = 0;
  if (__builtin_mul_overflow(a, b, &product)) throw Overflow();
  return product;
}

/// Rounds down. Dividing by zero gives zero, so that the sizes of empty tensors stay defined.
inline int64_t floor_div(int64_t a, int64_t b) {
  if (b == 0) return 0;
  if (b == -1) return checked_mul(a, -1);
  return a / b - (a % b != 0 && (a < 0) != (b < 0) ? 1 : 0);
}

inline int64_t ceil_div(int64_t a, int64_t b) { return floor_div(checked_add(a, b - 1), b); }
inline int64_t round_up(int64_t a, int64_t multiple) {
  return checked_mul(ceil_div(a, multiple), multiple);
}

}  // namespace tenon
