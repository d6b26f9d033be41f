#include "frontends/builder/inlining.h"

#include <fmt/format.h>

#include <algorithm>

namespace tenon {
namespace {

using namespace onnx;

/// Each `own` makes a part of the model independent of its file.
class Adoption {
 public:
  Adoption(ModelFile& file, Text tag, GraphBuilder& builder)
      : file_(file), tag_(tag), builder_(builder) {
    for (const FunctionProto& function : file.proto().functions)
      functions_.emplace(function.domain, function.name, function.overload);
  }

  void own(FunctionProto& function) {
    own_all(function.name, function.domain, function.body, function.defaults);
    Opsets opsets;
    for (const auto& [domain, version] : function.opsets) opsets[builder_.keep(domain)] = version;
    function.opsets = std::move(opsets);
  }

  Text tagged(Text overload) { return builder_.keep(fmt::format("{}:{}", tag_, overload)); }

 private:
  template <class... Parts>
  void own_all(Parts&... parts) {
    (own(parts), ...);
  }

  template <class Part>
  void own(std::vector<Part>& parts) {
    for (Part& part : parts) own(part);
  }

  template <class Part>
  void own(std::shared_ptr<const Part>& shared) {
    if (!shared) return;
    const auto copy = std::make_shared<Part>(*shared);
    own(*copy);
    shared = copy;
  }

  void own(Text& text) { text = text.empty() ? Text() : builder_.keep(text); }
  void own(Dimension& dimension) { own_all(dimension.label, dimension.denotation); }

  void own(ValueInfoProto& info) {
    own(info.name);
    if (info.shape) own(*info.shape);
  }

  void own(TensorProto& proto) {
    const Tensor tensor = file_.tensor(proto);
    proto = builder_.record_tensor(proto.name, tensor.dtype() == DType::StringId
                                                   ? file_.strings().decode(tensor)
                                                   : Tensor::copy_of(tensor.view()));
  }

  void own(AttributeProto& attribute) {
    own_all(attribute.name, attribute.reference, attribute.strings, attribute.tensor,
            attribute.graph, attribute.value_type);
  }

  void own(NodeProto& node) {
    const bool is_call = functions_.contains({node.domain, node.op_type, node.overload});
    own_all(node.name, node.op_type, node.domain, node.overload, node.inputs, node.outputs,
            node.attributes);
    if (is_call) node.overload = tagged(node.overload);
  }

  void own(GraphProto& graph) {
    own_all(graph.nodes, graph.initializers, graph.inputs, graph.outputs, graph.name);
    graph.doc_string = {};
  }

  ModelFile& file_;
  Text tag_;
  GraphBuilder& builder_;
  std::set<std::tuple<Text, Text, Text>> functions_;
};

}  // namespace

std::vector<FunctionProto> as_functions(ModelFile& model, Text name, GraphBuilder& builder) {
  const ModelProto& proto = model.proto();
  Adoption adoption(model, name, builder);
  std::vector<FunctionProto> functions{
      {.name = name, .domain = inlined_domain, .body = proto.graph, .opsets = proto.opsets}};
  for (const FunctionProto& function : proto.functions)
    functions.emplace_back(function).overload = adoption.tagged(function.overload);
  for (FunctionProto& function : functions) adoption.own(function);
  model.require_unchanged();
  return functions;
}

}  // namespace tenon
