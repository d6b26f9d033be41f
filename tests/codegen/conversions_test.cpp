// The short ways to quantise and to round to bf16 give exactly what the long ways do.
#include <fmt/core.h>

#include <algorithm>
#include <bit>
#include <cmath>

#include "harness.h"

namespace tenon::testing {
namespace {

class Conversions : public EveryVectorWidth {};
INSTANTIATE_TEST_SUITE_P(, Conversions, Conversions::targets());

TEST_P(Conversions, QuantisingRoundsTiesToEvenAndSaturates) {
  std::vector<double> points{NAN, INFINITY, -INFINITY, 0x1p100, -0x1p100, -0.0, 32767.5, -32768.5};
  for (int quarters = -1100; quarters <= 1100; ++quarters) points.push_back(quarters / 4.0);
  const Tensor x = tensor_of(DType::F32, {std::ssize(points)}, points);
  for (const DType dtype : {DType::U8, DType::I8, DType::U16, DType::I16}) {
    for (const double zero : {0.0, 3.0, -128.0, 0.5}) {
      const std::string quantise = fmt::format(
          R"(input %x: f32[n] %zero = Constant() {{value = f32[]({})}}
             %round = Round(%x) %sum = Add(%round, %zero) %codes = Cast(%sum) {{to = {}}}
          )",
          zero, name_of(dtype));
      const Range range = range_of(dtype);
      std::vector<double> codes;
      std::vector<double> inverses;  // which show the sign of a zero
      for (const double point : points) {
        const double code =
            std::clamp<double>(std::nearbyint(point) + zero, static_cast<double>(range.min),
                               static_cast<double>(range.max));
        codes.push_back(std::isnan(point) ? 0 : static_cast<int>(code));
        inverses.push_back(1 / static_cast<float>(codes.back() - zero));
      }
      const std::string undo =
          "%wide = Cast(%codes) {to = f32} %back = Sub(%wide, %zero) %y = Reciprocal(%back) output "
          "%y";
      EXPECT_TRUE(is_close(run(compile(quantise + "output %codes"), {x}), codes, 0)) << quantise;
      EXPECT_TRUE(is_close(run(compile(quantise + undo), {x}), inverses, 0)) << quantise;
    }
  }
}

TEST_P(Conversions, RoundingToBf16KeepsDenormalsInAnyLane) {
  const Model model = compile("input %x: f32[n] %y = Cast(%x) {to = bf16} output %y");
  for (int64_t position = 0; position < 37; ++position) {
    const Tensor x(DType::F32, {37});
    std::ranges::fill(x.values<float>(), std::bit_cast<float>(0x3f818000));  // a tie
    x.values<float>()[position] = std::bit_cast<float>(0x00038000);
    std::vector<double> expected(37, std::bit_cast<float>(0x3f820000));
    expected[position] = std::bit_cast<float>(0x00040000);
    EXPECT_EQ(values_in(run(model, {x})), expected);
  }
}

}  // namespace
}  // namespace tenon::testing
