#include "frontends/onnx/description.h"

#include <string>

#include "support/error.h"
#include "support/tensor_data.h"

namespace tenon::onnx {
namespace {

/// Writes each field that can change a result, with a length in front of whatever has one. The
/// structured bindings stop compiling when a message gains a field, so none can be missed.
class Description {
 public:
  explicit Description(const VisitPiece& visit) : visit_(visit) {}

  void run(const ModelProto& model) {
    flush();
    const auto& [ir_version, opsets, graph, functions, metadata, producer_name, domain, doc_string,
                 model_version] = model;
    add_all(ir_version, opsets, graph, functions, metadata);
    flush();
  }

 private:
  void flush() {
    visit_(std::as_bytes(std::span(pending_)));
    pending_.clear();
  }

  template <class... Fields>
  void add_all(const Fields&... fields) {
    (add(fields), ...);
  }

  template <class Number>
    requires std::is_arithmetic_v<Number>
  void add(Number number) {
    pending_.append(reinterpret_cast<const char*>(&number), sizeof number);
  }

  template <std::ranges::sized_range List>
  void add(const List& list) {
    add(list.size());
    for (const auto& item : list) add(item);
  }

  template <class Pointer>
    requires requires(const Pointer& pointer) { *pointer; }
  void add(const Pointer& optional) {
    add(static_cast<bool>(optional));
    if (optional) add(*optional);
  }

  template <class Value>
  void add(const std::pair<const Text, Value>& entry) {
    add_all(entry.first, entry.second);
  }

  void add(const Tensor& tensor) {
    add_all(static_cast<int>(tensor.dtype()), tensor.shape());
    flush();
    visit_(bytes_in(tensor));
  }

  void add(const TensorProto& tensor) {
    ensure(tensor.decoded || tensor.data_type == static_cast<int>(DType::String),
           "a built model has a tensor in a file's form");
    add_all(tensor.name, tensor.decoded, tensor.dims, tensor.strings);
  }

  void add(const AttributeProto& attribute) {
    const auto& [name, reference, type, floats, ints, strings, tensor, graph, value_type] =
        attribute;
    add_all(name, reference, type, floats, ints, strings, tensor, graph, value_type);
  }

  void add(const NodeProto& node) {
    const auto& [name, op_type, domain, overload, inputs, outputs, attributes] = node;
    add_all(name, op_type, domain, overload, inputs, outputs, attributes);
  }

  void add(const Dimension& dimension) {
    const auto& [value, label, denotation] = dimension;
    add_all(value, label);
  }

  void add(const ValueInfoProto& info) {
    const auto& [name, is_optional, is_sequence, key_type, is_tensor, elem_type, shape] = info;
    add_all(name, is_optional, is_sequence, key_type, is_tensor, elem_type, shape);
  }

  void add(const GraphProto& graph) {
    const auto& [nodes, initializers, inputs, outputs, name, doc_string, variables] = graph;
    add_all(nodes, initializers, inputs, outputs, variables);
  }

  void add(const FunctionProto& function) {
    const auto& [name, domain, overload, body, defaults, opsets] = function;
    add_all(name, domain, overload, body, defaults, opsets);
  }

  const VisitPiece& visit_;
  std::string pending_;
};

}  // namespace

void describe(const ModelProto& model, const VisitPiece& visit) { Description(visit).run(model); }

}  // namespace tenon::onnx
