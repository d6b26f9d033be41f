// Symbolic integers, for dimensions, strides and the index arithmetic of kernels.
//
// A Size is an immutable polynomial over atoms, kept in a canonical order, so that equal
// polynomials compare equal. `==` therefore means "equal for all values of the symbols", and `!=`
// only "not known to be equal".
#pragma once

#include <compare>
#include <functional>
#include <memory>
#include <optional>
#include <set>
#include <span>
#include <string>
#include <vector>

#include "tenon/support/arithmetic.h"
#include "tenon/support/dtype.h"

namespace tenon {

/// The largest size along one axis of an input. It lets a size pass through an int32 unchanged.
inline constexpr int64_t max_dimension = INT32_MAX;

/// A set of loop axes, one bit for each id.
using AxisSet = std::uint64_t;
inline constexpr int max_axes = 64;

struct Atom;

class Size {
 public:
  struct Term {
    int64_t coefficient;
    std::vector<std::shared_ptr<const Atom>> factors;
  };

  Size() = default;
  Size(int64_t value) : constant_(value) {}
  /// A value that is bound at run time. Symbols of one name are one symbol.
  static Size symbol(std::string name, Range range = {0, max_dimension});
  /// The counter of a loop, which runs from zero to below `extent`.
  static Size axis(int id, Size extent);
  static Size of(std::shared_ptr<const Atom> atom);
  static Size sum_of(std::vector<Term> terms, int64_t constant);

  bool is_constant() const { return polynomial_ == nullptr; }
  /// The constant term, which is the whole value if `is_constant`.
  int64_t constant() const { return constant_; }
  std::span<const Term> terms() const;
  /// Null unless the size is exactly one atom.
  const Atom* as_atom() const;

  Range range() const;
  AxisSet axes() const;
  /// A plausible value, for cost models.
  double typical() const;
  std::size_t hash() const;
  /// For a message. A long formula gives way to an example, such as "(4 when height=128)".
  std::string str() const;

  friend std::strong_ordering operator<=>(const Size& a, const Size& b);
  friend bool operator==(const Size& a, const Size& b) { return (a <=> b) == 0; }

 private:
  struct Polynomial;
  int64_t constant_ = 0;
  std::shared_ptr<const Polynomial> polynomial_;
};

struct Atom {
  enum class Kind : std::uint8_t { Symbol, FloorDiv, Min, Max, IfZero, Broadcast, Axis };

  Kind kind = Kind::Symbol;
  std::string name;            ///< of a symbol
  int id = 0;                  ///< of an axis
  std::vector<Size> operands;  ///< for an axis, its extent
  Range range;
  AxisSet axes = 0;
  double typical = 0;
  std::size_t hash = 0;
};

std::strong_ordering compare(const Atom& a, const Atom& b);

Size operator+(const Size& a, const Size& b);
Size operator-(const Size& a, const Size& b);
Size operator*(const Size& a, const Size& b);
inline Size operator-(const Size& a) { return 0 - a; }
inline Size& operator+=(Size& a, const Size& b) { return a = a + b; }
inline Size& operator*=(Size& a, const Size& b) { return a = a * b; }

Size floor_div(const Size& a, const Size& b);
inline Size ceil_div(const Size& a, const Size& b) { return floor_div(a + b - 1, b); }
inline Size floor_mod(const Size& a, const Size& b) { return a - b * floor_div(a, b); }
Size min(const Size& a, const Size& b);
Size max(const Size& a, const Size& b);
Size if_zero(const Size& test, const Size& then, const Size& otherwise);
inline Size if_negative(const Size& test, const Size& then, const Size& otherwise) {
  return if_zero(min(test, 0), otherwise, then);
}
/// Whichever is not 1. The caller makes sure that they are equal if neither is.
Size broadcast(const Size& a, const Size& b);
/// Applies the function that `kind` names.
Size apply(Atom::Kind kind, std::span<const Size> operands);
/// "min", "floor_div" and so on, as in the text form.
std::string_view name_of(Atom::Kind kind);

/// Whether `a <= b` for all values of the symbols and axes. False may mean "not known".
bool known_at_most(const Size& a, const Size& b);

inline const Size& extent_of(const Size& axis) { return axis.as_atom()->operands[0]; }

/// Replaces each symbol and axis for which `replacement` has an answer.
Size substitute(const Size& size,
                const std::function<std::optional<Size>(const Atom&)>& replacement);
Size substitute_axis(const Size& size, const Size& axis, const Size& replacement);
/// How much `size` grows when `axis` grows by one, if that does not depend on any axis.
std::optional<Size> stride_along(const Size& size, const Size& axis);
void collect_symbols(const Size& size, std::set<std::string>& names);

/// A statement about sizes, which holds when `violation` is zero.
struct Condition {
  Size violation;

  bool is_certain() const { return violation == 0; }
  bool is_impossible() const { return !violation.range().contains(0); }
};

Condition equals(const Size& a, const Size& b);
inline Condition at_most(const Size& a, const Size& b) { return {max(a - b, 0)}; }
inline Condition non_zero(const Size& a) { return {if_zero(a, 1, 0)}; }
inline Condition either(const Condition& a, const Condition& b) {
  return {if_zero(a.violation, 0, b.violation)};
}

inline std::size_t hash_combine(std::size_t seed, std::size_t value) {
  return (seed ^ (seed >> 29) ^ value) * 0x9e3779b97f4a7c15ULL + 1;
}

}  // namespace tenon
