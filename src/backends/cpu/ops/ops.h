// The operators that the CPU's rules lead to. No front end makes them, and no general pass knows
// them.
#pragma once

#include "tenon/ir/op.h"

namespace tenon {

void define_packed_products(Registry& ops);
void define_weight_transform(Registry& ops);
void define_winograd(Registry& ops);
void define_row_quantisation(Registry& ops);
void define_block_products(Registry& ops);

inline void define_cpu_operators(Registry& ops) {
  define_packed_products(ops);
  define_weight_transform(ops);
  define_winograd(ops);
  define_row_quantisation(ops);
  define_block_products(ops);
}

}  // namespace tenon
