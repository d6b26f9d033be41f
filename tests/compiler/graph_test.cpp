#include <gtest/gtest.h>

#include "tenon/tenon.h"

namespace tenon {
namespace {

using Floats = std::vector<float>;

Floats floats_in(const Tensor& tensor) {
  const std::span<float> values = tensor.values<float>();
  return {values.begin(), values.end()};
}

Graph::Value scalar_variable(Graph& graph, const std::string& name, float initial) {
  return graph.variable(name, TensorView::of(&initial, {}));
}

TEST(BuiltGraph, TakesOperatorsNumbersListsAndAttributes) {
  Graph graph;
  const auto x = graph.input("x", DType::F32, {"batch", 2});
  const auto bent = graph.op("LeakyRelu", {2 * x - 1}, {{"alpha", 0.5}});
  const auto clipped = graph.op("Clip", {graph.op("Where", {x != 3, bent, 9}), std::nullopt, 8});
  const auto y = graph.op("ReduceSum", {-clipped, {1}}, {{"keepdims", 0}});
  EXPECT_EQ(y.dtype(), DType::F32);
  EXPECT_EQ(y.shape(), Graph::Dimensions{"batch"});
  graph.output("y", y);
  const Floats data{0, 1, 2, 3};
  EXPECT_EQ(floats_in(compile(graph).run({{"x", TensorView::of(data.data(), {2, 2})}})["y"]),
            (Floats{-0.5, -11}));
}

TEST(BuiltGraph, SharesVariablesThatLoopsAndBranchesAssign) {
  Graph step;
  const auto a = scalar_variable(step, "a", 0);
  const auto b = scalar_variable(step, "b", 1);
  step.loop(5, {}, [&](const Graph::Values&) {
    const auto old = step.read(a);
    step.assign(a, b);
    step.assign(b, b + old);
    return Graph::Operands();
  });
  Graph look;
  const auto seen = scalar_variable(look, "a", 0);
  look.output("y", look.if_else(
                       seen > 10, [&](const auto&) { return Graph::Operands{-seen}; },
                       [&](const auto&) { return Graph::Operands{seen}; })[0]);

  for (const int level : {0, 1}) {
    Session session = compile({{"step", step}, {"look", look}}, {.opt_level = level}).session();
    for (const float fibonacci : {5.F, -55.F, -610.F}) {
      session.run({}, {}, {.graph = "step"});
      EXPECT_EQ(floats_in(session.run({}, {}, {.graph = "look"})["y"]), Floats{fibonacci});
    }
  }
}

TEST(BuiltGraph, NamesTheOperandTypesOfAMistake) {
  Graph graph;
  const auto x = graph.input("x", DType::F32, {2});
  try {
    x + graph.input("z", DType::F32, {3});
    FAIL();
  } catch (const Error& error) {
    EXPECT_TRUE(std::string_view(error.what()).starts_with("Add(f32[2], f32[3]): "));
  }
  EXPECT_THROW(x * Graph().input("x", DType::F32, {2}), Error);
}

}  // namespace
}  // namespace tenon
