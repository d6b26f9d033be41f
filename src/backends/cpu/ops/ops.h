// The operators that the CPU's rules lead to. No front end makes them, and no general pass knows
// them.
#pragma once

#include "tenon/ir/op.h"

namespace tenon {

void define_packed_products(Registry& ops);
void define_winograd(Registry& ops);

inline void define_cpu_operators(Registry& ops) {
  define_packed_products(ops);
  define_winograd(ops);
}

}  // namespace tenon
