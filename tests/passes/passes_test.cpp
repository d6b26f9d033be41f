#include "harness.h"
#include "tenon/ir/builder.h"

namespace tenon::testing {
namespace {

TEST(Cse, MergesEqualNodesButNotPinnedCopies) {
  const std::string rest = R"(
    %e = TensorMove(%c) {pinned = 1}
    %f = TensorMove(%c) {pinned = 1}
    output %d output %e output %f)";
  EXPECT_TRUE(rewrites({"cse"}, "input %x: f32[2] input %y: f32[2]",
                       "%a = Add(%x, %y) %b = Add(%y, %x) %c = Sub(%a, %x) %d = Sub(%x, %b)" + rest,
                       "%a = Add(%x, %y) %c = Sub(%a, %x) %d = Sub(%x, %a)" + rest));
}

TEST(DeadCode, KeepsWhatOnlyABranchReads) {
  EXPECT_TRUE(rewrites({"dead_code"}, "input %x: f32[n] %used = Relu(%x)", R"(
    %unused = Neg(%x)
    %y = If() {condition = n} region { %dead = Exp(%x) output %used } region { output %x }
    output %y)",
                       R"(
    %y = If() {condition = n} region { output %used } region { output %x }
    output %y)"));
}

TEST(FoldConstants, RunsTheRealKernels) {
  EXPECT_TRUE(rewrites({"fold_constants"}, "", R"(
    %a = Constant() {value = f32[2,2](1, 2, 3, 4)}
    %b = MatMul(%a, %a)
    %c = Neg(%b)
    output %c)",
                       "%c = Constant() {value = f32[2,2](-7, -10, -15, -22)} output %c"));
}

TEST(FoldConstants, SkipsResultsFarLargerThanTheirSources) {
  const std::string rest = "%c = Expand(%b) {shape = [1000000,2]} output %c";
  EXPECT_TRUE(rewrites({"fold_constants"}, "",
                       "%a = Constant() {value = f32[2](1, 2)} %b = Neg(%a)" + rest,
                       "%b = Constant() {value = f32[2](-1, -2)}" + rest));
}

const char* const operands = "input %x: f32[n,8] input %w: f32[1,8,8] input %u: f32[1,8,8]";

TEST(FuseEpilogues, TakesTheChainUpToAValueThatEscapes) {
  const std::string chain = R"(
    %p = PackedMatMul(%x, %w) {columns = 8, sums = f32}
    %gate = Sigmoid(%p)
    %y = Mul(%p, %gate)
    %flat = Reshape(%y) {shape = [8*n]}
    %z = Relu(%flat)
    output %z
  )";
  EXPECT_TRUE(rewrites({"fuse_epilogues"}, operands, chain, R"(
    %result = Fused(%x, %w) region {
      input %left: f32[n,8] input %right: f32[1,8,8]
      %p = PackedMatMul(%left, %right) {columns = 8, sums = f32}
      %gate = Sigmoid(%p)
      %y = Mul(%p, %gate)
      %flat = Reshape(%y) {shape = [8*n]}
      %z = Relu(%flat)
      output %z
    }
    output %result)"));
  EXPECT_TRUE(leaves({"fuse_epilogues"}, operands + chain + "output %gate"));
}

TEST(FuseEpilogues, PairsTwoProductsOfOneOperand) {
  EXPECT_TRUE(rewrites({"fuse_epilogues"}, operands, R"(
    %gate = PackedMatMul(%x, %w) {columns = 8, sums = f32}
    %up = PackedMatMul(%x, %u) {columns = 8, sums = f32}
    %y = Mul(%gate, %up)
    output %y)",
                       R"(
    %result = Fused(%x, %w, %u) region {
      input %left: f32[n,8] input %first: f32[1,8,8] input %second: f32[1,8,8]
      %gate = PackedMatMul(%left, %first) {columns = 8, sums = f32}
      %up = PackedMatMul(%left, %second) {columns = 8, sums = f32}
      %y = Mul(%gate, %up)
      output %y
    }
    output %result)"));
}

TEST(FuseEpilogues, StopsAtAnOperatorThatWidensTheResult) {
  EXPECT_TRUE(leaves({"fuse_epilogues"}, R"(
    input %x: f32[4,8] input %w: f32[1,8,8] input %b: f32[3,4,8]
    %p = PackedMatMul(%x, %w) {columns = 8, sums = f32}
    %y = Add(%p, %b)
    output %y)"));
}

TEST(FuseLoops, ASoftmaxOverRowsIsOneNest) {
  EXPECT_TRUE(rewrites({"decompose", "fuse_loops"}, "input %x: f32[n,m]",
                       "%y = Softmax(%x) {axes = [1]} output %y", R"(
    %result = Fused(%x) region {
      input %rows: f32[n,m]
      %most = ReduceMax(%rows) {axes = [1]}
      %below = Sub(%rows, %most)
      %powers = Exp(%below)
      %sum = ReduceSum(%powers) {axes = [1]}
      %one = Constant() {value = f32[](1)}
      %share = Div(%one, %sum)
      %y = Mul(%powers, %share)
      output %y
    }
    output %result)"));
}

TEST(FuseLoops, AReductionIsNeverRepeatedForEachElement) {
  EXPECT_TRUE(leaves({"fuse_loops"}, R"(input %x: f32[50,60]
    %mean = ReduceMean(%x) {axes = [0]}
    %y = Sub(%x, %mean)
    output %y)"));
  EXPECT_TRUE(rewrites({"fuse_loops"}, "input %x: f32[50,60] %mean = ReduceMean(%x) {axes = [1]}",
                       R"(
    %centred = Sub(%x, %mean)
    %flat = Reshape(%centred) {shape = [3000]}
    %y = Relu(%flat)
    output %y)",
                       R"(
    %result = Fused(%x, %mean) region {
      input %rows: f32[50,60] input %means: f32[50,1]
      %centred = Sub(%rows, %means)
      %flat = Reshape(%centred) {shape = [3000]}
      %y = Relu(%flat)
      output %y
    }
    output %result)"));
}

}  // namespace
}  // namespace tenon::testing
