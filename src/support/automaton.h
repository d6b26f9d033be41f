// A regular expression as the importer hands it to the runtime: the states of a nondeterministic
// automaton, which starts in the first, and a list of the ranges of characters that they read.
#pragma once

#include <compare>
#include <cstdint>

namespace tenon {

struct CodeRange {
  std::int32_t first;
  std::int32_t last;

  auto operator<=>(const CodeRange&) const = default;
};

struct AutomatonState {
  enum class Kind : std::int32_t {
    Read,    // a character in the sorted ranges from `a` to below `b`, and go to the next state
    Fork,    // go to both `a` and `b`
    Assert,  // go to the next state, if the position is of the sort `a`
    Accept,
  };
  enum class Position : std::uint8_t {
    TextStart,
    TextEnd,
    LineStart,
    LineEnd,
    WordEdge,
    NoWordEdge,
  };

  Kind kind;
  std::int32_t a = 0;
  std::int32_t b = 0;
};

}  // namespace tenon
