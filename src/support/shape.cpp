#include "tenon/support/shape.h"

#include <algorithm>
#include <numeric>

#include "support/error.h"

namespace tenon {
namespace {

/// The shortest runs `from[i..]` and `to[j..]` with equal products, as their two ends.
std::pair<int64_t, int64_t> matching_runs(const Shape& from, int64_t i, const Shape& to,
                                          int64_t j) {
  Size from_count = 1;
  for (int64_t from_end = i; from_end < std::ssize(from);) {
    from_count *= from[from_end++];
    if (from_count == 1) return {from_end, j};
    Size to_count = 1;
    for (int64_t to_end = j; to_end < std::ssize(to);) {
      to_count *= to[to_end++];
      if (from_count == to_count) return {from_end, to_end};
    }
  }
  return {from.size(), to.size()};
}

}  // namespace

void check_rank(int64_t rank) {
  if (rank > max_rank) fail("rank {} is above the limit of {}", rank, max_rank);
}

Size product(std::span<const Size> sizes) {
  return std::accumulate(sizes.begin(), sizes.end(), Size(1), std::multiplies());
}

std::optional<Ints> constants_in(std::span<const Size> sizes) {
  Ints values;
  for (const Size& size : sizes) {
    if (!size.is_constant()) return std::nullopt;
    values.push_back(size.constant());
  }
  return values;
}

Ints iota(int64_t begin, int64_t end) {
  Ints values(std::max<int64_t>(end - begin, 0));
  std::iota(values.begin(), values.end(), begin);
  return values;
}

Ints inverse(const Ints& permutation) {
  Ints result(permutation.size());
  for (int64_t i = 0; i < std::ssize(permutation); ++i) result[permutation[i]] = i;
  return result;
}

int64_t normal_axis(int64_t axis, int64_t rank) {
  if (axis < -rank || axis >= rank) fail("axis {} is out of range for rank {}", axis, rank);
  return axis < 0 ? axis + rank : axis;
}

Index index_over(const Shape& shape, int first_id) {
  Index index;
  for (const Size& size : shape) {
    index.push_back(size == 1 ? Size(0) : Size::axis(first_id, size));
    ++first_id;
  }
  return index;
}

Size flatten(const Index& index, const Shape& shape) {
  Size position = 0;
  for (std::size_t axis = 0; axis < shape.size(); ++axis) {
    position = position * shape[axis] + index[axis];
  }
  return position;
}

// Written without a remainder operation, so that flattening the result cancels back to `position`.
Index unflatten(const Size& position, const Shape& shape) {
  Index index(shape.size());
  const auto leading = std::ranges::find_if(shape, [](const Size& size) { return size != 1; });
  Size rest = position;
  for (int64_t axis = std::ssize(shape) - 1; axis >= leading - shape.begin(); --axis) {
    const Size outer = axis == leading - shape.begin() ? Size(0) : floor_div(rest, shape[axis]);
    index[axis] = rest - outer * shape[axis];
    rest = outer;
  }
  return index;
}

Index reshape_index(const Index& index, const Shape& from, const Shape& to) {
  Index result;
  for (int64_t i = 0; i < std::ssize(from);) {
    const int64_t j = std::ssize(result);
    const auto [from_end, to_end] = matching_runs(from, i, to, j);
    const Size position = flatten(part(index, i, from_end), part(from, i, from_end));
    result = concatenated(std::move(result), unflatten(position, part(to, j, to_end)));
    i = from_end;
  }
  result.resize(to.size());
  return result;
}

Index broadcast_index(const Index& index, const Shape& result, const Shape& operand) {
  const std::size_t skipped = result.size() - operand.size();
  Index source;
  for (std::size_t axis = 0; axis < operand.size(); ++axis) {
    const Size& size = operand[axis];
    const bool same = size == result[skipped + axis] && size != 1;
    source.push_back(index[skipped + axis] * (same ? Size(1) : if_zero(size - 1, 0, 1)));
  }
  return source;
}

Layout Layout::dense(const Shape& shape) {
  Layout layout{0, std::vector<Size>(shape.size())};
  Size stride = 1;
  for (std::size_t axis = shape.size(); axis-- > 0;) {
    if (shape[axis] != 1) layout.strides[axis] = stride;
    stride *= shape[axis];
  }
  return layout;
}

std::optional<Layout> Layout::from_address(const Size& address, const Index& index) {
  Layout layout{address, {}};
  for (const Size& axis : index) {
    const std::optional<Size> stride = axis == 0 ? Size(0) : stride_along(address, axis);
    if (!stride) return std::nullopt;
    layout.strides.push_back(*stride);
    layout.offset = layout.offset - *stride * axis;
  }
  return layout;
}

Size Layout::address(const Index& index) const {
  return std::inner_product(index.begin(), index.end(), strides.begin(), offset);
}

}  // namespace tenon
