// What lies behind a `Graph`: the record of its nodes, their checker, and its variables.
//
// The record is in SSA form. A variable is a name for whichever value was last assigned to it, and
// an If or a Loop that assigns one returns its value as one more result. So reads and assignments
// keep their order through data dependencies, and the memory passes make the update in place.
#pragma once

#include "frontends/builder/checker.h"
#include "frontends/builder/graph_builder.h"
#include "tenon/graph.h"

namespace tenon {

struct Graph::State : std::enable_shared_from_this<State> {
  using Text = onnx::Text;
  using Texts = std::vector<Text>;
  /// From each variable to the value that it holds.
  using Contents = std::map<Text, Text>;

  /// While one lives, nodes go into a subgraph. Afterwards the variables are as they were.
  class Block {
   public:
    explicit Block(State& state);
    Block(const Block&) = delete;
    Block& operator=(const Block&) = delete;
    ~Block();

    /// The nodes so far, as a graph without inputs or outputs.
    onnx::GraphProto take_nodes();

   private:
    State& state_;
    Contents before_;
  };

  State(Registry ops, const Checker::Evaluate& evaluate)
      : checker(builder.model(), std::move(ops), evaluate) {}

  static State& of(const Graph& graph) { return *graph.state_; }
  static bool is_variable(const Value& value) { return value.is_variable_; }
  /// For a variable, its own name and not its content's.
  static Text name_of(const Value& value) { return value.name_; }

  /// For a value of the innermost block.
  Value handle(Text name, bool is_variable = false);
  Values handles(const Texts& names);
  /// The same for one that every block sees.
  Value outermost_handle(Text name) { return {shared_from_this(), name, 0, false}; }
  /// Reads a variable. Refuses a value of another graph, or of a block that has ended.
  Text content_of(const Value& value) const;
  /// A literal takes `dtype`, if there is one. An operand that is left out is refused.
  Text resolve(const Operand& operand, std::optional<DType> dtype = {});
  /// As the inputs of `op`.
  Texts resolve_inputs(const Operands& operands, Text op);

  DType dtype_of(Text name);
  std::string type_of(Text name);
  /// Puts the call, with the types of its operands, in front of any error of `body`.
  Values in_call(const std::string& name, const Operands& operands,
                 const std::function<Values()>& body);

  Text fresh_name(Text hint);
  Text add_constant(const Tensor& tensor, const std::string& name = "");
  /// Checks the node, records it, and returns its results.
  Texts add(onnx::NodeProto node);
  Texts add(Text op, Texts inputs, std::vector<onnx::AttributeProto> attributes = {},
            std::size_t result_count = 1);
  /// Refuses a value that cannot have the type, and leaves to the run the sizes that may differ.
  Text fitted(Text name, const onnx::ValueInfoProto& type);
  onnx::ValueInfoProto record_type(Text name, const TensorType& type);
  onnx::AttributeProto record(const std::string& name, const Attribute& value);
  onnx::AttributeProto record_subgraph(const std::string& name, const Subgraph& subgraph);

  void require_outermost(std::string_view what) const;
  void require_new_name(const std::string& name) const;
  /// Returns the name by which nodes read it.
  Text add_input(const std::string& name, const onnx::ValueInfoProto& type,
                 const TensorType& declared);
  onnx::ModelFile model() const;

  GraphBuilder builder;
  Checker checker;
  std::set<std::string> names;  ///< of the inputs, variables and constants that have one
  std::set<std::string> constant_names;
  std::vector<std::pair<std::string, Text>> outputs;
  std::map<Text, onnx::ValueInfoProto> variables;
  Contents contents;
  /// The numbers of the blocks that are open, the graph's own first.
  std::vector<int> blocks{0};
  int next_number = 1;  ///< for blocks and names
};

/// An attribute that holds `graph`, which returns `results`.
onnx::AttributeProto graph_attribute(onnx::Text name, onnx::GraphProto graph,
                                     const std::vector<onnx::Text>& results);

}  // namespace tenon
