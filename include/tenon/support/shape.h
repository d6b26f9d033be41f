// Shapes, the indices that run over them, and the layouts that turn an index into an address.
#pragma once

#include "tenon/support/size.h"

namespace tenon {

using Shape = std::vector<Size>;
/// A position in a tensor, in terms of loop axes.
using Index = std::vector<Size>;
using Ints = std::vector<int64_t>;

inline constexpr int max_rank = 16;
/// Refuses a rank above that. Whatever is done for each axis should come after this.
void check_rank(int64_t rank);

Size product(std::span<const Size> sizes);
inline Shape shape_of(std::span<const int64_t> sizes) { return {sizes.begin(), sizes.end()}; }
/// Nothing if any size is symbolic.
std::optional<Ints> constants_in(std::span<const Size> sizes);
/// "[batch,128]".
std::string list_text(std::span<const Size> sizes);

template <class T>
std::vector<T> concatenated(std::vector<T> head, const std::vector<T>& tail) {
  head.insert(head.end(), tail.begin(), tail.end());
  return head;
}

/// Items `begin` up to `end`. As in Python, a negative position counts from the back.
template <class T>
std::vector<T> part(const std::vector<T>& items, int64_t begin, int64_t end = INT64_MAX) {
  const auto at = [&](int64_t i) {
    return items.begin() + std::min(i < 0 ? i + std::ssize(items) : i, std::ssize(items));
  };
  return {at(begin), at(end)};
}

/// Item `i` of the result is `items[permutation[i]]`.
template <class T>
std::vector<T> permuted(const std::vector<T>& items, const Ints& permutation) {
  std::vector<T> result;
  result.reserve(permutation.size());
  for (const int64_t source : permutation) result.push_back(items[source]);
  return result;
}

/// `begin`, `begin + 1` and so on, below `end`.
Ints iota(int64_t begin, int64_t end);
Ints inverse(const Ints& permutation);
/// Wraps a negative axis and refuses one that is out of range.
int64_t normal_axis(int64_t axis, int64_t rank);

/// One loop axis for each dimension, with ids from `first_id`. A dimension of 1 gets the index 0.
Index index_over(const Shape& shape, int first_id = 0);
Size flatten(const Index& index, const Shape& shape);
Index unflatten(const Size& position, const Shape& shape);
/// The index in `to` of the element that has `index` in `from`, both in row-major order.
Index reshape_index(const Index& index, const Shape& from, const Shape& to);
/// The index in `operand` that broadcasting sends to `index` in `result`.
Index broadcast_index(const Index& index, const Shape& result, const Shape& operand);

/// Where the elements of a tensor lie in a buffer, counted in elements.
/// The stride of a dimension of 1 is 0, so that equal layouts compare equal.
struct Layout {
  Size offset;
  std::vector<Size> strides;

  static Layout dense(const Shape& shape);
  /// The layout that puts `index_over(shape)` at `address`, if strides can express it.
  static std::optional<Layout> from_address(const Size& address, const Index& index);

  Size address(const Index& index) const;
  bool is_dense(const Shape& shape) const { return strides == dense(shape).strides; }
  bool operator==(const Layout&) const = default;
};

}  // namespace tenon
