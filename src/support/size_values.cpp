#include "support/size_values.h"

#include <algorithm>

namespace tenon {

int64_t SizeValues::operator()(const Size& size) const {
  constexpr double most = 0x1p60;
  auto sum = static_cast<double>(size.constant());
  for (const Size::Term& term : size.terms()) {
    auto product = static_cast<double>(term.coefficient);
    for (const auto& atom : term.factors)
      product = std::clamp(product * static_cast<double>(value_of(atom)), -most, most);
    sum += product;
  }
  return static_cast<int64_t>(std::clamp(sum, -most, most));
}

int64_t SizeValues::value_of(const std::shared_ptr<const Atom>& atom) const {
  if (atom->kind == Atom::Kind::Axis) return 0;
  if (atom->kind == Atom::Kind::Symbol) {
    if (const auto set = symbols_.find(atom->name); set != symbols_.end()) return set->second;
    return guessed_[atom->name] = std::clamp(usual_, atom->range.min, atom->range.max);
  }
  if (const auto known = known_.find(atom); known != known_.end()) return known->second;
  std::vector<Size> operands;
  operands.reserve(atom->operands.size());
  for (const Size& operand : atom->operands) operands.emplace_back((*this)(operand));
  return known_[atom] = tenon::apply(atom->kind, operands).constant();
}

}  // namespace tenon
