// The state of an import: what is shared by the whole model, and the names of one graph in it.
#pragma once

#include <unordered_map>

#include "frontends/onnx/importer.h"
#include "frontends/onnx/node_order.h"

namespace tenon::onnx {

struct Import {
  ModelFile& file;
  const ImportOptions& options;
  Imported& result;
  /// Those of the inputs, which are all that an assumption may mention.
  std::set<std::string> input_symbols;
  /// The values of some of those in the example, given or guessed.
  std::map<std::string, int64_t> example_sizes;
  std::map<std::tuple<Text, Text, Text>, const FunctionProto*> functions;
  /// For each node that calls a function, how many before it in the file call the same one.
  std::map<const NodeProto*, int64_t> call_numbers;
  /// How many more may be lifted. Negative once the model has been refused for that.
  int64_t nodes_left = 0;
  /// How many forks lie around the node at hand, and how many loops that could be unrolled.
  int forks = 0;
  int short_loops = 0;

  const FunctionProto* function_for(const NodeProto& node) const;
  bool follows_from_inputs(const Size& size) const;
};

/// Imports one graph, subgraph or function body into a region.
class Scope {
 public:
  /// For the model's graph.
  explicit Scope(Import& import);
  /// For a subgraph, which sees the names of `outer`. One that is repeated has an `iteration`.
  Scope(Scope& outer, const GraphProto& graph, Region& region,
        const std::optional<Size>& iteration = {});

  Import& import() const { return import_; }
  Region& region() const { return region_; }
  int64_t opset(Text domain) const;
  /// Tells apart the times that one run goes through this graph. It has the iteration of each loop,
  /// and the number of each function call, that lead here.
  const Shape& occurrence() const { return occurrence_; }
  /// Follows a reference to the calling node's attribute. Null if the caller gave none.
  const AttributeProto* resolve(const AttributeProto& attribute) const;

  void define(Text name, Value* value);
  /// Null for an optional input that is left out.
  Value* lookup(Text name);
  /// What the graph says of `name`, if that is one of its outputs.
  const ValueInfoProto* declared_output(Text name) const;
  /// Imports one node, and defines those of its results that `order` uses. `answers` are for the
  /// first questions that its lifter puts to `Call::decide`.
  void import_node(const NodeProto& node, const NodeOrder& order, const std::vector<bool>& answers);
  /// Imports the nodes that `outputs` need, and returns those values.
  std::vector<Value*> run(const std::vector<Text>& outputs);

 private:
  /// For the body of a function, which sees no outer names.
  Scope(Scope& caller, const FunctionProto& function, const NodeProto& call);
  Scope(Import& import, const GraphProto& graph, Region& region, int depth);

  std::vector<Value*> inline_call(const FunctionProto& function, const NodeProto& node);
  std::vector<Value*> lift(const NodeProto& node, const NodeOrder& order,
                           const std::vector<bool>& answers);

  Import& import_;
  const GraphProto& graph_;
  Region& region_;
  int depth_;
  Scope* outer_ = nullptr;
  Opsets opsets_;
  Shape occurrence_;
  std::map<Text, const AttributeProto*> call_attributes_;
  /// The symbols that stand for long formulas.
  std::map<Size, Size> named_sizes_;
  std::string prefix_;  // the calls that lead here, for the names of nodes
  std::unordered_map<Text, Value*> values_;
  std::unordered_map<Text, const TensorProto*> initializers_;
};

}  // namespace tenon::onnx
