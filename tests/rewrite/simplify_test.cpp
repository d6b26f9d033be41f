#include "harness.h"

namespace tenon::testing {
namespace {

std::string simplified(const std::string& body) {
  return operators_in(after(body, {"simplify", "dead_code"}));
}
std::string laid_out(const std::string& body) {
  return operators_in(after(body, {"layout", "dead_code"}));
}

TEST(Simplify, ChainsOfViewsCollapse) {
  EXPECT_EQ(simplified(R"(input %x: f32[n,3,4]
    %a = Transpose(%x) {perm = [1,2,0]}
    %b = Transpose(%a) {perm = [2,0,1]}
    %c = Reshape(%b) {shape = [n,12]}
    %d = Reshape(%c) {shape = [12*n]}
    output %d)"),
            "Reshape");
}

TEST(Simplify, ATransposeBetweenMatchingReshapesIsOneTranspose) {
  const std::string start = R"(input %x: f32[n,2,5,4]
    %a = Reshape(%x) {shape = [2*n,5,4]}
    %b = Transpose(%a) {perm = [0,2,1]}
  )";
  EXPECT_EQ(simplified(start + "%c = Reshape(%b) {shape = [n,2,4,5]} output %c"), "Transpose");
  EXPECT_EQ(simplified(start + "%c = Reshape(%b) {shape = [n,2,5,4]} output %c"),
            "Reshape Transpose Reshape");
}

TEST(Simplify, IdentitiesGoOnlyWhereEveryBitStays) {
  const auto with = [](const std::string& op, const std::string& constant) {
    return simplified("input %x: f32[4] %c = Constant() {value = " + constant + "} %y = " + op +
                      " output %y");
  };
  EXPECT_EQ(with("Mul(%c, %x)", "f32[](1)"), "");
  EXPECT_EQ(with("Sub(%x, %c)", "f32[](0)"), "");
  EXPECT_EQ(with("Add(%x, %c)", "f32[](-0.0)"), "");
  EXPECT_EQ(with("Add(%x, %c)", "f32[](0)"), "Add");
  EXPECT_EQ(with("Mul(%x, %c)", "f32[](0)"), "Mul");
  EXPECT_EQ(with("Mul(%x, %c)", "f32[](1.0000001)"), "Mul");
  EXPECT_EQ(with("Mul(%x, %c)", "f32[1,1](1)"), "Mul");
}

TEST(Simplify, AGatherOfOneKnownRowIsAView) {
  const auto gather = [](const std::string& rows, const std::string& index) {
    return simplified("input %x: f32[" + rows + ",3] %i = Constant() {value = i64[](" + index +
                      ")} %y = Gather(%x, %i) output %y");
  };
  EXPECT_EQ(gather("5", "-1"), "Slice Reshape");
  EXPECT_EQ(gather("5", "5"), "Gather");
  EXPECT_EQ(gather("n", "0"), "Slice Reshape");
  const Model model = compile_text(
      "input %x: f32[n,3] %i = Constant() {value = i64[](-2)} %y = Gather(%x, %i) output %y");
  EXPECT_TRUE(contains(error_from([&] { run(model, {random_tensor({1, 3})}); }), "out of range"));
}

const char* const window =
    "{kernel = [1,1], strides = [1,1], dilations = [1,1], padding = [0,0], output = [5,5]}";

TEST(Layout, TransposesSinkUntilTheyCancel) {
  EXPECT_EQ(laid_out(R"(input %x: f32[1,5,5,8]
    input %scale: f32[8,1,1]
    %a = Transpose(%x) {perm = [0,3,1,2]}
    %b = Mul(%a, %scale)
    %c = Concat(%a, %b) {axis = 1}
    %d = ReduceMean(%c) {axes = [2,3]}
    %e = Transpose(%d) {perm = [0,2,3,1]}
    output %e)"),
            "Reshape Mul Concat ReduceMean");
}

TEST(Layout, ATransposeStaysAboveAnOperandInTheOtherOrder) {
  EXPECT_EQ(laid_out(R"(input %x: f32[4,5] input %y: f32[5,4]
    %a = Transpose(%x) {perm = [1,0]}
    %b = Add(%a, %y)
    output %b)"),
            "Transpose Add");
}

TEST(Layout, ATransposeOfUnitAxesDoesNotBounceBetweenOperands) {
  EXPECT_EQ(laid_out(R"(input %x: f32[2,5,1,16] input %y: f32[1,1,5,16]
    %a = Transpose(%x) {perm = [0,2,1,3]}
    %b = Mul(%a, %y)
    output %b)"),
            "Reshape Mul Transpose");
}

TEST(BatchNorm, FoldsOnlyAScaleThatIsPerChannel) {
  const auto scaled_by = [](const std::string& scale) {
    return operators_in(after(std::string(R"(input %x: f32[1,5,5,1]
      %w = Constant() {value = f32[1,1,1,5](1, 2, 3, 4, 5)}
      %mean = Constant() {value = f32[5](1, 1, 2, 2, 3)}
      %scale = Constant() {value = )") +
                                  scale + "(2, 3, 4, 5, 6)}\n%conv = Conv(%x, %w) " + window + R"(
      %centred = Sub(%conv, %mean)
      %y = Mul(%centred, %scale)
      output %y)",
                              {"layout", "fold_weights"}));
  };
  EXPECT_EQ(scaled_by("f32[5]"), "Conv Add");
  EXPECT_EQ(scaled_by("f32[5,1]"), "Conv Sub Mul");
}

}  // namespace
}  // namespace tenon::testing
