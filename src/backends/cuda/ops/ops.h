// The operators that the GPU's rules lead to. No front end makes them, and no general pass knows
// them.
#pragma once

#include "tenon/ir/op.h"

namespace tenon {

void define_row_products(Registry& ops);
void define_stored(Registry& ops);

inline void define_cuda_operators(Registry& ops) {
  define_row_products(ops);
  define_stored(ops);
}

}  // namespace tenon
