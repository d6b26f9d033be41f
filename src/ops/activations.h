// The activation functions, as formulas. A model may apply one by itself, or name it as an option
// of a recurrent layer.
#pragma once

#include <map>

#include "ops/formulas.h"

namespace tenon {

struct Activation {
  Term (*formula)(const Term& x, double alpha, double beta);
  /// The defaults of the parameters that it has.
  std::optional<double> alpha;
  std::optional<double> beta;
};

const std::map<std::string_view, Activation>& activations();

}  // namespace tenon
