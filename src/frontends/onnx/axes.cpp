#include "frontends/onnx/axes.h"

#include "support/error.h"

namespace tenon::onnx {

Axes::Axes(Call& node, const std::vector<Size>& given, int64_t rank) : rank_(rank) {
  check_rank(rank);
  if (const std::optional<Ints> known = constants_in(given)) normal_axes(*known, rank);
  if (std::ssize(given) > rank) fail("{} axes are too many for rank {}", given.size(), rank);
  for (const Size& axis : given) {
    for (const Condition& inside : {at_most(-rank, axis), at_most(axis, rank - 1)}) {
      node.require(inside, "axis {} is out of range for rank {}", axis, Size(rank));
    }
    const Size wrapped = if_negative(axis, axis + rank, axis);
    for (const Size& earlier : axes_) {
      node.require(non_zero(wrapped - earlier), "axis {} is given twice", wrapped);
    }
    axes_.push_back(wrapped);
  }
}

Axes Axes::read(Call& node, std::size_t i, int64_t rank, const Ints& fallback) {
  const std::optional<Term> input = node.optional_input(i);
  return {node,
          input ? node.sizes(*input, plausible_axes) : shape_of(node.integers("axes", fallback)),
          rank};
}

Size Axes::if_listed(int64_t axis, const Size& then, const Size& otherwise) const {
  Size result = otherwise;
  for (const Size& listed : axes_) result = if_zero(listed - axis, then, result);
  return result;
}

Shape Axes::spread(const Shape& values, const Size& otherwise) const {
  Shape result(rank_, otherwise);
  for (int64_t axis = 0; axis < rank_; ++axis) {
    for (std::size_t i = 0; i < axes_.size(); ++i) {
      result[axis] = if_zero(axes_[i] - axis, values.at(i), result[axis]);
    }
  }
  return result;
}

Shape Axes::unlisted_positions() const {
  Shape before(rank_, 0);
  for (int64_t axis = 1; axis < rank_; ++axis) {
    before[axis] = before[axis - 1] + if_listed(axis - 1, 0, 1);
  }
  return before;
}

Shape Axes::remove_from(const Shape& shape) const {
  const Shape position = unlisted_positions();
  const int64_t removed = std::ssize(axes_);
  Shape result(rank_ - removed);
  for (int64_t i = 0; i < std::ssize(result); ++i) {
    // Of the axes that have `i` unlisted ones before them, the last is itself unlisted.
    result[i] = shape[i];
    for (int64_t axis = i + 1; axis <= i + removed; ++axis) {
      result[i] = if_zero(position[axis] - i, shape[axis], result[i]);
    }
  }
  return result;
}

Shape Axes::insert_into(const Shape& shape) const {
  const Shape position = unlisted_positions();
  Shape result(rank_, 1);
  for (int64_t axis = 0; axis < rank_; ++axis) {
    for (int64_t i = 0; i < std::min(std::ssize(shape), axis + 1); ++i) {
      result[axis] = if_zero(position[axis] - i, shape[i], result[axis]);
    }
    result[axis] = if_listed(axis, 1, result[axis]);
  }
  return result;
}

Shape Axes::around(const Shape& shape) const {
  Shape result(3, 0);
  for (int64_t axis = 0; axis < std::ssize(shape); ++axis) {
    const Shape here{product(part(shape, 0, axis)), shape[axis], product(part(shape, axis + 1))};
    for (std::size_t i = 0; i < here.size(); ++i) result[i] = if_listed(axis, here[i], result[i]);
  }
  return result;
}

}  // namespace tenon::onnx
