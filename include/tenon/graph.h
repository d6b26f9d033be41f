// Building a model in code, and compiling several graphs into one file.
//
//     tenon::Graph graph;
//     const auto x = graph.input("x", tenon::DType::F32, {"batch", 4});
//     graph.output("y", graph.op("Relu", {2 * x + 1}));
//     const tenon::Model model = tenon::compile(graph);
#pragma once

#include "tenon/compiler.h"

namespace tenon {

/// A mistake throws from the call that makes it, and leaves the graph usable. Copies refer to the
/// same graph, which serves one thread at a time.
class Graph {
 public:
  struct State;
  class Value;
  class Operand;
  using Values = std::vector<Value>;
  using Operands = std::vector<Operand>;
  /// Sizes of one name are expected to be equal. The name "" says nothing.
  using Dimensions = std::vector<TensorInfo::Dimension>;

  struct TensorType {
    DType dtype;
    Dimensions shape;
  };

  /// Adds the nodes of a branch or a body to the graph, and returns its results. What it makes
  /// cannot be used outside, except for constants.
  using Body = std::function<Operands(const Values& parameters)>;

  /// An attribute such as the body of a Scan. It may read variables, but not assign them.
  struct Subgraph {
    std::vector<TensorType> parameters;
    Body body;
  };

  using Attribute = std::variant<std::int64_t, double, std::string, std::vector<std::int64_t>,
                                 std::vector<double>, std::vector<std::string>, DType, Tensor,
                                 TensorType, Subgraph>;
  using Attributes = std::map<std::string, Attribute>;

  /// What an operator has computed, or a variable, which each use reads anew.
  class Value {
   public:
    DType dtype() const;
    /// Inside a loop, it is the first iteration's. Fails unless the value is a tensor of one rank.
    Dimensions shape() const;
    /// Such as "f32[batch,4]".
    std::string type() const;
    Graph graph() const { return Graph(state_); }

   private:
    friend struct State;
    Value(std::shared_ptr<State> state, std::string_view name, int block, bool is_variable)
        : state_(std::move(state)), name_(name), block_(block), is_variable_(is_variable) {}

    std::shared_ptr<State> state_;
    std::string_view name_;
    int block_;
    bool is_variable_;
  };

  /// A value, a tensor, an optional input that is left out, or a literal: a number or a list, which
  /// takes the element type that its place asks for.
  class Operand {
   public:
    struct Literal {
      Tensor numbers;
    };

    Operand(std::nullopt_t /*left_out*/) {}
    Operand(const Value& value) : content(value) {}
    Operand(const Tensor& tensor) : content(tensor) {}
    Operand(const Literal& literal) : content(literal) {}
    template <class T>
      requires std::is_arithmetic_v<T>
    Operand(T number) : content(Literal{Tensor::copy_of(TensorView::of(&number, {}))}) {}
    template <class T>
      requires std::is_arithmetic_v<T>
    Operand(std::initializer_list<T> list)
        : content(Literal{Tensor::copy_of(TensorView::of(list.begin(), {std::ssize(list)}))}) {}

    std::variant<std::monostate, Value, Tensor, Literal> content;
  };

  /// The path of an ONNX model, or its bytes.
  using Onnx = std::variant<std::string, std::span<const std::byte>>;

  Graph() : Graph(std::vector<std::string>()) {}
  /// With the operators of plugins, which the options of its compile must name too.
  explicit Graph(const std::vector<std::string>& plugins);

  Value input(const std::string& name, DType dtype, const Dimensions& shape);
  /// Copies the elements. Options can refer to a constant that has a name.
  Value constant(const TensorView& value, const std::string& name = "");
  void output(const std::string& name, const Operand& value);

  /// State that a session keeps, and shares between all graphs that use the name. With `shape`,
  /// assignments may change the sizes that have names.
  Value variable(const std::string& name, const TensorView& initial,
                 const std::optional<Dimensions>& shape = {});
  /// Later uses of the variable see `value`, as does the next run.
  void assign(const Value& variable, const Operand& value);
  /// What the variable holds at this point, whatever is assigned later.
  Value read(const Value& variable);

  /// An operator of ONNX's newest opset, or one with its domain in front: "com.microsoft.Gelu".
  Value op(const std::string& name, const Operands& operands, const Attributes& attributes = {});
  /// The same with that many results.
  Values op(const std::string& name, const Operands& operands, const Attributes& attributes,
            std::size_t result_count);
  /// Inlines a copy of a whole model, and returns its outputs with their names, in its order.
  std::vector<std::pair<std::string, Value>> call(const Onnx& model,
                                                  const std::map<std::string, Operand>& inputs);

  /// A run takes one of the branches, which have no parameters, and makes only its assignments.
  Values if_else(const Operand& condition, const Body& then_branch, const Body& else_branch);
  /// The body takes the iteration's number and the carried values. It returns their next values,
  /// and then any others, which the loop stacks along a new first axis. `condition` takes the
  /// carried values, and is asked before each iteration. With it, `trips` may be left out.
  Values loop(const Operand& trips, const Operands& initial, const Body& body,
              const Body& condition = nullptr);

  /// An operator of two operands of one element type, which a literal takes from the other.
  static Value binary(const std::string& name, const Operand& a, const Operand& b);

 private:
  explicit Graph(std::shared_ptr<State> state) : state_(std::move(state)) {}

  std::shared_ptr<State> state_;
};

template <class T>
concept GraphOperand = std::is_same_v<T, Graph::Value> || std::is_arithmetic_v<T>;

#define TENON_GRAPH_OPERATOR(symbol, name)               \
  template <GraphOperand A, GraphOperand B>              \
  Graph::Value operator symbol(const A& a, const B& b) { \
    return Graph::binary(name, a, b);                    \
  }
TENON_GRAPH_OPERATOR(+, "Add")
TENON_GRAPH_OPERATOR(-, "Sub")
TENON_GRAPH_OPERATOR(*, "Mul")
TENON_GRAPH_OPERATOR(/, "Div")
TENON_GRAPH_OPERATOR(<, "Less")
TENON_GRAPH_OPERATOR(<=, "LessOrEqual")
TENON_GRAPH_OPERATOR(>, "Greater")
TENON_GRAPH_OPERATOR(>=, "GreaterOrEqual")
TENON_GRAPH_OPERATOR(==, "Equal")
TENON_GRAPH_OPERATOR(&&, "And")
TENON_GRAPH_OPERATOR(||, "Or")
#undef TENON_GRAPH_OPERATOR

inline Graph::Value operator-(const Graph::Value& x) { return x.graph().op("Neg", {x}); }
inline Graph::Value operator!(const Graph::Value& x) { return x.graph().op("Not", {x}); }
template <GraphOperand A, GraphOperand B>
Graph::Value operator!=(const A& a, const B& b) {
  return !Graph::binary("Equal", a, b);
}

struct NamedGraph {
  std::string name;
  /// A graph, the path of an ONNX model, or its bytes.
  std::variant<std::string, std::span<const std::byte>, Graph> source;
};

/// Compiles what has been built so far.
Model compile(const Graph& graph, const Options& options = {});
/// One file of several graphs. Equal weights are stored once, and variables of one name are one.
Model compile(const std::vector<NamedGraph>& graphs, const Options& options = {});

}  // namespace tenon
