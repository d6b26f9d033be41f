// What the operators that stand for a matrix product share.
#pragma once

#include "tenon/ir/op.h"

namespace tenon {

/// Checks that the first input can be multiplied by `right`, and gives the result.
void infer_product(Inference& in, const Type& right, DType sums);

}  // namespace tenon
