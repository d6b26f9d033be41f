// One direction of a recurrent layer: RNN, GRU or LSTM.
#pragma once

#include "ops/formulas.h"

namespace tenon {

struct RecurrentLayer {
  /// A name in `activations()`, and its parameters.
  struct Function {
    std::string name;
    double alpha;
    double beta;
  };

  /// "RNN", "GRU" or "LSTM". A GRU's gates are update, reset and candidate, and an LSTM's are
  /// input, output, forget and candidate.
  std::string cell;
  Term inputs;                    ///< [steps, batch, features]
  Term weights;                   ///< [features, gates * hidden]
  Term recurrence;                ///< [hidden, gates * hidden]
  Term biases;                    ///< [2, gates * hidden]: of the input, and of the state
  Terms initial;                  ///< [batch, hidden] each: the output, and an LSTM's cell
  std::optional<Term> peepholes;  ///< [3 * hidden]
  /// i64 [batch]. A sequence that has ended, or backwards has not begun, keeps its state and puts
  /// out zeros.
  std::optional<Term> lengths;
  std::vector<Function> functions;
  std::optional<double> clip;
  bool is_backward = false;
  bool resets_last = false;  ///< whether a GRU multiplies its state before it resets it
  bool is_coupled = false;   ///< whether an LSTM forgets as much as it admits
  /// Whether an LSTM multiplies its inputs, and its state at each step, as dynamically quantised
  /// bytes.
  bool rounds_to_bytes = false;

  /// The outputs of all steps, and then the last states.
  Terms build() const;
};

}  // namespace tenon
