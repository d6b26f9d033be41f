// The parts of `precision="auto"` that a search may or may not choose on this machine.
#include <fmt/core.h>

#include "backends/cpu/cpu_backend.h"
#include "compiler/assemble.h"
#include "compiler/definitions.h"
#include "compiler/precision/ladder.h"
#include "harness.h"
#include "support/comparison.h"
#include "tenon/ir/builder.h"

namespace tenon::testing {
namespace {

std::vector<std::string> formats_at(const Ladder& ladder, std::size_t rung) {
  std::vector<std::string> formats;
  for (const Effect& effect : ladder.choices(rung)) formats.push_back(effect.format);
  return formats;
}

TEST(Ladder, WidensFirstWhatRemovesMostHarmForItsTime) {
  using Formats = std::vector<std::string>;
  const Ladder ladder({{{"f32", 4, 0}, {"bf16", 2, 1}, {"int8", 1, 100}},
                       // Its bf16 is both slower and worse than its int16.
                       {{"f32", 40, 0}, {"bf16", 21, 2}, {"int16", 20, 1}, {"int8", 10, 101}}});
  ASSERT_EQ(ladder.size(), 5U);
  EXPECT_EQ(formats_at(ladder, 0), (Formats{"int8", "int8"}));
  EXPECT_EQ(formats_at(ladder, 1), (Formats{"bf16", "int8"}));
  EXPECT_EQ(formats_at(ladder, 2), (Formats{"bf16", "int16"}));
  EXPECT_EQ(formats_at(ladder, 3), (Formats{"f32", "int16"}));
  EXPECT_EQ(formats_at(ladder, 4), (Formats{"f32", "f32"}));
  EXPECT_EQ(ladder.harm(1), 102);
  EXPECT_EQ(ladder.seconds(2), 22);
}

/// `body` has the inputs %x and %w, and ends in its product. %w becomes a constant.
Model in_int16(const std::string& body, const Tensor& weights, const CpuTarget& cpu) {
  IrGraph graph = graph_from(body);
  Node& product = *graph.body().results()[0]->producer();
  product.origins = {{"product", product.op().name}};
  product.set_input(1, Builder(graph, product).constant(weights));
  const Options options{.precision = "auto"};
  PrecisionPlan plan(options);
  plan.layers[layer_key(product)] = {"int16"};
  const CpuBackend backend(cpu);
  const Pipeline pipeline(options, backend, graph.ops(), rules_for(plan, backend));
  std::vector<Variant> variants;
  variants.push_back({Compilation(std::move(graph)), {}});
  pipeline.run(variants[0].compilation);
  return assemble(std::move(variants), pipeline);
}

Tensor filled(const Ints& shape, double value) {
  const Tensor like(DType::F32, shape);
  return tensor_of(DType::F32, shape, std::vector(like.size(), value));
}

/// Equal elements make the two vectors parallel, which gives the largest sum that codes can.
void expect_close_in_int16(const std::string& body, const Ints& x, const Ints& w) {
  const Model exact = compile_text(body, {.opt_level = 0});
  for (const char* name : {"native", "x86-64-v3"}) {
    const CpuTarget cpu = CpuTarget::named(name);
    if (cpu.architecture != CpuTarget::named("native").architecture ||
        cpu.depth_group(DType::I16, DType::I16) == 1) {
      continue;
    }
    const auto expect_close = [&](const Model& model, const std::vector<Tensor>& inputs) {
      EXPECT_TRUE(contains(model.report(), R"("format":"int16")"));
      EXPECT_LT(rms_error(run(model, inputs), run(exact, inputs)), 0.0015) << name;
    };
    const Tensor weights = random_tensor(w, DType::F32, 1);
    expect_close(in_int16(body, weights, cpu), {random_tensor(x), weights});
    const Model parallel = in_int16(body, filled(w, 3), cpu);
    for (const double size : {1e-25, 1.0, 1e25})
      expect_close(parallel, {filled(x, size), filled(w, 3)});
  }
}

TEST(Int16, AMatMulIsCloseAndNeverOverflows) {
  for (const int64_t depth : {3, 101, 2000}) {
    expect_close_in_int16(
        fmt::format("input %x: f32[n,{0}] input %w: f32[{0},37] %y = MatMul(%x, %w) output %y",
                    depth),
        {13, depth}, {depth, 37});
  }
}

TEST(Int16, AConvolutionIsCloseAndNeverOverflows) {
  for (const int64_t channels : {3, 70}) {
    expect_close_in_int16(fmt::format(R"(input %x: f32[2,7,7,{0}] input %w: f32[3,3,{0},37]
        %y = Conv(%x, %w) {{kernel = [3,3], strides = [1,1], dilations = [1,1], padding = [1,1],
                           output = [7,7]}}
        output %y)",
                                      channels),
                          {2, 7, 7, channels}, {3, 3, channels, 37});
  }
}

}  // namespace
}  // namespace tenon::testing
