// Nests that read with a stride: transposes through registers, and loads that are shuffled.
#include <fmt/core.h>

#include "harness.h"

namespace tenon::testing {
namespace {

class StridedNests : public EveryVectorWidth {};
INSTANTIATE_TEST_SUITE_P(, StridedNests, StridedNests::targets());

TEST_P(StridedNests, TransposeEveryTypeBesideAnOperandThatIsNotTransposed) {
  for (const DType dtype : {DType::F32, DType::F64, DType::F16, DType::I8}) {
    for (const auto& [rows, columns] :
         {std::pair{3, 37}, {2, 16}, {4, 49}, {37, 3}, {16, 32}, {19, 21}}) {
      const Model model = compile(fmt::format(
          R"(input %x: {0}[2,{1},{2}] input %z: {0}[2,{1},{2}] input %w: {0}[{1}]
             %m = Max(%x, %z) %t = Transpose(%m) {{perm = [0,2,1]}} %y = Min(%t, %w) output %y)",
          name_of(dtype), rows, columns));
      const std::vector inputs{random_tensor({2, rows, columns}, dtype, 1),
                               random_tensor({2, rows, columns}, dtype, 2),
                               random_tensor({rows}, dtype, 3)};
      const std::vector<double> x = values_in(inputs[0]);
      const std::vector<double> z = values_in(inputs[1]);
      const std::vector<double> w = values_in(inputs[2]);
      std::vector<double> y(x.size());
      for (int i = 0; i < std::ssize(x); ++i) {
        const int row = i / columns % rows;
        y[(i / columns / rows * columns + i % columns) * rows + row] =
            std::min(std::max(x[i], z[i]), w[row]);
      }
      EXPECT_TRUE(is_close(run(model, inputs), y, 0)) << name_of(dtype) << rows << "x" << columns;
    }
  }
}

TEST_P(StridedNests, SlicesWithShortSteps) {
  constexpr int count = 37;
  for (const int step : {-5, -4, -2, -1, 2, 3, 4, 5}) {
    const int length = (count - 1) * std::abs(step) + 1;
    const int start = step < 0 ? length - 1 : 0;
    const Model model = compile(fmt::format(
        R"(input %x: f32[{}] %s = Slice(%x) {{starts = [{}], steps = [{}], shape = [{}]}}
           %y = Neg(%s) output %y)",
        length, start, step, count));
    const Tensor input = random_tensor({length});
    std::vector<double> y(count);
    for (int i = 0; i < count; ++i) y[i] = -input.values<float>()[start + i * step];
    EXPECT_TRUE(is_close(run(model, {input}), y, 0)) << "step " << step;
  }
}

}  // namespace
}  // namespace tenon::testing
