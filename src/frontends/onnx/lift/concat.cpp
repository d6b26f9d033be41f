#include "frontends/onnx/lift/concat.h"

#include <algorithm>

#include "frontends/onnx/scope.h"

namespace tenon::onnx {
namespace {

/// Whether `x` may have no length on the axis, and sizes of its own on the others. The sizes of the
/// model's inputs do not count, since a cache among those must be joined just as it lies.
bool may_be_a_seed(const Import& import, const Terms& parts, const Term& x, int64_t axis) {
  if (!x.size(axis).range().contains(0)) return false;
  for (int64_t i = 0; i < x.rank(); ++i) {
    const auto differs = [&](const Term& other) { return other.size(i) != x.size(i); };
    if (i == axis || std::ranges::none_of(parts, differs)) continue;
    if (x.size(axis) == 0 || !import.follows_from_inputs(x.size(i))) return true;
  }
  return false;
}

/// That of the first part which has a length on the axis, or else of the first of all.
Shape leading_shape(const Terms& parts, int64_t axis) {
  Shape shape = parts.front().shape();
  for (auto x = parts.rbegin(); x != parts.rend(); ++x) {
    for (int64_t i = 0; i < x->rank(); ++i) shape[i] = if_zero(x->size(axis), shape[i], x->size(i));
  }
  return shape;
}

}  // namespace

Term lift_concat(Call& node) {
  Terms parts = node.inputs();
  const auto has_other_rank = [&](const Term& x) { return x.rank() != parts[0].rank(); };
  if (parts.size() == 1 || std::ranges::any_of(parts, has_other_rank))
    return concat(parts, node.integer("axis"));
  const int64_t axis = normal_axis(node.integer("axis"), parts[0].rank());
  const Terms given = parts;
  const auto is_seed = [&](const Term& x) {
    return may_be_a_seed(node.scope().import(), given, x, axis);
  };
  if (std::ranges::none_of(given, is_seed)) return concat(parts, axis);
  const auto full = std::ranges::find_if_not(given, is_seed);
  const bool is_sure = full != given.end() && !full->size(axis).range().contains(0);
  Shape shape = is_sure ? full->shape() : leading_shape(given, axis);
  for (Term& x : parts) {
    shape[axis] = x.size(axis);
    for (int64_t i = 0; i < x.rank(); ++i) {
      node.require(either(equals(x.size(axis), 0), equals(x.size(i), shape[i])),
                   "cannot join {} with {} along axis {}", Type{x.dtype(), shape}, x.type(),
                   Size(axis));
    }
    x = reshape(x, shape);
  }
  return concat(parts, axis);
}

}  // namespace tenon::onnx
