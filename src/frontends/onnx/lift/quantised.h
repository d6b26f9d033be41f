// Linear quantisation, as the standard's operators and ONNX Runtime's share it.
#pragma once

#include "frontends/onnx/call.h"
#include "ops/quantisation.h"

namespace tenon::onnx {

/// From input `first` and the next, which must be single numbers. The scale is in f32.
Quantisation per_tensor(Call& node, std::size_t first);

/// `gather(x, indices, axis)`. A large constant of under a byte per element is kept packed. The
/// indices must be in range.
Term gather_codes(const Term& x, const Term& indices, int64_t axis);

/// Repeats a value for each block along `axis`, to a length of `size`.
Term per_block(const Term& values, int64_t axis, const Size& block, const Size& size);

/// (a - a_zero)(b - b_zero) in i32. A list of zero points is per row of `a` or per column of `b`.
Term integer_product(const Term& a, const std::optional<Term>& a_zero, const Term& b,
                     const std::optional<Term>& b_zero);

/// QLinearConv of `x`, which has its channels first.
Term quantised_conv(Call& node, const Term& x);

}  // namespace tenon::onnx
