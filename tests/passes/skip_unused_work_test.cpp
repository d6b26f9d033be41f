#include "harness.h"

namespace tenon::testing {
namespace {

constexpr const char* layer = R"(input %x: f32[n,8] input %w: f32[8,8] input %mask: f32[n,n]
  %q = MatMul(%x, %w)
  %k = Transpose(%x) {perm = [1,0]}
  %a = Attention(%q, %k, %x, %mask) {causal = 1}
  %sum = Add(%a, %x)
  %norm = Softmax(%sum) {axes = [1]}
  %y = Mul(%norm, %sum)
  %last = Slice(%y) {starts = [n - 1,0], steps = [1,1], shape = [1,8]}
  output %last
)";

std::string rows_computed(const std::string& body) {
  const Graph graph = after(body, {"skip_unused_work"});
  std::string rows;
  for (const Node* node : graph.body().nodes()) {
    if (node->output_count() == 1 && !node->is("Slice") && !node->is("Transpose"))
      rows += node->output()->shape()[0].str();
  }
  return rows;
}

TEST(SkipUnusedWork, ASliceMovesUpThroughRowWiseOperators) {
  EXPECT_EQ(rows_computed(layer), "11111");
  const std::vector inputs{random_tensor({7, 8}), random_tensor({8, 8}), random_tensor({7, 7})};
  EXPECT_TRUE(is_close(run(compile_text(layer), inputs),
                       values_in(run(compile_text(layer, {.opt_level = 0}), inputs))));
}

TEST(SkipUnusedWork, ItPassesASliceThatReversesAnotherAxis) {
  const std::string body = R"(input %x: f32[n,8] input %w: f32[8,8]
    %q = MatMul(%x, %w)
    %turned = Slice(%q) {starts = [0,7], steps = [1,-1], shape = [n,8]}
    %y = Add(%q, %turned)
    %last = Slice(%y) {starts = [n - 1,0], steps = [1,1], shape = [1,8]}
    output %last)";
  EXPECT_EQ(rows_computed(body), "11");
  const std::vector inputs{random_tensor({7, 8}), random_tensor({8, 8})};
  EXPECT_TRUE(is_close(run(compile_text(body), inputs),
                       values_in(run(compile_text(body, {.opt_level = 0}), inputs))));
}

TEST(SkipUnusedWork, ItStopsAtAValueThatIsReadWhole) {
  EXPECT_EQ(rows_computed(std::string(layer) + "output %sum"), "nnn11");
}

TEST(SkipUnusedWork, ItStopsAtAnOperatorThatMixesTheAxis) {
  std::string body = layer;
  body.replace(body.find("axes = [1]"), 10, "axes = [0]");
  EXPECT_EQ(rows_computed(body), "nnnn1");
}

}  // namespace
}  // namespace tenon::testing
