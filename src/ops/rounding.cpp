// A kernel holds 16-bit floats in f32, and rounds them at a store or a Cast. This operator is the
// identity on a value in memory, and makes a kernel round in the middle of a chain.
#include "ops/rounding.h"

#include "ops/builtin.h"

namespace tenon {

Term round_to_type(const Term& x) { return call("RoundToType", x); }

void define_rounding(Registry& ops) {
  ops.op("RoundToType").input("X", floats).elementwise([](const Expr& x) {
    return cast(cast(x, arithmetic_type(x.dtype())), x.dtype());
  });
}

}  // namespace tenon
