// How layouts pass through views, and which of them a kernel accepts.
#pragma once

#include "tenon/ir/op.h"

namespace tenon {

/// The layout of a view's result, given its input's. Nothing if no strides can express it.
std::optional<Layout> layout_of_view(const Node& view, const Layout& input);
/// The other way round, for a view that shows each element exactly once.
std::optional<Layout> layout_under_view(const Node& view, const Layout& result);
/// The layout of the box of `shape` that starts at `origin`.
Layout layout_of_part(const Layout& whole, const Index& origin, const Shape& shape);

bool satisfies(const Layout& layout, const Shape& shape, Strides strides);

}  // namespace tenon
