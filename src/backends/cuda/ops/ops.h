// The operators that the GPU's rules lead to. No front end makes them, and no general pass knows
// them.
#pragma once

#include "tenon/ir/op.h"

namespace tenon {

void define_cuda_operators(Registry& ops);

}  // namespace tenon
