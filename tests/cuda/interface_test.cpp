// Tensors in the GPU's memory through the C and C++ interfaces, with the simulator as the driver.
#include <gtest/gtest.h>

#include <algorithm>
#include <numeric>

#include "runtime/cuda/handles.h"
#include "tenon/c_api.h"
#include "tenon/runtime.h"

namespace tenon::cuda {
namespace {

std::string refusal_of(const TensorView& x) try {
  load(STORED_FILE).session().run({{"x", x}});
  return "no error";
} catch (const Error& error) {
  return error.what();
}

TEST(GpuInterface, CGivesTheSameResultsOnTheGpusMemory) {
  std::vector<float> x(48);
  std::iota(x.begin(), x.end(), 1.0F);
  const std::array<std::int64_t, 2> shape{2, 24};
  const Outputs on_host =
      load(STORED_FILE).session().run({{"x", TensorView::of(x.data(), {2, 24})}});
  const std::span<float> expected = on_host["y"].values<float>();

  const Gpu& gpu = Gpu::at_hand();
  const CurrentContext current(gpu);
  const OwnedStream stream = new_stream(gpu);
  const OwnedMemory memory = new_memory(gpu, MemoryKind::Device, std::span(x).size_bytes());
  gpu.driver.upload(memory.get(), x.data(), std::span(x).size_bytes(), stream.get());

  tenon_model* model = nullptr;
  tenon_session* session = nullptr;
  tenon_results* results = nullptr;
  ASSERT_EQ(tenon_load(STORED_FILE, 1, &model), nullptr);
  EXPECT_EQ(tenon_model_gpu(model), gpu.ordinal);
  ASSERT_EQ(tenon_session_new(model, &session), nullptr);
  const tenon_tensor input{"x", TENON_F32, shape.size(), shape.data(), memory.get()};
  ASSERT_EQ(tenon_session_run_on_gpu(session, {&input, 1}, {}, stream.get(), &results), nullptr);
  tenon_session_free(session);
  tenon_model_free(model);

  std::vector<float> y(expected.size());
  gpu.driver.download(y.data(),
                      static_cast<std::byte*>(tenon_results_tensors(results).items[0].data),
                      expected.size_bytes(), stream.get());
  gpu.driver.synchronize_stream(stream.get());
  tenon_results_free(results);
  EXPECT_TRUE(std::ranges::equal(y, expected));
}

TEST(GpuInterface, RefusesATensorOnAnotherGpu) {
  TensorView x = TensorView::of<float>(nullptr, {0, 24});
  x.location = {Location::Kind::Cuda, 3};
  EXPECT_EQ(refusal_of(x), "input \"x\" lies on GPU 3, but the model runs on GPU 0");
}

}  // namespace
}  // namespace tenon::cuda
