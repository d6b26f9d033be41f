#include "compiler/size_program.h"

#include "support/error.h"

namespace tenon {

int SizeProgram::add_slot(int64_t value) {
  slots_.push_back(value);
  return static_cast<int>(slots_.size()) - 1;
}

int SizeProgram::emit(plan::SizeOp op, int a, int b, int c) {
  const int result = add_slot(0);
  instructions_->emplace_back(op, result, a, b, c);
  return result;
}

int SizeProgram::slot(const Size& size) {
  const Atom* atom = size.as_atom();
  if (size.is_constant() || (atom != nullptr && atom->kind == Atom::Kind::Symbol)) {
    if (!fixed_.contains(size)) fixed_[size] = add_slot(size.constant());
    return fixed_[size];
  }
  for (const auto& scope : scopes_) {
    if (const auto found = scope.find(size); found != scope.end()) return found->second;
  }
  const int result = atom != nullptr ? compute(*atom) : compute(size);
  return scopes_.back()[size] = result;
}

std::vector<int> SizeProgram::slots(std::span<const Size> sizes) {
  std::vector<int> result;
  for (const Size& size : sizes) result.push_back(slot(size));
  return result;
}

// Splits off the last term, or the last factor, so that sizes share their common beginnings.
int SizeProgram::compute(const Size& size) {
  const Size::Term& term = size.terms().back();
  const Size last_term = Size::sum_of({term}, 0);
  if (last_term != size) {
    const int rest = slot(size - last_term);
    return emit(plan::SizeOp::Add, rest, slot(last_term));
  }
  const bool is_scaled = term.coefficient != 1;
  const int rest = slot(
      Size::sum_of({{1, {term.factors.begin(), term.factors.end() - (is_scaled ? 0 : 1)}}}, 0));
  return emit(plan::SizeOp::Mul, rest,
              slot(is_scaled ? Size(term.coefficient) : Size::of(term.factors.back())));
}

int SizeProgram::compute(const Atom& atom) {
  const std::vector<int> operands = slots(atom.operands);
  switch (atom.kind) {
    case Atom::Kind::FloorDiv: return emit(plan::SizeOp::FloorDiv, operands[0], operands[1]);
    case Atom::Kind::Min: return emit(plan::SizeOp::Min, operands[0], operands[1]);
    case Atom::Kind::Max: return emit(plan::SizeOp::Max, operands[0], operands[1]);
    case Atom::Kind::IfZero:
      return emit(plan::SizeOp::IfZero, operands[0], operands[1], operands[2]);
    case Atom::Kind::Broadcast: break;
    default: throw InternalError("a loop axis has escaped from its kernel");
  }
  int result = operands[0];
  for (std::size_t i = 1; i < operands.size(); ++i) {
    result = emit(plan::SizeOp::IfZero, slot(atom.operands[i] - 1), result, operands[i]);
  }
  return result;
}

}  // namespace tenon
