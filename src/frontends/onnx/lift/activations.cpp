#include "frontends/onnx/lift/activations.h"

#include "frontends/onnx/lifters.h"
#include "ops/activations.h"

namespace tenon::onnx {

Term activate(Call& node, Text name, const Term& x, Text alpha, Text beta) {
  const Activation& activation = activations().at(name);
  return cast(
      activation.formula(as_float(x), activation.alpha ? node.number(alpha, activation.alpha) : 0,
                         activation.beta ? node.number(beta, activation.beta) : 0),
      x.dtype());
}

void add_activation_lifters(Lifters& lifters) {
  lifters.add("Gelu", [](Call& node) {
    const bool exact = node.choice("approximate", {"none", "tanh"}) == "none";
    return call(exact ? "Gelu" : "GeluTanh", node.input());
  });
  lifters.add("PRelu", [](Call& node) {
    const Term x = node.input();
    return reshape(where(below_zero(x), x * node.input(1), x), x.shape());
  });
  for (const char* name : {"LeakyRelu", "ThresholdedRelu", "Elu", "Celu", "HardSigmoid",
                           "HardSwish", "Softplus", "Softsign", "Mish", "Swish"}) {
    lifters.add(name, [name](Call& node) { return activate(node, name, node.input()); });
  }
  lifters.add("Selu",
              [](Call& node) { return activate(node, "Selu", node.input(), "alpha", "gamma"); });
  lifters.add("Shrink",
              [](Call& node) { return activate(node, "Shrink", node.input(), "lambd", "bias"); });
}

}  // namespace tenon::onnx
