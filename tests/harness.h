// What the C++ tests share: graphs from text, passes on them, and models to run.
#pragma once

#include <gtest/gtest.h>

#include "backends/cpu/cpu_target.h"
#include "tenon/ir/graph.h"
#include "tenon/tenon.h"

namespace tenon::testing {

/// `body` is the text form, without `graph {` and `}`.
IrGraph graph_from(const std::string& body);

/// Whether the graph is the one in `expected`, in all but its names, its checks and where its
/// constants stand.
::testing::AssertionResult is_graph(IrGraph graph, const std::string& expected);
/// Whether these stages turn `before` into `after`. Both follow `start`, which has the inputs.
::testing::AssertionResult rewrites(const std::vector<std::string>& stages,
                                    const std::string& start, const std::string& before,
                                    const std::string& after);
::testing::AssertionResult leaves(const std::vector<std::string>& stages, const std::string& body);

Model compile_text(const std::string& body, const Options& options = {},
                   const CpuTarget& target = CpuTarget::named("native"));
/// Gives the tensors to the model's inputs, in order, and returns its first output.
Tensor run(const Model& model, const std::vector<Tensor>& inputs);

/// Seeded, between -1 and 1; for integers, from -3 to 3.
Tensor random_tensor(const Ints& shape, DType dtype = DType::F32, unsigned seed = 0);
Tensor tensor_of(DType dtype, const Ints& shape, const std::vector<double>& values);
std::vector<double> values_in(const Tensor& tensor);

/// Each element is within `tolerance` times the largest expected magnitude, or times 1 if that is
/// more. NaNs and infinities must be the same.
::testing::AssertionResult is_close(const Tensor& got, const std::vector<double>& expected,
                                    double tolerance = 1e-5);

/// The message of the `tenon::Error` that `action` raises, or "no error".
std::string error_from(const std::function<void()>& action);
::testing::AssertionResult contains(const std::string& text, const std::string& part);

/// This machine's instructions with the vector width and registers of AVX-512, AVX2 and NEON. LLVM
/// splits or pads vectors to suit, so every tile shape can be tested on any host.
class EveryVectorWidth : public ::testing::TestWithParam<const char*> {
 public:
  static auto targets() { return ::testing::Values("x86-64-v4", "x86-64-v3", "aarch64"); }

 protected:
  static Model compile(const std::string& body, const Options& options = {});
};

}  // namespace tenon::testing
