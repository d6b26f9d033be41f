#include "harness.h"
#include "tenon/ir/builder.h"

namespace tenon::testing {
namespace {

std::string fused(const std::string& body) {
  return operators_in(after(body, {"decompose", "pack", "fuse_epilogues", "fuse_loops"}));
}

TEST(Cse, MergesEqualNodesButNotPinnedCopies) {
  EXPECT_EQ(operators_in(after(R"(input %x: f32[2] input %y: f32[2]
    %a = Add(%x, %y)
    %b = Add(%y, %x)
    %c = Sub(%a, %x)
    %d = Sub(%x, %b)
    %e = TensorMove(%c) {pinned = 1}
    %f = TensorMove(%c) {pinned = 1}
    output %d output %e output %f)",
                               {"cse"})),
            "Add Sub Sub TensorMove TensorMove");
}

TEST(DeadCode, KeepsWhatOnlyABranchReads) {
  EXPECT_EQ(operators_in(after(R"(input %x: f32[n]
    %used = Relu(%x)
    %unused = Neg(%x)
    %y = If() {condition = n} region { %dead = Exp(%x)
      output %used } region { output %x }
    output %y)",
                               {"dead_code"})),
            "Relu If()()");
}

TEST(FoldConstants, RunsTheRealKernels) {
  const Graph graph = after(R"(%a = Constant() {value = f32[2,2](1, 2, 3, 4)}
    %b = MatMul(%a, %a)
    %c = Sqrt(%b)
    output %c)",
                            {"fold_constants"});
  ASSERT_EQ(operators_in(graph), "");
  EXPECT_TRUE(is_close(*constant_in(graph.body().results()[0]),
                       {2.6457513, 3.1622777, 3.8729833, 4.6904158}));
}

TEST(FoldConstants, SkipsResultsFarLargerThanTheirSources) {
  EXPECT_EQ(operators_in(after(R"(%a = Constant() {value = f32[2](1, 2)}
    %b = Neg(%a)
    %c = Expand(%b) {shape = [1000000,2]}
    output %c)",
                               {"fold_constants"})),
            "Expand");
}

TEST(FuseEpilogues, TakesTheChainUpToAValueThatEscapes) {
  const std::string chain = R"(input %x: f32[n,8] input %w: f32[8,8]
    %p = MatMul(%x, %w)
    %gate = Sigmoid(%p)
    %y = Mul(%p, %gate)
    %flat = Reshape(%y) {shape = [8*n]}
    %z = Relu(%flat)
    output %z
  )";
  EXPECT_EQ(fused(chain), "Pack Fused(PackedMatMul Sigmoid Mul Reshape Relu)");
  EXPECT_EQ(fused(chain + "output %gate"), "Pack PackedMatMul Sigmoid Fused(Mul Reshape Relu)");
}

TEST(FuseEpilogues, StopsAtAnOperatorThatWidensTheResult) {
  EXPECT_EQ(fused(R"(input %x: f32[4,8] input %w: f32[8,8] input %b: f32[3,4,8]
    %p = MatMul(%x, %w)
    %y = Add(%p, %b)
    output %y)"),
            "Pack PackedMatMul Add");
}

TEST(FuseLoops, ASoftmaxOverRowsIsOneNest) {
  EXPECT_EQ(fused("input %x: f32[n,m] %y = Softmax(%x) {axes = [1]} output %y"),
            "Fused(ReduceMax Sub Exp ReduceSum Div Mul)");
}

TEST(FuseLoops, AReductionIsNeverRepeatedForEachElement) {
  EXPECT_EQ(fused(R"(input %x: f32[50,60]
    %mean = ReduceMean(%x) {axes = [0]}
    %y = Sub(%x, %mean)
    output %y)"),
            "ReduceMean Sub");
  EXPECT_EQ(fused(R"(input %x: f32[50,60]
    %mean = ReduceMean(%x) {axes = [1]}
    %centred = Sub(%x, %mean)
    %flat = Reshape(%centred) {shape = [3000]}
    %y = Relu(%flat)
    output %y)"),
            "ReduceMean Fused(Sub Reshape Relu)");
}

}  // namespace
}  // namespace tenon::testing
