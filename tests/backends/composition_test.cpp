// Products that take in another kernel's work, and those of every matrix instruction, against -O0.
#include <fmt/core.h>

#include "harness.h"

namespace tenon::testing {
namespace {

class Composition : public EveryVectorWidth {};
INSTANTIATE_TEST_SUITE_P(, Composition, Composition::targets());

std::string constant(const std::string& name, DType dtype, const Ints& shape, unsigned seed = 0) {
  std::string values;
  for (const double value : values_in(random_tensor(shape, dtype, seed)))
    values += fmt::format("{}{}", values.empty() ? "" : ",", value);
  return fmt::format("%{} = Constant() {{value = {}({})}}\n", name,
                     Type{dtype, shape_of(shape)}.str(), values);
}

std::size_t step_count(const Model& model, const std::vector<Tensor>& inputs) {
  Views views;
  for (std::size_t i = 0; i < inputs.size(); ++i) views[model.inputs()[i].name] = inputs[i].view();
  return model.session().profile(views).size();
}

void expect_like_plain(const Model& model, const std::string& body,
                       const std::vector<Tensor>& inputs) {
  const Tensor expected = run(compile_text(body, {.opt_level = 0}), inputs);
  EXPECT_TRUE(is_close(run(model, inputs), values_in(expected)));
}

std::string separable(int64_t side, int64_t stride, int64_t channels) {
  return fmt::format("input %x: f32[n,{0},{0},{1}]\n", side * stride, channels) +
         constant("thin", DType::F32, {3, 3, 1, channels}) +
         constant("wide", DType::F32, {1, 1, channels, 21}, 1) +
         fmt::format(R"(
    %d = Conv(%x, %thin) {{kernel = [3,3], strides = [{1},{1}], dilations = [1,1], padding = [1,1],
                           output = [{0},{0}], groups = {2}}}
    %r = Relu(%d)
    %p = Conv(%r, %wide) {{kernel = [1,1], strides = [1,1], dilations = [1,1], padding = [0,0],
                           output = [{0},{0}]}}
    %y = Tanh(%p)
    output %y)",
                     side, stride, channels);
}

TEST_P(Composition, APointwiseConvolutionComputesItsDepthwiseInput) {
  for (const auto& [side, stride, channels] : {std::array<int64_t, 3>{28, 1, 32}, {18, 2, 19}}) {
    const std::string body = separable(side, stride, channels);
    const Model model = compile(body);
    for (const int64_t batch : {1, 3}) {
      const std::vector inputs{random_tensor({batch, side * stride, side * stride, channels})};
      expect_like_plain(model, body, inputs);
      EXPECT_EQ(step_count(model, inputs), 1U);
    }
  }
}

TEST_P(Composition, ADepthwiseResultThatIsReadElsewhereIsStored) {
  const Model model = compile(separable(28, 1, 32) + " output %r");
  EXPECT_EQ(step_count(model, {random_tensor({1, 28, 28, 32})}), 2U);
}

std::string gated(int64_t depth, int64_t columns) {
  return fmt::format("input %x: f32[n,{}]\n", depth) + constant("g", DType::F32, {depth, columns}) +
         constant("u", DType::F32, {depth, columns}, 1) + R"(
    %gate = MatMul(%x, %g)
    %open = Sigmoid(%gate)
    %silu = Mul(%gate, %open)
    %up = MatMul(%x, %u)
    %y = Mul(%silu, %up)
    output %y)";
}

TEST_P(Composition, GateAndUpAreOneStep) {
  for (const auto& [depth, columns] : {std::pair<int64_t, int64_t>{7, 1}, {67, 131}, {4500, 17}}) {
    const std::string body = gated(depth, columns);
    const Model model = compile(body);
    for (const int64_t rows : {1, 2, 13, 300}) {
      const std::vector inputs{random_tensor({rows, depth})};
      expect_like_plain(model, body, inputs);
      EXPECT_EQ(step_count(model, inputs), 1U);
    }
  }
}

TEST_P(Composition, PairedWeightsMayComeInDifferentWays) {
  const std::string body = R"(input %x: f32[n,1000] input %g: f32[1000,70] input %w: f32[2000,140]
    %u = Slice(%w) {starts = [0,0], steps = [2,2], shape = [1000,70]}
    %gate = MatMul(%x, %g)
    %up = MatMul(%x, %u)
    %y = Mul(%gate, %up)
    output %y)";
  const Model model = compile(body);
  for (const int64_t rows : {1, 13}) {
    expect_like_plain(
        model, body,
        {random_tensor({rows, 1000}), random_tensor({1000, 70}), random_tensor({2000, 140})});
  }
}

TEST(Autocast, WeightsAreRoundedAndPackedInsideTheProduct) {
  CpuTarget target = CpuTarget::named("native");
  target.instructions = {
      std::ranges::find(MatrixInstruction::dot_products(), DType::BF16, &MatrixInstruction::left)
          ->portable_twin()};
  for (const DType stored : {DType::F32, DType::BF16}) {
    for (const Ints& order : {Ints{0, 1}, Ints{1, 0}}) {
      const Ints shape = permuted(Ints{2310, 70}, order);
      const std::string body = fmt::format(R"(input %a: bf16[n,2310] input %b: {}
        %rounded = Cast(%b) {{to = bf16}}
        %turned = Transpose(%rounded) {{perm = [{},{}]}}
        %w = Cast(%turned) {{to = f32}}
        %x = Cast(%a) {{to = f32}}
        %y = MatMul(%x, %w)
        output %y)",
                                           Type{stored, shape_of(shape)}.str(), order[0], order[1]);
      const Model model = compile_text(body, {}, target);
      for (const int64_t rows : {1, 13}) {
        const std::vector inputs{random_tensor({rows, 2310}, DType::BF16),
                                 random_tensor(shape, stored)};
        expect_like_plain(model, body, inputs);
        EXPECT_EQ(step_count(model, inputs), 1U);
      }
    }
  }
}

TEST_P(Composition, AProductThatIsReadElsewhereIsNotPaired) {
  const Model model = compile(gated(67, 131) + " output %up");
  EXPECT_EQ(step_count(model, {random_tensor({5, 67})}), 2U);
}

TEST(MatrixInstructions, EachKernelRunsOnItsPortableTwin) {
  for (const MatrixInstruction& instruction : MatrixInstruction::dot_products()) {
    CpuTarget target = CpuTarget::named("native");
    target.instructions = {instruction.portable_twin()};
    for (const int64_t depth : {64, 67}) {
      const std::string body = fmt::format(
          R"(input %a: {0}[n,{3}] input %b: {1}[{3},37]
          %x = Cast(%a) {{to = {2}}}
          %w = Cast(%b) {{to = {2}}}
          %y = MatMul(%x, %w)
          output %y)",
          name_of(instruction.left), name_of(instruction.right), name_of(instruction.sums), depth);
      const Model model = compile_text(body, {}, target);
      for (const int64_t rows : {1, 13}) {
        const Tensor a = random_tensor({rows, depth}, instruction.left);
        const Tensor b = random_tensor({depth, 37}, instruction.right);
        std::vector<double> expected(rows * 37);
        const std::vector<double> left = values_in(a);
        const std::vector<double> right = values_in(b);
        for (int64_t i = 0; i < rows * 37 * depth; ++i) {
          const int64_t k = i % depth;
          const int64_t at = i / depth;
          expected[at] += left[at / 37 * depth + k] * right[k * 37 + at % 37];
        }
        EXPECT_TRUE(is_close(run(model, {a, b}), expected)) << instruction.name;
      }
    }
  }
}

}  // namespace
}  // namespace tenon::testing
