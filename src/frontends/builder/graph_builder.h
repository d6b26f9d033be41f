// Builds a model in code, from operators under the names of ONNX's newest opset.
//
// A compile imports its model once for each target, variant and rank, under options that may fix
// sizes and inputs. So the builder records the calls, in the form that the importer reads, and
// leaves making the IR to the importer. Values go by their names, as in options and errors.
#pragma once

#include <deque>
#include <variant>

#include "frontends/onnx/model_file.h"

namespace tenon {

class GraphBuilder {
 public:
  /// A fixed size, or the label of a symbolic one.
  using Dimension = std::variant<int64_t, std::string>;
  /// A number keeps all its bits, where a file would round it to f32.
  using Attribute = std::variant<int64_t, double, std::string, Ints>;

  GraphBuilder();

  void add_input(const std::string& name, DType dtype, const std::vector<Dimension>& shape);
  /// Under the name of an input, it is that input's default, or its initial value as state.
  const onnx::TensorProto& add_constant(const std::string& name, const Tensor& tensor);
  /// Returns the names of the results. `name` is for errors and reports, and need not be unique.
  /// `op` starts with its domain, unless that is ONNX's own. An input that is left out is "".
  std::vector<std::string> add_node(const std::string& name, const std::string& op,
                                    const std::vector<std::string>& inputs,
                                    const std::map<std::string, Attribute>& attributes,
                                    std::size_t result_count);
  void add_output(const std::string& name, const std::string& value);
  /// The input `name` is state, and has that value after a run.
  void add_variable(const std::string& name, onnx::Text last_value);
  void add_metadata(std::string_view key, std::string_view value) {
    model_.metadata[keep(key)] = keep(value);
  }
  void add_function(onnx::FunctionProto function);

  /// `add_node` in two steps, between which the caller may give the node attributes and check it.
  onnx::NodeProto make_node(onnx::Text name, onnx::Text op, std::vector<onnx::Text> inputs,
                            std::size_t result_count);
  void append(onnx::NodeProto node);
  /// Until the subgraph is closed, nodes go into it. Constants still go into the model's graph.
  void open_subgraph() { open_.emplace_back(); }
  onnx::GraphProto close_subgraph();

  /// A copy that lives as long as the builder or any of its models.
  onnx::Text keep(std::string_view text) { return texts_->emplace_back(text); }
  onnx::AttributeProto record(const std::string& name, const Attribute& value);
  onnx::TensorProto record_tensor(onnx::Text name, const Tensor& tensor);
  onnx::ValueInfoProto record_type(onnx::Text name, DType dtype,
                                   const std::vector<Dimension>& shape);

  /// What has been built so far. Later calls do not change it.
  onnx::ModelFile model() const&;
  onnx::ModelFile model() &&;

 private:
  /// All that `model_` points into. A deque never moves its elements.
  std::shared_ptr<std::deque<std::string>> texts_ = std::make_shared<std::deque<std::string>>();
  onnx::ModelProto model_;
  std::vector<onnx::GraphProto> open_;
  int64_t nodes_made_ = 0;
};

}  // namespace tenon
