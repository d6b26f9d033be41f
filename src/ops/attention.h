// For the variants of Attention that a back end defines.
#pragma once

#include "tenon/ir/op.h"

namespace tenon {

/// Of a node that takes the operands of Attention. Its float masks and its result are of `dtype`.
void infer_attention(Inference& in, DType dtype);

}  // namespace tenon
