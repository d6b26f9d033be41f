#include "memory/layouts.h"

#include "ir/editing.h"

namespace tenon {
namespace {

std::optional<Layout> mapped(const Node& view, const IndexMap& map, const Shape& shape,
                             const Layout& known, const Shape& known_shape) {
  if (!map) return std::nullopt;
  if (product(shape) == 0 || (known.is_dense(known_shape) && keeps_order(view))) {
    return Layout{known.offset, Layout::dense(shape).strides};
  }
  const Index index = index_over(shape);
  return Layout::from_address(known.address(map(view, index)), index);
}

}  // namespace

std::optional<Layout> layout_of_view(const Node& view, const Layout& input) {
  return mapped(view, view.op().source_index, view.output()->shape(), input, view.input()->shape());
}

std::optional<Layout> layout_under_view(const Node& view, const Layout& result) {
  return mapped(view, view.op().result_index, view.input()->shape(), result,
                view.output()->shape());
}

Layout layout_of_part(const Layout& whole, const Index& origin, const Shape& shape) {
  Layout part{whole.address(origin), whole.strides};
  for (std::size_t axis = 0; axis < shape.size(); ++axis) {
    if (shape[axis] == 1) part.strides[axis] = 0;
  }
  return part;
}

bool satisfies(const Layout& layout, const Shape& shape, Strides strides) {
  if (strides == Strides::Any || layout.is_dense(shape)) return true;
  return strides == Strides::UnitInner && (shape.back() == 1 || layout.strides.back() == 1);
}

}  // namespace tenon
