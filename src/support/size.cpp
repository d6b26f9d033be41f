// The polynomial itself: canonical form, ranges and substitution.
#include "tenon/support/size.h"

#include <algorithm>
#include <array>
#include <unordered_map>
#include <unordered_set>

#include "support/error.h"

namespace tenon {

/// The terms that are not constant, and what is known of their sum.
struct Size::Polynomial {
  std::vector<Term> terms;
  Range range{0, 0};
  AxisSet axes = 0;
  double typical = 0;
  std::size_t hash = 0;
};

namespace {

using Term = Size::Term;

// In a range, the extremes of int64 stand for "unbounded".
int64_t saturate(__int128 value) {
  return static_cast<int64_t>(std::clamp<__int128>(value, INT64_MIN, INT64_MAX));
}

Range operator+(Range a, Range b) {
  return {a.min == INT64_MIN || b.min == INT64_MIN ? INT64_MIN : saturate(__int128{a.min} + b.min),
          a.max == INT64_MAX || b.max == INT64_MAX ? INT64_MAX : saturate(__int128{a.max} + b.max)};
}

Range operator*(Range a, Range b) {
  const auto times = [](int64_t x, int64_t y) {
    const bool unbounded = x == INT64_MIN || x == INT64_MAX || y == INT64_MIN || y == INT64_MAX;
    return saturate(__int128{saturate(__int128{x} * y)} * (unbounded ? 2 : 1));
  };
  const auto [low, high] = std::minmax(
      {times(a.min, b.min), times(a.min, b.max), times(a.max, b.min), times(a.max, b.max)});
  return {low, high};
}

/// Graded lexicographic order, under which polynomial division terminates.
std::strong_ordering compare_factors(const Term& a, const Term& b) {
  if (const auto order = a.factors.size() <=> b.factors.size(); order != 0) return order;
  for (std::size_t i = 0; i < a.factors.size(); ++i) {
    if (const auto order = compare(*a.factors[i], *b.factors[i]); order != 0) return order;
  }
  return std::strong_ordering::equal;
}

/// Atoms are shared, so both walks below remember where they have been.
class Substitution {
 public:
  explicit Substitution(const std::function<std::optional<Size>(const Atom&)>& replacement)
      : replacement_(replacement) {}

  Size operator()(const Size& size) {
    Size sum = size.constant();
    for (const Term& term : size.terms()) {
      Size product = term.coefficient;
      for (const auto& factor : term.factors) product *= replace(factor);
      sum += product;
    }
    return sum;
  }

 private:
  Size replace(const std::shared_ptr<const Atom>& atom) {
    if (atom->kind == Atom::Kind::Symbol || atom->kind == Atom::Kind::Axis) {
      return replacement_(*atom).value_or(Size::of(atom));
    }
    if (const auto found = done_.find(atom.get()); found != done_.end()) return found->second;
    std::vector<Size> operands;
    operands.reserve(atom->operands.size());
    for (const Size& operand : atom->operands) operands.push_back((*this)(operand));
    return done_[atom.get()] =
               operands == atom->operands ? Size::of(atom) : tenon::apply(atom->kind, operands);
  }

  const std::function<std::optional<Size>(const Atom&)>& replacement_;
  std::unordered_map<const Atom*, Size> done_;
};

void collect(const Size& size, std::set<std::string>& names,
             std::unordered_set<const Atom*>& seen) {
  for (const Term& term : size.terms()) {
    for (const auto& atom : term.factors) {
      if (atom->kind == Atom::Kind::Symbol) {
        names.insert(atom->name);
      } else if (seen.insert(atom.get()).second) {
        for (const Size& operand : atom->operands) collect(operand, names, seen);
      }
    }
  }
}

}  // namespace

Size Size::symbol(std::string name, Range range) {
  constexpr int64_t typical_size = 64;
  Atom atom;
  atom.hash = std::hash<std::string>{}(name);
  atom.name = std::move(name);
  atom.range = range;
  atom.typical = static_cast<double>(std::clamp(typical_size, range.min, range.max));
  return of(std::make_shared<const Atom>(std::move(atom)));
}

Size Size::axis(int id, Size extent) {
  ensure(id >= 0 && id < max_axes, "a kernel has too many loops");
  Atom atom;
  atom.kind = Atom::Kind::Axis;
  atom.id = id;
  const int64_t most = extent.range().max;
  atom.range = {0, most == INT64_MAX ? most : std::max<int64_t>(most - 1, 0)};
  atom.axes = AxisSet{1} << id;
  atom.hash = hash_combine(id, extent.hash());
  atom.operands = {std::move(extent)};
  return of(std::make_shared<const Atom>(std::move(atom)));
}

Size Size::of(std::shared_ptr<const Atom> atom) { return sum_of({{1, {std::move(atom)}}}, 0); }

Size Size::sum_of(std::vector<Term> terms, int64_t constant) {
  std::ranges::sort(terms, [](const Term& a, const Term& b) { return compare_factors(a, b) < 0; });
  Polynomial sum;
  for (Term& term : terms) {
    if (term.factors.empty()) {
      constant = checked_add(constant, term.coefficient);
    } else if (!sum.terms.empty() && compare_factors(sum.terms.back(), term) == 0) {
      sum.terms.back().coefficient = checked_add(sum.terms.back().coefficient, term.coefficient);
    } else {
      sum.terms.push_back(std::move(term));
    }
  }
  std::erase_if(sum.terms, [](const Term& term) { return term.coefficient == 0; });
  for (const Term& term : sum.terms) {
    Range range{term.coefficient, term.coefficient};
    auto typical = static_cast<double>(term.coefficient);
    sum.hash = hash_combine(sum.hash, term.coefficient);
    for (const auto& atom : term.factors) {
      range = range * atom->range;
      typical *= atom->typical;
      sum.axes |= atom->axes;
      sum.hash = hash_combine(sum.hash, atom->hash);
    }
    sum.range = sum.range + range;
    sum.typical += typical;
  }
  Size result = constant;
  if (!sum.terms.empty()) result.polynomial_ = std::make_shared<const Polynomial>(std::move(sum));
  return result;
}

std::span<const Term> Size::terms() const {
  return polynomial_ ? std::span<const Term>(polynomial_->terms) : std::span<const Term>();
}

const Atom* Size::as_atom() const {
  if (constant_ != 0 || terms().size() != 1) return nullptr;
  const Term& term = terms()[0];
  return term.coefficient == 1 && term.factors.size() == 1 ? term.factors[0].get() : nullptr;
}

Range Size::range() const {
  const Range constant{constant_, constant_};
  return polynomial_ ? polynomial_->range + constant : constant;
}

AxisSet Size::axes() const { return polynomial_ ? polynomial_->axes : 0; }

double Size::typical() const {
  return static_cast<double>(constant_) + (polynomial_ ? polynomial_->typical : 0);
}

std::size_t Size::hash() const {
  return hash_combine(polynomial_ ? polynomial_->hash : 0, constant_);
}

std::strong_ordering compare(const Atom& a, const Atom& b) {
  if (&a == &b) return std::strong_ordering::equal;
  return std::tie(a.kind, a.id, a.name, a.hash, a.operands) <=>
         std::tie(b.kind, b.id, b.name, b.hash, b.operands);
}

std::strong_ordering operator<=>(const Size& a, const Size& b) {
  if (a.polynomial_ != b.polynomial_) {
    const auto order = std::lexicographical_compare_three_way(
        a.terms().begin(), a.terms().end(), b.terms().begin(), b.terms().end(),
        [](const Term& x, const Term& y) {
          const auto by_factors = compare_factors(x, y);
          return by_factors != 0 ? by_factors : x.coefficient <=> y.coefficient;
        });
    if (order != 0) return order;
  }
  return a.constant_ <=> b.constant_;
}

Size operator+(const Size& a, const Size& b) {
  if (a == 0) return b;
  if (b == 0) return a;
  const int64_t constant = checked_add(a.constant(), b.constant());
  if (a.is_constant() && b.is_constant()) return constant;
  std::vector<Term> terms(a.terms().begin(), a.terms().end());
  terms.insert(terms.end(), b.terms().begin(), b.terms().end());
  return Size::sum_of(std::move(terms), constant);
}

Size operator-(const Size& a, const Size& b) { return a == b ? Size(0) : a + b * -1; }

Size operator*(const Size& a, const Size& b) {
  if (a == 1) return b;
  if (b == 1) return a;
  const int64_t constant = checked_mul(a.constant(), b.constant());
  if (a.is_constant() && b.is_constant()) return constant;
  // Sums multiplied together grow exponentially; no real shape comes near this.
  constexpr std::size_t max_terms = 4096;
  if (a.terms().size() * b.terms().size() > max_terms) fail("a size expression is too complex");

  std::vector<Term> terms;
  for (const Term& x : a.terms()) {
    terms.push_back({checked_mul(x.coefficient, b.constant()), x.factors});
    for (const Term& y : b.terms()) {
      Term product{checked_mul(x.coefficient, y.coefficient), {}};
      std::ranges::merge(x.factors, y.factors, std::back_inserter(product.factors),
                         [](const auto& p, const auto& q) { return compare(*p, *q) < 0; });
      terms.push_back(std::move(product));
    }
  }
  for (const Term& y : b.terms()) {
    terms.push_back({checked_mul(y.coefficient, a.constant()), y.factors});
  }
  return Size::sum_of(std::move(terms), constant);
}

std::string_view name_of(Atom::Kind kind) {
  constexpr std::array names{"symbol", "floor_div", "min", "max", "if_zero", "broadcast", "axis"};
  return names.at(static_cast<std::size_t>(kind));
}

Size substitute(const Size& size,
                const std::function<std::optional<Size>(const Atom&)>& replacement) {
  return Substitution(replacement)(size);
}

Size substitute_axis(const Size& size, const Size& axis, const Size& replacement) {
  if ((size.axes() & axis.axes()) == 0) return size;
  return substitute(size, [&](const Atom& atom) {
    return atom.axes == axis.axes() ? std::optional(replacement) : std::nullopt;
  });
}

std::optional<Size> stride_along(const Size& size, const Size& axis) {
  std::vector<Term> stride;
  for (const Term& term : size.terms()) {
    Term rest{term.coefficient, {}};
    AxisSet others = 0;
    for (const auto& atom : term.factors) {
      if (atom->kind == Atom::Kind::Axis && atom->axes == axis.axes()) continue;
      rest.factors.push_back(atom);
      others |= atom->axes;
    }
    const std::size_t power = term.factors.size() - rest.factors.size();
    if (power > 1 || (others & axis.axes()) != 0 || (power == 1 && others != 0))
      return std::nullopt;
    if (power == 1) stride.push_back(std::move(rest));
  }
  return Size::sum_of(std::move(stride), 0);
}

void collect_symbols(const Size& size, std::set<std::string>& names) {
  if (size.is_constant()) return;
  std::unordered_set<const Atom*> seen;
  collect(size, names, seen);
}

Condition equals(const Size& a, const Size& b) { return {a < b ? b - a : a - b}; }

}  // namespace tenon
