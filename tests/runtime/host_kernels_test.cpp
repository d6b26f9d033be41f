// The host kernels that no compile emits, but that files from earlier releases call.
#include <gtest/gtest.h>

#include "runtime/host/builtin.h"

namespace tenon {
namespace {

TEST(ReleasedHostKernels, CumulateRoundsAfterEveryTerm) {
  const std::vector<float> x{0x1p24F, 1, 1};
  std::vector<float> y(x.size());
  builtin_host_kernels().at("cumulate")({
      .inputs = {TensorView::of(x.data(), {1, 3, 1})},
      .result = TensorView::of(y.data(), {1, 3, 1}),
      .attributes = {{.name = "combine", .text = "sum"}, {"exclusive", {0}}, {"reverse", {0}}},
  });
  EXPECT_EQ(y, std::vector(3, 0x1p24F));
}

TEST(ReleasedHostKernels, RandomNeedsNoStream) {
  double drawn = 0;
  builtin_host_kernels().at("random")({
      .result = TensorView::of(&drawn, {1}),
      .attributes = {{"seed", {0}}, {"normal", {0}}},
  });
  EXPECT_EQ(drawn, 0.5488135039273248);  // NumPy's RandomState(0).rand()
}

}  // namespace
}  // namespace tenon
