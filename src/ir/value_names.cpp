#include "ir/value_names.h"

#include <algorithm>
#include <sstream>

#include "support/text.h"

namespace tenon {
namespace {

constexpr std::string_view marker = "^T";

}  // namespace

void name_transposed_operand(const Node& node) {
  if (!node.is("Transpose")) return;
  Value& operand = *node.input();
  if (!operand.name.empty() || operand.producer() == nullptr) return;
  ModelValue held = model_value_in(*node.output());
  if (held.name.empty()) return;
  const Ints first = node.attributes.integers("perm");
  const auto operand_axis = [&](int64_t axis) { return std::to_string(first[axis]); };
  operand.name = held.name.append(marker) + join(held.permutation, ".", operand_axis);
}

bool has_transposed_name(const Value& value) {
  return value.name.find(marker) != std::string::npos && model_value_in(value).name != value.name;
}

ModelValue model_value_in(const Value& value) {
  ModelValue plain{value.name, iota(0, value.rank())};
  const std::size_t start = value.name.rfind(marker);
  if (start == std::string::npos) return plain;
  std::istringstream suffix(value.name.substr(start + marker.size()));
  Ints permutation;
  for (int64_t axis = 0; suffix >> axis; suffix.ignore()) permutation.push_back(axis);
  if (!suffix.eof() || !std::ranges::is_permutation(permutation, plain.permutation)) return plain;
  return {value.name.substr(0, start), permutation};
}

}  // namespace tenon
