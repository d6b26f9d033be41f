#include "frontends/onnx/lift/delegate.h"

#include <algorithm>

#include "frontends/onnx/lifters.h"

namespace tenon::onnx {

Term delegate(Call& node, Text op, const Terms& inputs, std::initializer_list<Text> withheld) {
  NodeProto twin{.op_type = op, .outputs = {"result"}};
  for (const AttributeProto& attribute : node.node().attributes) {
    if (std::ranges::count(withheld, attribute.name) != 0) continue;
    twin.attributes.push_back(attribute);
    node.ignore({attribute.name});
  }
  const std::unordered_set<Text> used{twin.outputs[0]};
  Call inner(node.scope(), twin, node.builder().origins().at(0), {inputs.begin(), inputs.end()},
             used);
  const Terms results = all_lifters().table().at(std::string(op))(inner);
  inner.refuse_leftovers();
  return {node.builder(), results.at(0)};
}

}  // namespace tenon::onnx
