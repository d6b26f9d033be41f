// Replacing weights from C++ and from C.
#include <gtest/gtest.h>

#include "compiler/compile.h"
#include "frontends/builder/graph_builder.h"
#include "runtime/c_api.h"

namespace tenon::testing {
namespace {

using Floats = std::vector<float>;

/// `x @ w + b`, where all of `w` and `b` start as 0.
Model layer() {
  const Floats zeros(4);
  GraphBuilder graph;
  graph.add_input("x", DType::F32, {int64_t{1}, int64_t{2}});
  graph.add_constant("w", Tensor::copy_of(TensorView::of(zeros.data(), {2, 2})));
  graph.add_constant("b", Tensor::copy_of(TensorView::of(zeros.data(), {2})));
  graph.add_output("y", graph.add_node("layer", "Gemm", {"x", "w", "b"}, {}, 1)[0]);
  return compile(graph.model(), {.replaceable = {"*"}});
}

Floats result_of(const Model& model) {
  const Floats x{1, 10};
  Floats y(2);
  model.run({{"x", TensorView::of(x.data(), {1, 2})}}, {{"y", TensorView::of(y.data(), {1, 2})}});
  return y;
}

TEST(Replacement, LeavesEachEarlierModelAsItWas) {
  const Floats w{1, 2, 3, 4};
  const Floats b{100, 200};
  const Model first = layer();
  const Model second = first.with_weights({{"w", TensorView::of(w.data(), {2, 2})}});
  const Model third = second.with_weights({{"b", TensorView::of(b.data(), {2})}});
  EXPECT_EQ(result_of(first), (Floats{0, 0}));
  EXPECT_EQ(result_of(second), (Floats{31, 42}));
  EXPECT_EQ(result_of(third), (Floats{131, 242}));
  EXPECT_EQ(result_of(load(third.bytes())), (Floats{131, 242}));
}

TEST(Replacement, OutlivesTheOldHandleInC) {
  tenon_model* old = nullptr;
  ASSERT_EQ(make_handle(&old, layer), nullptr);
  const int64_t two = 2;
  Floats b{5, 6};
  const tenon_tensor bias{"b", TENON_F32, 1, &two, b.data()};
  const tenon_tensor misshapen{"w", TENON_F32, 1, &two, b.data()};
  tenon_model* changed = nullptr;
  tenon_error* error = tenon_model_with_weights(old, {&misshapen, 1}, &changed);
  ASSERT_NE(error, nullptr);
  EXPECT_STREQ(tenon_error_message(error), "weight \"w\" must be f32[2,2], not f32[2]");
  tenon_error_free(error);
  ASSERT_EQ(tenon_model_with_weights(old, {&bias, 1}, &changed), nullptr);
  tenon_model_free(old);

  const Ints row{1, 2};
  Floats x{1, 1};
  Floats y(2);
  const tenon_tensor input{"x", TENON_F32, 2, row.data(), x.data()};
  const tenon_tensor output{"y", TENON_F32, 2, row.data(), y.data()};
  tenon_results* results = nullptr;
  EXPECT_EQ(tenon_run(changed, {&input, 1}, {&output, 1}, &results), nullptr);
  EXPECT_EQ(y, b);
  tenon_results_free(results);
  tenon_model_free(changed);
}

}  // namespace
}  // namespace tenon::testing
