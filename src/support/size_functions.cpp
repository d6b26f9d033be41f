// Division, min, max and choice on sizes. Each simplifies what it can and makes an atom otherwise.
#include <algorithm>
#include <cmath>
#include <numeric>

#include "support/error.h"
#include "tenon/support/size.h"

namespace tenon {
namespace {

using Term = Size::Term;
using Kind = Atom::Kind;

constexpr int64_t free_count_range = 1 << 16;
constexpr double least_typical_count = 4;

Size make_atom(Kind kind, std::vector<Size> operands, Range range, double typical) {
  if (range.min == range.max) return range.min;
  Atom atom;
  atom.kind = kind;
  atom.range = range;
  // The guess for a symbol is small, and a long signal's frames must not come out as none at all.
  const bool is_a_free_count = range.min >= 0 && range.max > free_count_range;
  atom.typical = is_a_free_count ? std::max(typical, least_typical_count) : typical;
  atom.hash = static_cast<std::size_t>(kind);
  for (const Size& operand : operands) {
    atom.axes |= operand.axes();
    atom.hash = hash_combine(atom.hash, operand.hash());
  }
  atom.operands = std::move(operands);
  return Size::of(std::make_shared<const Atom>(std::move(atom)));
}

const Atom* atom_of_kind(const Size& size, Kind kind) {
  const Atom* atom = size.as_atom();
  return atom != nullptr && atom->kind == kind ? atom : nullptr;
}

/// Sizes that are never above `size`, each with one atom replaced by a bound of its own.
std::vector<Size> lower_bounds(const Size& size) {
  std::vector<Size> bounds;
  for (const Term& term : size.terms()) {
    const std::shared_ptr<const Atom>& atom = term.factors.back();
    const Size weight =
        Size::sum_of({{term.coefficient, {term.factors.begin(), term.factors.end() - 1}}}, 0);
    const bool rising = weight.range().min >= 0;
    const bool falling = weight.range().max <= 0;
    const auto with = [&](const Size& bound) { return size + weight * (bound - Size::of(atom)); };
    if (atom->kind == Kind::Axis && falling) return {with(atom->operands[0] - 1)};
    if ((atom->kind == Kind::Min && falling) || (atom->kind == Kind::Max && rising)) {
      for (const Size& operand : atom->operands) bounds.push_back(with(operand));
    }
  }
  return bounds;
}

bool known_non_negative(const Size& size, int& budget) {
  if (size.range().min >= 0) return true;
  if (size.range().max < 0 || --budget < 0) return false;
  return std::ranges::any_of(lower_bounds(size),
                             [&](const Size& bound) { return known_non_negative(bound, budget); });
}

std::optional<Term> divide_term(Term dividend, const Term& divisor) {
  if (divisor.coefficient == -1) {
    dividend.coefficient = checked_mul(dividend.coefficient, -1);
  } else if (dividend.coefficient % divisor.coefficient == 0) {
    dividend.coefficient /= divisor.coefficient;
  } else {
    return std::nullopt;
  }
  for (const auto& factor : divisor.factors) {
    const auto found = std::ranges::find_if(
        dividend.factors, [&](const auto& atom) { return compare(*atom, *factor) == 0; });
    if (found == dividend.factors.end()) return std::nullopt;
    dividend.factors.erase(found);
  }
  return dividend;
}

struct Division {
  Size quotient;
  Size remainder;
};

/// Long division: `a == quotient * b + remainder`.
Division divide(const Size& a, const Size& b) {
  const Term leading = b.is_constant() ? Term{b.constant(), {}} : b.terms().back();
  Division result{b.is_constant() ? floor_div(a.constant(), b.constant()) : 0, 0};
  while (true) {
    result.remainder = a - result.quotient * b;
    std::optional<Term> step;
    for (const Term& term : result.remainder.terms()) {
      if (auto part = divide_term(term, leading)) step = std::move(part);
    }
    if (!step) return result;
    result.quotient += Size::sum_of({*step}, 0);
  }
}

Size floor_div_atom(const Size& a, const Size& b) {
  const Range top = a.range();
  const Range bottom = b.range();
  Range range;
  if (bottom.min >= 0) {
    const int64_t least = std::max<int64_t>(bottom.min, 1);
    const int64_t most = bottom.min == 0 ? INT64_MAX : bottom.max;
    if (top.min != INT64_MIN) range.min = floor_div(top.min, top.min < 0 ? least : most);
    if (top.max != INT64_MAX) range.max = top.max < 0 ? 0 : floor_div(top.max, least);
  }
  return make_atom(Kind::FloorDiv, {a, b}, range,
                   b.typical() == 0 ? 0 : std::floor(a.typical() / b.typical()));
}

/// `a / b` for a constant `b > 1` that divides no term of `a`.
Size floor_div_by_constant(const Size& a, int64_t b) {
  int64_t common = b;
  for (const Term& term : a.terms()) common = std::gcd(common, term.coefficient % b);
  if (common > 1) {
    return floor_div(divide(a, common).quotient, Size(b / common));
  }
  // Nested divisions become one, which keeps the sizes of a deep convolutional network short.
  const Atom* inner = atom_of_kind(a - a.constant(), Kind::FloorDiv);
  if (inner != nullptr && inner->operands[1].is_constant() && inner->operands[1].constant() > 0) {
    const Size& first = inner->operands[1];
    return floor_div(inner->operands[0] + first * a.constant(), first * b);
  }
  return floor_div_atom(a, b);
}

std::vector<Size> sorted(const Size& a, const Size& b) {
  return a < b ? std::vector{a, b} : std::vector{b, a};
}

}  // namespace

bool known_at_most(const Size& a, const Size& b) {
  if (a == b || a.range().max <= b.range().min) return true;
  if (a.range().min > b.range().max) return false;
  int budget = 24;
  try {
    return known_non_negative(b - a, budget);
  } catch (const Overflow&) {
    return false;
  }
}

Size floor_div(const Size& a, const Size& b) {
  if (a.is_constant() && b.is_constant()) return floor_div(a.constant(), b.constant());
  if (b == 1) return a;
  if (b == 0) return 0;
  const auto [quotient, remainder] = divide(a, b);
  if (remainder == 0 || (known_at_most(0, remainder) && known_at_most(remainder + 1, b))) {
    return quotient;
  }
  if (b.is_constant() && b.constant() > 0) {
    return quotient + floor_div_by_constant(remainder, b.constant());
  }
  return known_at_most(0, remainder) ? quotient + floor_div_atom(remainder, b)
                                     : floor_div_atom(a, b);
}

Size min(const Size& a, const Size& b) {
  if (known_at_most(a, b)) return a;
  if (known_at_most(b, a)) return b;
  const Range x = a.range();
  const Range y = b.range();
  return make_atom(Kind::Min, sorted(a, b), {std::min(x.min, y.min), std::min(x.max, y.max)},
                   std::min(a.typical(), b.typical()));
}

Size max(const Size& a, const Size& b) {
  if (known_at_most(a, b)) return b;
  if (known_at_most(b, a)) return a;
  const Range x = a.range();
  const Range y = b.range();
  return make_atom(Kind::Max, sorted(a, b), {std::max(x.min, y.min), std::max(x.max, y.max)},
                   std::max(a.typical(), b.typical()));
}

Size if_zero(const Size& test, const Size& then, const Size& otherwise) {
  if (test == 0) return then;
  if (!test.range().contains(0) || then == otherwise || (then == 0 && otherwise == test)) {
    return otherwise;
  }
  const Range x = then.range();
  const Range y = otherwise.range();
  return make_atom(Kind::IfZero, {test, then, otherwise},
                   {std::min(x.min, y.min), std::max(x.max, y.max)},
                   test.typical() == 0 ? then.typical() : otherwise.typical());
}

Size broadcast(const Size& a, const Size& b) {
  if (a == b || b == 1) return a;
  if (a == 1) return b;
  if (!a.range().contains(1)) return b.is_constant() ? b : a;
  if (!b.range().contains(1)) return b;

  // The operands are a set, so that broadcasting against one of them again changes nothing.
  std::set<Size> members;
  for (const Size& size : {a, b}) {
    if (const Atom* nested = atom_of_kind(size, Kind::Broadcast)) {
      members.insert(nested->operands.begin(), nested->operands.end());
    } else {
      members.insert(size);
    }
  }
  const Range x = a.range();
  const Range y = b.range();
  return make_atom(Kind::Broadcast, {members.begin(), members.end()},
                   {std::min(x.min, y.min), std::max(x.max, y.max)},
                   std::max(a.typical(), b.typical()));
}

Size apply(Atom::Kind kind, std::span<const Size> operands) {
  if (kind == Kind::Broadcast) {
    return std::accumulate(operands.begin(), operands.end(), Size(1), broadcast);
  }
  if (operands.size() != (kind == Kind::IfZero ? 3 : 2)) {
    fail("{} cannot take {} operands", name_of(kind), operands.size());
  }
  switch (kind) {
    case Kind::FloorDiv: return floor_div(operands[0], operands[1]);
    case Kind::Min: return min(operands[0], operands[1]);
    case Kind::Max: return max(operands[0], operands[1]);
    case Kind::IfZero: return if_zero(operands[0], operands[1], operands[2]);
    default: throw InternalError("symbols and axes are not functions");
  }
}

}  // namespace tenon
