// Questions about operands that several families of rules ask.
#pragma once

#include <functional>

#include "tenon/ir/op.h"
#include "tenon/ops/term.h"

namespace tenon {

inline bool is_product(const Op& op) { return op.name == "MatMul" || op.name == "Conv"; }
/// The operand before a Cast that widens it exactly, which a product's kernel can do as it loads.
Term before_widening(const Term& x);
/// The views that make `x` of its source, taken of another source.
Term viewed_like(const Term& x, const Term& source);
/// The size of an element of the narrowest constant that constant `weights` are computed from.
int64_t narrowest_source_bytes(const Value* weights);
/// Whether it is a constant that varies at most along the last axis, such as a bias.
bool is_per_column(const Value& value);
/// Whether it is a constant or a view of one, and `holds` is true of each of its elements.
bool each_element(Value* value, const std::function<bool(double)>& holds);

}  // namespace tenon
