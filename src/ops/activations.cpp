#include "ops/activations.h"

namespace tenon {
namespace {

using X = const Term&;

Term unit_clamp(X x) { return clamp(x, x.scalar(0), x.scalar(1)); }

/// log(1 + exp(x)), written so that it neither overflows nor rounds the small side to zero.
Term softplus(X x) { return call("Relu", x) + call("Log1p", call("Exp", -call("Abs", x))); }

Term elu(X x, double alpha) { return where(below_zero(x), call("Expm1", x) * alpha, x); }

Term celu(X x, double alpha) {
  return call("Relu", x) + min(call("Expm1", x / alpha) * alpha, x.scalar(0));
}

Term shrink(X x, double threshold, double bias) {
  return where(less(x, x.scalar(-threshold)), x + bias,
               masked(less(x.scalar(threshold), x), x - bias));
}

}  // namespace

const std::map<std::string_view, Activation>& activations() {
  using P = double;
  static const std::map<std::string_view, Activation> table = {
      {"Relu", {[](X x, P, P) { return call("Relu", x); }}},
      {"Tanh", {[](X x, P, P) { return call("Tanh", x); }}},
      {"Sigmoid", {[](X x, P, P) { return call("Sigmoid", x); }}},
      {"Affine", {[](X x, P a, P b) { return x * a + b; }, 1, 0}},
      {"ScaledTanh", {[](X x, P a, P b) { return call("Tanh", x * b) * a; }, 1, 1}},
      {"LeakyRelu", {[](X x, P a, P) { return where(below_zero(x), x * a, x); }, 0.01}},
      {"ThresholdedRelu", {[](X x, P a, P) { return masked(less(x.scalar(a), x), x); }, 1}},
      {"Elu", {[](X x, P a, P) { return elu(x, a); }, 1}},
      {"Selu",
       {[](X x, P a, P b) { return elu(x, a) * b; }, 1.67326319217681884765625,
        1.05070102214813232421875}},
      {"Celu", {[](X x, P a, P) { return celu(x, a); }, 1}},
      {"HardSigmoid", {[](X x, P a, P b) { return unit_clamp(x * a + b); }, 0.2, 0.5}},
      {"HardSwish", {[](X x, P, P) { return x * unit_clamp(x * (1.0 / 6) + 0.5); }}},
      {"Softplus", {[](X x, P, P) { return softplus(x); }}},
      {"Softsign", {[](X x, P, P) { return x / (call("Abs", x) + 1); }}},
      {"Mish", {[](X x, P, P) { return x * call("Tanh", softplus(x)); }}},
      {"Swish", {[](X x, P a, P) { return x * call("Sigmoid", x * a); }, 1}},
      {"Shrink", {shrink, 0.5, 0}},
  };
  return table;
}

}  // namespace tenon
