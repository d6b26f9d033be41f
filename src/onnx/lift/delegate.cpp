#include "onnx/lift/delegate.h"

#include <algorithm>
#include <array>

#include "onnx/lifters.h"
#include "onnx/scope.h"

namespace tenon::onnx {

Term delegate(Call& node, Text op, const Terms& inputs, std::initializer_list<Text> withheld) {
  // These are not UTF-8, so no value of a valid model has such a name.
  static constexpr std::array<Text, 3> names{"\xff", "\xfe", "\xfd"};
  NodeProto twin{.op_type = op, .outputs = {names[0]}};
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    twin.inputs.push_back(names.at(i));
    node.scope().alias(names[i], inputs[i]);
  }
  for (const AttributeProto& attribute : node.node().attributes) {
    if (std::ranges::count(withheld, attribute.name) != 0) continue;
    twin.attributes.push_back(attribute);
    node.ignore({attribute.name});
  }
  const std::unordered_set<Text> used{names[0]};
  Call inner(node.scope(), twin, node.builder().origins().at(0), used);
  const Terms results = all_lifters().table().at(std::string(op))(inner);
  inner.refuse_leftovers();
  return {node.builder(), results.at(0)};
}

}  // namespace tenon::onnx
