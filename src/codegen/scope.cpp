#include "codegen/scope.h"

#include <algorithm>
#include <bit>
#include <unordered_set>

#include "codegen/math.h"
#include "codegen/reductions.h"
#include "support/error.h"

namespace tenon {
namespace {

/// Up to this stride, loading every element and picking some is faster than a gather.
constexpr int64_t max_shuffled_stride = 4;

/// Touches nothing outside the first and last element.
Val load_strided(const Ptr& first, int lanes, int stride) {
  const int lowest = std::min(0, (lanes - 1) * stride);
  const int span = (lanes - 1) * std::abs(stride) + 1;
  std::optional<Val> result;
  for (int covered = 0; covered < span; covered += lanes) {
    const int start = lowest + std::min(covered, span - lanes);
    const Val part = load(first + int64_t{start}, lanes);
    std::vector<int> picks(lanes);
    for (int i = 0; i < lanes; ++i) {
      const int in_part = i * stride - start;
      picks[i] = in_part >= 0 && in_part < lanes ? lanes + in_part : i;
    }
    result = pick_lanes(result.value_or(part), part, picks);
  }
  return result.value();
}

/// Such a size is far from overflow in any run that ends.
bool counts_iterations(const Size& size) {
  const Atom* atom = size.as_atom();
  return atom != nullptr &&
         (atom->kind == Atom::Kind::Axis ||
          (atom->kind == Atom::Kind::FloorDiv && counts_iterations(atom->operands[0])));
}

/// Whether the axis is only clamped or mirrored, as at the edges of a padded row.
bool is_mostly_a_run(const Size& offset, const Size& axis) {
  return std::ranges::all_of(offset.terms(), [&](const Size::Term& term) {
    return std::ranges::all_of(term.factors, [&](const auto& atom) {
      return (atom->axes & axis.axes()) == 0 ||
             (term.factors.size() == 1 && std::abs(term.coefficient) == 1 &&
              (atom->kind == Atom::Kind::Min || atom->kind == Atom::Kind::Max));
    });
  });
}

/// The one part of an offset that moves along the axis, if that shows each element several times.
std::optional<Size> repeating_part(const Size& offset, const Size& axis) {
  const Size moving = offset - substitute_axis(offset, axis, 0);
  const Atom* atom = moving.as_atom();
  const bool repeats = atom != nullptr && atom->kind == Atom::Kind::FloorDiv &&
                       atom->operands[0] == axis && atom->operands[1].is_constant() &&
                       atom->operands[1].constant() > 0;
  return repeats ? std::optional(moving) : std::nullopt;
}

/// Of an offset that is a sum of indices from data, each times a stride.
bool is_multiple(const Expr& offset, int64_t factor) {
  if (const Size* size = offset.as_size()) return floor_mod(*size, factor) == 0;
  const auto is = [&](const Expr& operand) { return is_multiple(operand, factor); };
  if (offset->kind == ExprKind::Add) return std::ranges::all_of(offset->operands, is);
  return offset->kind == ExprKind::Mul && std::ranges::any_of(offset->operands, is);
}

}  // namespace

Scope Scope::inner() const {
  Scope scope(builder_);
  scope.outer_ = this;
  scope.axes_ = axes_;
  scope.shifts_ = shifts_;
  scope.bound_ = bound_;
  scope.vector_axis_ = vector_axis_;
  scope.lanes_ = lanes_;
  scope.starts_at_multiple_ = starts_at_multiple_;
  scope.mask_ = mask_;
  scope.accumulators_ = accumulators_;
  scope.stored_rows_ = stored_rows_;
  return scope;
}

void Scope::bind(const Size& axis, const Val& value) {
  if (axis == 0) return;
  axes_[axis.as_atom()->id] = value;
  bound_ |= axis.axes();
}

void Scope::shift(const Size& axis, int64_t steps) { shifts_[axis.as_atom()->id] += steps; }

void Scope::define(const Expr& expr, const Val& value) {
  emitted_.emplace(expr.get(), std::pair(expr, value));
}

void Scope::define_along(const Expr& expr, const Size& axis, const Ptr& row) {
  stored_rows_.push_back({expr, axis, row});
}

Scope Scope::with(const Size& axis, const Val& value) const {
  Scope scope = inner();
  scope.bind(axis, value);
  return scope;
}

Scope Scope::with_lanes(const Size& axis, const Val& first, int lanes, const Mask& mask) const {
  Scope scope = with(axis, first);
  scope.vector_axis_ = axis;
  scope.lanes_ = lanes;
  scope.starts_at_multiple_ = false;
  scope.mask_ = mask;
  return scope;
}

Scope Scope::with_aligned_lanes(const Size& axis, const Val& first, int lanes) const {
  if (lanes == 1 || axis == 0) return with(axis, first);
  Scope scope = with_lanes(axis, first, lanes);
  scope.starts_at_multiple_ = true;
  return scope;
}

void Scope::for_lanes(const Size& axis, const Val& begin, const Val& end, int lanes,
                      const std::function<void(Scope&)>& body) const {
  const auto vector_at = [&](const Val& first, const Mask& mask) {
    Scope scope = with_lanes(axis, first, lanes, mask);
    body(scope);
  };
  const Val rest =
      floor_mod(extent_of(axis), lanes) == 0 ? builder_.integer(0) : (end - begin) & (lanes - 1);
  builder_.for_range(begin, end - rest, lanes, [&](const Val& first) { vector_at(first, {}); });
  builder_.if_else(0 < rest, [&] { vector_at(end - rest, first_lanes(rest, lanes)); });
}

const Val* Scope::find(const Expr& expr) const {
  for (const Scope* scope = this; scope != nullptr; scope = scope->outer_) {
    const auto found = scope->emitted_.find(expr.get());
    if (found != scope->emitted_.end()) return &found->second.second;
  }
  return nullptr;
}

Val Scope::operator()(const Expr& expr) {
  if (const Val* known = find(expr)) return *known;
  const Val value = emit(expr);
  define(expr, value);
  return value;
}

void Scope::hoist(const Expr& expr) {
  std::unordered_set<const ExprNode*> seen;
  const auto visit = [&](auto& self, const Expr& part) -> void {
    if (!seen.insert(part.get()).second) return;
    if ((part->free_axes & ~bound_) == 0) {
      (*this)(part);
      return;
    }
    for (const Expr& operand : part->operands) self(self, operand);
  };
  visit(visit, expr);
}

void store_together(std::span<Scope> scopes, const Expr& target, const Expr& value) {
  const bool rounds = target.dtype() == DType::BF16;
  const bool is_cast = value->kind == ExprKind::Cast && value->operands[0].dtype() == DType::F32;
  const Expr& unrounded = rounds && is_cast ? value->operands[0] : value;
  std::vector<Val> values;
  for (Scope& scope : scopes) values.push_back(splat(scope(unrounded), scope.lanes()));
  if (rounds) values = round_to_bf16(values);
  for (std::size_t i = 0; i < scopes.size(); ++i) scopes[i].store(target, values[i]);
}

Val Scope::emit(const Expr& expr) {
  for (const StoredRow& row : stored_rows_) {
    if (row.expr.get() == expr.get() && row.axis == vector_axis_)
      return load(row.elements + scalar(row.axis), lanes_, mask_);
  }
  const auto operand = [&](std::size_t i) { return (*this)(expr->operands[i]); };
  switch (expr->kind) {
    case ExprKind::Number: return builder_.number(expr->number, expr.dtype());
    case ExprKind::Integer: return convert(evaluate(expr->size, true), expr.dtype());
    case ExprKind::Load: return emit_load(expr);
    case ExprKind::Accumulator: return accumulators_.at(expr->slot);
    case ExprKind::Negate: return -operand(0);
    case ExprKind::Cast: return convert(operand(0), expr.dtype());
    case ExprKind::Reduce: return emit_reduction(*this, expr);
    case ExprKind::Checked: return emit_checked(expr);
    case ExprKind::Bitcast: {
      const DType from = expr->operands[0].dtype();
      const Val bits = half_floats.contains(from) ? narrow(operand(0), from) : operand(0);
      return half_floats.contains(expr.dtype()) ? widen(bits, expr.dtype())
                                                : reinterpret(bits, expr.dtype());
    }
    default: break;
  }
  // One at a time, so that the order of the code does not depend on the C++ compiler.
  std::vector<Val> values;
  values.reserve(expr->operands.size());
  for (const Expr& part : expr->operands) values.push_back((*this)(part));
  if (expr->kind == ExprKind::Select) return select(values[0], values[1], values[2]);
  if (expr->kind != ExprKind::Call) return binary(expr->kind, values[0], values[1]);
  return emit_function(expr->function, values[0],
                       values.size() > 1 ? Mask(values[1]) : std::nullopt);
}

std::optional<Size> Scope::lane_stride(const Expr& access) const {
  if (varies(access->operands[0])) return std::nullopt;
  return stride_along(access->size, vector_axis_);
}

bool Scope::is_aligned_run(const Expr& access, int64_t bytes) const {
  const int64_t elements = bytes / bytes_of(access.dtype());
  return starts_at_multiple_ && elements > 1 && lanes_ % elements == 0 &&
         lane_stride(access) == Size(1) &&
         builder_.operand(access->slot, access.dtype()).alignment >= bytes &&
         floor_mod(substitute_axis(access->size, vector_axis_, 0), elements) == 0 &&
         is_multiple(access->operands[0], elements);
}

Ptr Scope::address(const Expr& access) {
  const Ptr base = builder_.operand(access->slot, access.dtype());
  const Val offset = (*this)(access->operands[0]);
  int64_t bytes = base.alignment;
  while (bytes > 1 && !is_aligned_run(access, bytes)) bytes /= 2;
  return (base + (scalar(access->size) + offset)).aligned(bytes);
}

Val Scope::emit_load(const Expr& expr) {
  const Ptr base = builder_.operand(expr->slot, expr.dtype());
  const Val offset = (*this)(expr->operands[0]);
  const Val guard = (*this)(expr->operands[1]);
  // Under a guard that is the same for all lanes, zeros are read in the place of the operand.
  const auto start = [&] {
    const Ptr first = address(expr);
    return guard.lanes == 1 && !guard.constant()
               ? select(guard, first, builder_.zeros(base.dtype, lanes_))
               : first;
  };
  if (guard.constant() == 0)
    return splat(builder_.number(0, expr.dtype()), varies(expr) ? lanes_ : 1);
  if (!varies(expr) || lanes_ == 1) return load(start());

  const Mask guarded = guard.constant() ? mask_ : Mask(mask_ ? *mask_ & guard : guard);
  const auto contiguous = [&] { return load(start(), lanes_, guard.lanes == 1 ? mask_ : guarded); };
  const auto scattered = [&] {
    return gather(base, splat(evaluate(expr->size, true) + offset, lanes_), guarded);
  };
  const std::optional<Size> stride = lane_stride(expr);
  if (stride && stride->is_constant() && !guarded && *stride != 1 && *stride != 0 &&
      std::abs(stride->constant()) <= max_shuffled_stride) {
    return load_strided(start(), lanes_, static_cast<int>(stride->constant()));
  }
  if (!stride && !varies(expr->operands[0]) && is_mostly_a_run(expr->size, vector_axis_)) {
    const Val places = splat(evaluate(expr->size, true), lanes_);
    const Val is_out_of_line = !equal(places, scalar(expr->size) + builder_.lane_numbers(lanes_));
    const Var result(splat(builder_.number(0, expr.dtype()), lanes_));
    builder_.if_else(
        any_lane(mask_ ? is_out_of_line & *mask_ : is_out_of_line),
        [&] { result.set(scattered()); }, [&] { result.set(contiguous()); });
    return result;
  }
  if (!stride && !mask_ && guard.lanes == 1 && !varies(expr->operands[0]) &&
      can_load_permuted(base, lanes_)) {
    if (const std::optional<Size> moving = repeating_part(expr->size, vector_axis_))
      return load_permuted(start(), evaluate(*moving, true) - scalar(*moving));
  }
  if (!stride && !guarded)
    return gather_nearby(base, splat(evaluate(expr->size, true) + offset, lanes_));
  if (!stride || !stride->range().contains(1)) return scattered();
  if (*stride == 1) return contiguous();
  const Var result(splat(builder_.number(0, expr.dtype()), lanes_));
  builder_.if_else(
      equal(scalar(*stride), 1), [&] { result.set(contiguous()); },
      [&] { result.set(scattered()); });
  return result;
}

void Scope::store(const Expr& target, const Val& value) {
  const Ptr base = builder_.operand(target->slot, target.dtype());
  const Val offset = (*this)(target->operands[0]);
  if (lanes_ == 1 || lane_stride(target) == Size(1)) {
    tenon::store(address(target), splat(value, lanes_), mask_);
  } else {
    scatter(base, splat(evaluate(target->size, true) + offset, lanes_), splat(value, lanes_),
            mask_);
  }
}

Val Scope::emit_checked(const Expr& expr) {
  const Val given = (*this)(expr->operands[0]);
  const Val extent = scalar(expr->size);
  const Val index = select(given < 0, given + extent, given);
  Val is_outside = (index < 0) | (extent <= index);
  if (mask_ && is_outside.lanes > 1) is_outside = is_outside & *mask_;
  builder_.return_if(any_lane(is_outside), expr->slot + 1);
  return index;
}

Val Scope::evaluate(const Size& size, bool across_lanes) const {
  // The terms without a loop axis become one argument, which the runtime works out.
  Size fixed = size.constant();
  std::optional<Val> sum;
  for (const Size::Term& term : size.terms()) {
    Size weight = term.coefficient;
    std::optional<Val> product;
    std::vector<const Atom*> varying;
    for (const auto& atom : term.factors) {
      if (atom->axes == 0) {
        weight *= Size::of(atom);
        continue;
      }
      varying.push_back(atom.get());
    }
    if (varying.size() == 1 && varying[0]->kind == Atom::Kind::Axis) {
      const auto shift = shifts_.find(varying[0]->id);
      if (shift != shifts_.end()) fixed += weight * shift->second;
      product = position_of(*varying[0], across_lanes);
      if (const std::optional<int64_t> known = product->constant()) {
        weight *= *known;
        product.reset();
      }
    } else {
      for (const Atom* atom : varying) {
        const Val factor = evaluate(*atom, across_lanes);
        product = product ? *product * factor : factor;
      }
    }
    if (!product) {
      fixed += weight;
      continue;
    }
    if (weight != 1) product = *product * builder_.size(weight);
    sum = sum ? *sum + *product : *product;
  }
  if (!sum) return builder_.size(fixed);
  // The constant comes last, so that sizes which differ only in it share all the rest.
  for (const Size& rest : {fixed - fixed.constant(), Size(fixed.constant())}) {
    if (rest != 0) sum = *sum + builder_.size(rest);
  }
  return *sum;
}

Val Scope::position_of(const Atom& axis, bool across_lanes) const {
  const Val first = axes_.at(axis.id);
  const bool is_vector = across_lanes && lanes_ > 1 && axis.axes == vector_axis_.axes();
  return is_vector ? first + builder_.lane_numbers(lanes_) : first;
}

Val Scope::evaluate(const Atom& atom, bool across_lanes) const {
  if (atom.kind == Atom::Kind::Axis) {
    const auto shift = shifts_.find(atom.id);
    return position_of(atom, across_lanes) + (shift == shifts_.end() ? 0 : shift->second);
  }
  std::vector<Val> values;
  values.reserve(atom.operands.size());
  for (const Size& operand : atom.operands) values.push_back(evaluate(operand, across_lanes));
  const Val& a = values[0];
  const Val& b = values[1];
  switch (atom.kind) {
    case Atom::Kind::Min: return min(a, b);
    case Atom::Kind::Max: return max(a, b);
    case Atom::Kind::IfZero: return select(equal(a, 0), b, values[2]);
    case Atom::Kind::FloorDiv: break;
    default: throw InternalError("a broadcast size depends on a loop");
  }
  const auto divisor = static_cast<std::uint64_t>(b.constant().value_or(0));
  if (std::has_single_bit(divisor) && divisor <= INT64_MAX) return a >> std::countr_zero(divisor);
  if (atom.operands[0].range().min >= 0 && atom.operands[1].range().min >= 0) {
    const auto fits_a_word = [](const Size& size) { return size.range().max <= UINT32_MAX; };
    if (builder_.machine().has_narrow_registers && b.constant() &&
        std::ranges::all_of(atom.operands, fits_a_word)) {
      return convert(quotient(convert(a, DType::U32), convert(b, DType::U32)), DType::I64);
    }
    return counts_iterations(atom.operands[0]) && atom.operands[1].axes() == 0
               ? quotient(a, atom.operands[1])
               : quotient(a, max(b, 1));
  }
  const Val truncated = a / b;
  const Val is_too_high =
      (!equal(truncated * b, a)) & (!equal(b, 0)) & binary(ExprKind::Xor, a < 0, b < 0);
  return truncated - convert(is_too_high, DType::I64);
}

}  // namespace tenon
