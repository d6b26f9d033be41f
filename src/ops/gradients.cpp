// The gradients of Max and Min. A node gives one operand's share, so that each share fuses on its
// own like any elementwise operator.
#include "ops/builtin.h"

namespace tenon {

void define_gradients(Registry& ops) {
  const auto gradient = [&](const char* name, auto first_wins) {
    ops.op(name)
        .input("grads", half_floats | DTypeSet{DType::F32, DType::I32})
        .input("x1", "grads")
        .input("x2", "grads")
        .attribute("operand", AttributeKind::Int)
        .elementwise([first_wins](const Element& e) {
          const Expr to_first = first_wins(e[1], e[2]);
          return select(e.attributes().size("operand") == 0 ? to_first : !to_first, e[0], 0);
        });
  };
  gradient("MaximumGrad", [](const Expr& x1, const Expr& x2) { return less_equal(x2, x1); });
  gradient("MinimumGrad", [](const Expr& x1, const Expr& x2) { return less_equal(x1, x2); });
}

}  // namespace tenon
