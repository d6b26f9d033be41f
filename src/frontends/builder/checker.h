// Imports each node of a graph as it is added, into an IR graph that is never compiled. So a value
// has a type at once, and a mistake is found by the same code that would find it in a file.
#pragma once

#include <deque>

#include "frontends/onnx/scope.h"

namespace tenon {

class Checker {
 public:
  using Evaluate = std::function<std::optional<Tensor>(Value*, const Registry&)>;

  /// `empty` gives the opsets.
  Checker(onnx::ModelFile empty, Registry ops, const Evaluate& evaluate);
  Checker(const Checker&) = delete;
  Checker& operator=(const Checker&) = delete;
  ~Checker();

  /// An input of the graph, or a parameter of the subgraph that is open.
  void add_parameter(const onnx::ValueInfoProto& parameter);
  /// A parameter of the open subgraph, with the type of `example`.
  void add_parameter_like(onnx::Text name, onnx::Text example);
  void add_constant(const onnx::TensorProto& constant);
  void add_function(const onnx::FunctionProto& function);
  /// Throws if the node is wrong.
  void add_node(const onnx::NodeProto& node);
  /// Names all that a model needs and Tenon lacks.
  void refuse_unsupported(onnx::ModelFile& model);

  void open_subgraph();
  void close_subgraph() { subgraphs_.pop_back(); }

  const Value* find(onnx::Text name) { return scope().lookup(name); }

 private:
  struct Subgraph {
    explicit Subgraph(onnx::Scope& outer) : region(&outer.region()), scope(outer, empty, region) {}
    onnx::GraphProto empty;
    Region region;
    onnx::Scope scope;
  };

  onnx::Scope& scope() { return subgraphs_.empty() ? top_ : subgraphs_.back().scope; }
  Size size_for(const onnx::Dimension& dimension);

  onnx::ModelFile file_;
  Registry ops_;
  onnx::ImportOptions options_;
  onnx::Imported result_;
  onnx::Import import_;
  onnx::Scope top_;
  std::deque<Subgraph> subgraphs_;
  std::deque<onnx::FunctionProto> functions_;
  std::map<onnx::Text, Size> symbols_;  // by label
};

}  // namespace tenon
