// What the operators that stand for a matrix product share.
#pragma once

#include "tenon/ir/op.h"

namespace tenon {

/// Checks that the first input can be multiplied by `right`, and gives the result.
void infer_product(Inference& in, const Type& right, DType sums);
/// How many leading axes of a matmul's `batch` choose the right operand. The axes after them share
/// one, and so are just more rows.
int64_t rank_of_groups(const Shape& batch, const Shape& right_batch);

}  // namespace tenon
