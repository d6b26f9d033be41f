// The caller's arena and the observer, from C++. Under AddressSanitizer, an arena of the exact size
// also shows that no kernel passes its end.
#include "harness.h"

namespace tenon::testing {
namespace {

constexpr const char* two_products =
    "input %x: f32[n,n] %a = MatMul(%x, %x) %y = MatMul(%a, %x) output %y";

TEST(Arena, OfTheExactSizeGivesTheSameBits) {
  const Model model = compile_text(two_products);
  Session session = model.session();
  for (const int64_t n : {1, 37, 5}) {
    const Tensor x = random_tensor({n, n});
    const Tensor y(DType::F32, {n, n});
    std::vector arena(model.memory_needed({{"x", {n, n}}}).arena_bytes, std::byte{0xff});
    session.run_into({{"x", x.view()}}, {{"y", y.view()}}, {.arena = arena});
    EXPECT_EQ(values_in(y), values_in(run(model, {x})));
  }
  const Tensor x = random_tensor({2, 2});
  EXPECT_TRUE(contains(error_from([&] { session.run_into({{"x", x.view()}}, {}); }),
                       "needs a buffer in `out`"));
}

TEST(Observer, SeesEachStepsResult) {
  const Tensor x = tensor_of(DType::F32, {2, 2}, {1, 2, 3, 4});
  std::map<std::string, std::vector<double>> seen;
  const auto note = [&](const StepValue& result) { seen[result.name] = values_in(result.value); };
  compile_text(two_products).run({{"x", x.view()}}, {}, {.observer = note});
  EXPECT_EQ(seen["a"], (std::vector<double>{7, 10, 15, 22}));
  EXPECT_EQ(seen["y"], (std::vector<double>{37, 54, 81, 118}));
}

}  // namespace
}  // namespace tenon::testing
