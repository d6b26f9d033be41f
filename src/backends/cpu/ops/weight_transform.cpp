// A matrix times constant weights, summed in f64. Unlike a MatMul it is packed by no rule, so it is
// folded however late it is made.
#include "backends/cpu/ops/ops.h"
#include "support/error.h"

namespace tenon {
namespace {

/// The weights are [terms, a, b], the matrix [results, terms], and the result [results, a, b].
void infer_transform(Inference& in) {
  if (in.type(0).rank() != 3 || in.type(1).rank() != 2 || in.shape(0)[0] != in.shape(1)[1])
    fail("cannot transform {} with {}", in.type(0).str(), in.type(1).str());
  in.result(in.dtype(), concatenated({in.shape(1)[0]}, part(in.shape(), 1)));
}

Expr transform_element(const Element& e) {
  const Index term = e.axes({e.node.input()->shape()[0]});
  const Expr weight = cast(e.read(0, {term[0], e.index[1], e.index[2]}), DType::F64);
  return cast(sum(term, weight * e.read(1, {e.index[0], term[0]})), DType::F32);
}

}  // namespace

void define_weight_transform(Registry& ops) {
  ops.op("TransformWeights")
      .input("W", DTypeSet{DType::F32}, Strides::UnitInner)
      .input("matrix", DTypeSet{DType::F64})
      .infer(infer_transform)
      .element(transform_element)
      .packing();
}

}  // namespace tenon
