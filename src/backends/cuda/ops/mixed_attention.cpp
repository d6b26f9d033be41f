// MixedAttention is Attention in f32 whose Q, K and V may each be narrower. Its kernel may round
// them, and the weights of the softmax, to the type `products` as it reads them.
#include "backends/cuda/ops/ops.h"
#include "ops/attention.h"

namespace tenon {

void define_mixed_attention(Registry& ops) {
  Op mixed = ops.at("Attention");
  mixed.name = "MixedAttention";
  for (InputSpec& operand : std::span(mixed.inputs).first(3)) {
    operand.allowed = half_floats | DTypeSet{DType::F32};
    operand.same_as.reset();
  }
  Definition(ops.add(std::move(mixed)))
      .attribute("products", AttributeKind::DType)
      .infer([](Inference& in) { infer_attention(in, DType::F32); });
}

}  // namespace tenon
