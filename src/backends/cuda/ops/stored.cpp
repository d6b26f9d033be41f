// Stored is its input as it is. It loads that from memory, so its producer stays a kernel of its
// own where loop fusion would otherwise take it in.
#include "backends/cuda/ops/ops.h"

namespace tenon {

void define_stored(Registry& ops) {
  ops.op("Stored")
      .input("X", any_type)
      .infer([](Inference& in) { in.results.push_back(in.type()); })
      .element([](const Element& e) { return e.load(0, as_exprs(e.index)); });
}

}  // namespace tenon
