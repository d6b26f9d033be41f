#include "harness.h"

namespace tenon::testing {
namespace {

const std::vector<std::string> skipping{"skip_unused_work"};
const std::string operands = "input %x: f32[7,8] input %w: f32[8,8] input %mask: f32[7,7]";
const std::string last_row = "{starts = [6,0], steps = [1,1], shape = [1,8]}";
const std::string attention = R"(
  %q = MatMul(%x, %w)
  %k = Transpose(%x) {perm = [1,0]}
  %a = Attention(%q, %k, %x, %mask) {causal = 1}
  %sum = Add(%a, %x)
)";

std::string ending(int axis) {
  return "%norm = Softmax(%sum) {axes = [" + std::to_string(axis) + "]} %y = Mul(%norm, %sum)" +
         "%last = Slice(%y) " + last_row + " output %last";
}

TEST(SkipUnusedWork, ASliceMovesUpThroughRowWiseOperators) {
  EXPECT_TRUE(rewrites(skipping, operands, attention + ending(1), R"(
    %row = Slice(%x) {starts = [6,0], steps = [1,1], shape = [1,8]}
    %q = MatMul(%row, %w)
    %k = Transpose(%x) {perm = [1,0]}
    %own_mask = Slice(%mask) {starts = [6,0], steps = [1,1], shape = [1,7]}
    %a = Attention(%q, %k, %x, %own_mask) {causal = 1, causal_offset = 6}
    %residual = Slice(%x) {starts = [6,0], steps = [1,1], shape = [1,8]}
    %sum = Add(%a, %residual)
    %norm = Softmax(%sum) {axes = [1]}
    %y = Mul(%norm, %sum)
    output %y)"));
}

TEST(SkipUnusedWork, TheLastOfAnyNumberOfRowsIsTheSame) {
  const std::string body =
      "input %x: f32[n,8] input %w: f32[8,8] input %mask: f32[n,n]" + attention + R"(
    %last = Slice(%sum) {starts = [n - 1,0], steps = [1,1], shape = [1,8]}
    output %last)";
  const std::vector inputs{random_tensor({7, 8}), random_tensor({8, 8}), random_tensor({7, 7})};
  EXPECT_TRUE(is_close(run(compile_text(body), inputs),
                       values_in(run(compile_text(body, {.opt_level = 0}), inputs))));
}

TEST(SkipUnusedWork, ItPassesASliceThatReversesAnotherAxis) {
  EXPECT_TRUE(rewrites(skipping, operands, R"(
    %q = MatMul(%x, %w)
    %turned = Slice(%q) {starts = [0,7], steps = [1,-1], shape = [7,8]}
    %y = Add(%q, %turned)
    %last = Slice(%y) {starts = [6,0], steps = [1,1], shape = [1,8]}
    output %last)",
                       R"(
    %row = Slice(%x) {starts = [6,0], steps = [1,1], shape = [1,8]}
    %q = MatMul(%row, %w)
    %turned = Slice(%q) {starts = [0,7], steps = [1,-1], shape = [1,8]}
    %y = Add(%q, %turned)
    output %y)"));
}

TEST(SkipUnusedWork, ItStopsAtAValueThatIsReadWhole) {
  EXPECT_TRUE(rewrites(skipping, operands + attention, ending(1) + " output %sum", R"(
    %row = Slice(%sum) {starts = [6,0], steps = [1,1], shape = [1,8]}
    %norm = Softmax(%row) {axes = [1]}
    %again = Slice(%sum) {starts = [6,0], steps = [1,1], shape = [1,8]}
    %y = Mul(%norm, %again)
    output %y output %sum)"));
}

TEST(SkipUnusedWork, ItStopsAtAnOperatorThatMixesTheAxis) {
  EXPECT_TRUE(rewrites(skipping, operands + attention, ending(0), R"(
    %norm = Softmax(%sum) {axes = [0]}
    %left = Slice(%norm) {starts = [6,0], steps = [1,1], shape = [1,8]}
    %right = Slice(%sum) {starts = [6,0], steps = [1,1], shape = [1,8]}
    %y = Mul(%left, %right)
    output %y)"));
}

}  // namespace
}  // namespace tenon::testing
