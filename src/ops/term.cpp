#include "tenon/ops/term.h"

#include <algorithm>

#include "support/error.h"

namespace tenon {

Term Term::scalar(const Size& value) const {
  return cast(term(builder_->sizes(DType::I64, {}, {value})), dtype());
}

Term call(std::string_view op, const std::vector<Term>& inputs, Attributes attributes) {
  const Term& first = inputs.at(0);
  return first.term(first.builder().add(op, {inputs.begin(), inputs.end()}, std::move(attributes)));
}

Ints normal_axes(const Ints& axes, int64_t rank) {
  Ints sorted;
  for (const int64_t axis : axes) sorted.push_back(normal_axis(axis, rank));
  std::ranges::sort(sorted);
  const auto repeated = std::ranges::adjacent_find(sorted);
  if (repeated != sorted.end()) fail("axis {} is given twice", *repeated);
  return sorted;
}

Term cast(const Term& x, DType dtype) {
  return x.dtype() == dtype ? x : call("Cast", {x}, {{"to", dtype}});
}

Term reduce(std::string_view op, const Term& x, const Ints& axes) {
  return call(op, {x}, {{"axes", shape_of(normal_axes(axes, x.rank()))}});
}

Term reshape(const Term& x, const Shape& shape) {
  return x.shape() == shape ? x : call("Reshape", {x}, {{"shape", shape}});
}

Term squeeze(const Term& x, const Ints& axes) {
  Shape shape = x.shape();
  const Ints sorted = normal_axes(axes, x.rank());
  for (auto axis = sorted.rbegin(); axis != sorted.rend(); ++axis) {
    x.builder().require(
        {equals(shape[*axis], 1), Message("cannot squeeze axis {} of {}", Size(*axis), x.type())});
    shape.erase(shape.begin() + *axis);
  }
  return reshape(x, shape);
}

Term unsqueeze(const Term& x, const Ints& axes) {
  Shape shape = x.shape();
  for (const int64_t axis : normal_axes(axes, x.rank() + std::ssize(axes))) {
    shape.insert(shape.begin() + axis, 1);
  }
  return reshape(x, shape);
}

Term with_rank(const Term& x, int64_t rank) { return unsqueeze(x, iota(0, rank - x.rank())); }

Term transpose(const Term& x, const Ints& permutation) {
  if (permutation == iota(0, x.rank())) return x;
  return call("Transpose", {x}, {{"perm", shape_of(permutation)}});
}

Term move_axis(const Term& x, int64_t from, int64_t to) {
  Ints permutation = iota(0, x.rank());
  const int64_t moved = normal_axis(from, x.rank());
  permutation.erase(permutation.begin() + moved);
  permutation.insert(permutation.begin() + normal_axis(to, x.rank()), moved);
  return transpose(x, permutation);
}

Term expand(const Term& x, const Shape& shape) {
  return x.shape() == shape ? x : call("Expand", {x}, {{"shape", shape}});
}

Term slice(const Term& x, int64_t axis, const Size& start, const Size& count, const Size& step) {
  axis = normal_axis(axis, x.rank());
  if (start == 0 && count == x.shape()[axis] && step == 1) return x;
  Shape starts(x.rank(), 0);
  Shape steps(x.rank(), 1);
  Shape shape = x.shape();
  starts[axis] = start;
  steps[axis] = count == 1 ? 1 : step;
  shape[axis] = count;
  return call("Slice", {x}, {{"starts", starts}, {"steps", steps}, {"shape", shape}});
}

Term concat(const std::vector<Term>& parts, int64_t axis) {
  if (parts.size() == 1) return parts[0];
  return call("Concat", parts, {{"axis", Size(normal_axis(axis, parts.at(0).rank()))}});
}

Term iota(Builder& builder, const Size& count) {
  return {builder, builder.add("Iota", {}, {{"count", count}})};
}

}  // namespace tenon
