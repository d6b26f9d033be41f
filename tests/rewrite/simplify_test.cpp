#include "harness.h"

namespace tenon::testing {
namespace {

const std::vector<std::string> simplifying{"simplify", "dead_code"};
const std::vector<std::string> laying_out{"layout", "dead_code"};

TEST(Simplify, ChainsOfViewsCollapse) {
  EXPECT_TRUE(rewrites(simplifying, "input %x: f32[n,3,4]", R"(
    %a = Transpose(%x) {perm = [1,2,0]}
    %b = Transpose(%a) {perm = [2,0,1]}
    %c = Reshape(%b) {shape = [n,12]}
    %d = Reshape(%c) {shape = [12*n]}
    output %d)",
                       "%d = Reshape(%x) {shape = [12*n]} output %d"));
}

TEST(Simplify, ATransposeBetweenMatchingReshapesIsOneTranspose) {
  const std::string input = "input %x: f32[n,2,5,4]";
  const std::string start = R"(
    %a = Reshape(%x) {shape = [2*n,5,4]}
    %b = Transpose(%a) {perm = [0,2,1]}
  )";
  EXPECT_TRUE(rewrites(simplifying, input, start + "%c = Reshape(%b) {shape = [n,2,4,5]} output %c",
                       "%c = Transpose(%x) {perm = [0,1,3,2]} output %c"));
  EXPECT_TRUE(
      leaves(simplifying, input + start + "%c = Reshape(%b) {shape = [n,2,5,4]} output %c"));
}

TEST(Simplify, IdentitiesGoOnlyWhereEveryBitStays) {
  const std::string input = "input %x: f32[4]";
  const auto with = [](const std::string& op, const std::string& constant) {
    return "%c = Constant() {value = " + constant + "} %y = " + op + " output %y";
  };
  for (const std::string& identity :
       {with("Mul(%c, %x)", "f32[](1)"), with("Sub(%x, %c)", "f32[](0)"),
        with("Add(%x, %c)", "f32[](-0.0)")}) {
    EXPECT_TRUE(rewrites(simplifying, input, identity, "output %x"));
  }
  for (const std::string& look_alike :
       {with("Add(%x, %c)", "f32[](0)"), with("Mul(%x, %c)", "f32[](0)"),
        with("Mul(%x, %c)", "f32[](1.0000001)"), with("Mul(%x, %c)", "f32[1,1](1)")}) {
    EXPECT_TRUE(leaves(simplifying, input + look_alike));
  }
}

TEST(Simplify, AGatherOfOneKnownRowIsAView) {
  const auto gather = [](const std::string& index) {
    return "%i = Constant() {value = i64[](" + index + ")} %y = Gather(%x, %i) output %y";
  };
  EXPECT_TRUE(rewrites(simplifying, "input %x: f32[5,3]", gather("-1"), R"(
    %row = Slice(%x) {starts = [4,0], steps = [1,1], shape = [1,3]}
    %y = Reshape(%row) {shape = [3]}
    output %y)"));
  EXPECT_TRUE(rewrites(simplifying, "input %x: f32[n,3]", gather("0"), R"(
    %row = Slice(%x) {starts = [0,0], steps = [1,1], shape = [1,3]}
    %y = Reshape(%row) {shape = [3]}
    output %y)"));
  EXPECT_TRUE(leaves(simplifying, "input %x: f32[5,3]" + gather("5")));
  const Model model = compile_text("input %x: f32[n,3]" + gather("-2"));
  EXPECT_TRUE(contains(error_from([&] { run(model, {random_tensor({1, 3})}); }), "out of range"));
}

TEST(Layout, TransposesSinkUntilTheyCancel) {
  EXPECT_TRUE(rewrites(laying_out, "input %x: f32[1,5,5,8] input %scale: f32[8,1,1]", R"(
    %a = Transpose(%x) {perm = [0,3,1,2]}
    %b = Mul(%a, %scale)
    %c = Concat(%a, %b) {axis = 1}
    %d = ReduceMean(%c) {axes = [2,3]}
    %e = Transpose(%d) {perm = [0,2,3,1]}
    output %e)",
                       R"(
    %last = Reshape(%scale) {shape = [1,1,1,8]}
    %b = Mul(%x, %last)
    %c = Concat(%x, %b) {axis = 3}
    %d = ReduceMean(%c) {axes = [1,2]}
    output %d)"));
}

TEST(Layout, ATransposeStaysAboveAnOperandInTheOtherOrder) {
  EXPECT_TRUE(leaves(laying_out, R"(input %x: f32[4,5] input %y: f32[5,4]
    %a = Transpose(%x) {perm = [1,0]}
    %b = Add(%a, %y)
    output %b)"));
}

TEST(Layout, ATransposeOfUnitAxesBecomesAReshape) {
  EXPECT_TRUE(rewrites(laying_out, "input %x: f32[2,5,1,16] input %y: f32[1,1,5,16]", R"(
    %a = Transpose(%x) {perm = [0,2,1,3]}
    %b = Mul(%a, %y)
    output %b)",
                       R"(
    %a = Reshape(%x) {shape = [2,1,5,16]}
    %b = Mul(%a, %y)
    output %b)"));
}

TEST(BatchNorm, FoldsOnlyAScaleThatIsPerChannel) {
  const std::vector<std::string> folding{"layout", "fold_weights"};
  const std::string input = "input %x: f32[1,5,5,1]";
  const std::string conv = R"(
    %conv = Conv(%x, %w) {kernel = [1,1], strides = [1,1], dilations = [1,1], padding = [0,0],
                          output = [5,5]})";
  const auto scaled_by = [&](const std::string& scale) {
    return "%w = Constant() {value = f32[1,1,1,5](1, 2, 3, 4, 5)}" + conv + R"(
      %mean = Constant() {value = f32[5](1, 1, 2, 2, 3)}
      %centred = Sub(%conv, %mean)
      %scale = Constant() {value = )" +
           scale + R"((2, 3, 4, 5, 6)}
      %y = Mul(%centred, %scale)
      output %y)";
  };
  EXPECT_TRUE(rewrites(folding, input, scaled_by("f32[5]"),
                       "%w = Constant() {value = f32[1,1,1,5](2, 6, 12, 20, 30)}" + conv + R"(
      %bias = Constant() {value = f32[5](-2, -3, -8, -10, -18)}
      %y = Add(%conv, %bias)
      output %y)"));
  EXPECT_TRUE(leaves(folding, input + scaled_by("f32[5,1]")));
}

}  // namespace
}  // namespace tenon::testing
