// The activation functions, which are both operators and options of the recurrent layers.
#pragma once

#include <map>

#include "frontends/onnx/call.h"

namespace tenon::onnx {

struct Activation {
  Term (*formula)(const Term& x, double alpha, double beta);
  /// The defaults of the parameters that it has.
  std::optional<double> alpha;
  std::optional<double> beta;
};

const std::map<Text, Activation>& activations();

}  // namespace tenon::onnx
