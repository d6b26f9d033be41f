// What an imported graph takes for granted about the sizes of its inputs.
#pragma once

#include "tenon/support/size.h"

namespace tenon::onnx {

struct Assumptions {
  /// Those of the expected case, which the general variant does without.
  std::vector<Condition> expected;
  /// Those that fix a rank. A run that breaks one needs a variant of its own.
  std::vector<Condition> of_ranks;
};

}  // namespace tenon::onnx
