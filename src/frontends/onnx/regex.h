// Compiles a regular expression in RE2's syntax, by Thompson's construction.
#pragma once

#include "frontends/onnx/unicode.h"

namespace tenon::onnx {

struct Automaton {
  std::vector<AutomatonState> states;
  std::vector<CodeRange> ranges;
};

/// Refuses a pattern that is malformed, or whose automaton would be very large.
Automaton compile_regex(std::string_view pattern);

}  // namespace tenon::onnx
