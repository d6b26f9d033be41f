// Sets of characters, and their cases. The tables stay in the compiler: a model carries what it
// needs of them as constants.
#pragma once

#include <span>
#include <string_view>
#include <vector>

#include "support/automaton.h"

namespace tenon::onnx {

using CodeSet = std::vector<CodeRange>;

struct Cases {
  std::int32_t code;
  std::int32_t lower;
  std::int32_t upper;
};

/// Every character that has another case, in order.
std::span<const Cases> cased_characters();

/// Sorted, with no two ranges that touch.
CodeSet normalised(CodeSet set);
CodeSet complement(const CodeSet& set);
/// Adds the other cases of each member.
CodeSet with_all_cases(const CodeSet& set);
/// A general category such as "Lu", or a group of them such as "L". Empty for any other name.
CodeSet category_named(std::string_view name);

}  // namespace tenon::onnx
