// Choosing and reshaping the loops of a nest.
#pragma once

#include "codegen/kernel_builder.h"

namespace tenon {

/// Calls `body` with each position in `extents` whose row-major number is from `begin` to `end`.
/// Only the first is found by dividing.
void for_each_position(const Shape& extents, const Val& begin, const Val& end,
                       const std::function<void(const std::vector<Val>&)>& body);
/// Joins neighbouring axes wherever every size in `exprs` treats them as one longer axis.
void merge_axes(std::vector<Size>& axes, std::span<Expr> exprs);
/// How many of the loads in `expr` are contiguous along `axis`, less those that are strided.
int contiguity(const Expr& expr, const Size& axis);
bool has_strided_load(const Expr& expr, const Size& axis);
/// The extent of an axis, which is 1 if it is no loop.
inline Size count_of(const Size& axis) { return axis == 0 ? 1 : extent_of(axis); }
Shape extents_of(const Index& axes);

}  // namespace tenon
