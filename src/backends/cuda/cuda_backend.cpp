#include "backends/cuda/cuda_backend.h"

#include "backends/cuda/kernels/families.h"
#include "backends/cuda/kernels/prologue.h"
#include "backends/cuda/kernels/tiling.h"
#include "backends/cuda/rules/rules.h"
#include "backends/rules/rules.h"
#include "codegen/kernel_set.h"
#include "format/cuda_abi.h"
#include "tenon/interrupt.h"

namespace tenon {
namespace {

Code join_modules(std::span<const SharedObject> modules) {
  Code code;
  for (const SharedObject& module : modules) {
    code.entry_points.push_back(std::ssize(code.bytes));
    const auto text = std::as_bytes(std::span(module->bytes));
    code.bytes.insert(code.bytes.end(), text.begin(), text.end());
    code.bytes.emplace_back();
  }
  return code;
}

Toolchain toolchain_for(const CudaTarget& gpu) {
  // A thread has no vector arithmetic, so only loads and stores stay vectors.
  return {.triple = "nvptx64-nvidia-cuda",
          .processor = gpu.name,
          .features = "+ptx80",
          .passes =
              "lower-expect,sroa,scalarizer,early-cse,instcombine<no-verify-fixpoint>,"
              "simplifycfg,loop-mssa(licm),early-cse,dce",
          .emits_text = true,
          .link = join_modules};
}

/// The bytes that the address of each operand is sure to be a multiple of.
Ints alignments_of(const Node& node, const std::vector<Layout>& layouts) {
  Ints alignments;
  for (const Value* value : concatenated(node.inputs(), node.outputs())) {
    const Size offset = layouts[alignments.size()].offset * bytes_of(value->dtype());
    int64_t& bytes = alignments.emplace_back(cuda_buffer_alignment);
    while (floor_mod(offset, bytes) != 0) bytes /= 2;
  }
  return alignments;
}

class CudaGenerator final : public Generator {
 public:
  explicit CudaGenerator(const CudaTarget& gpu) : gpu_(gpu), kernels_(toolchain_for(gpu)) {}

  KernelCall add(const Node& node, std::vector<Layout> layouts) override {
    InterruptCheck::poll();
    KernelCall call;
    GpuBuilder builder(gpu_, alignments_of(node, layouts));
    emit_prologue(builder, node, layouts);
    Step step(node, std::move(layouts), builder, call);
    emit_gpu_step(step, builder);
    call.sizes = builder.size_arguments();
    call.kernel = kernels_.add(builder.finish(), call.kind);
    call.grid = {.symbol = kernels_.symbol(call.kernel),
                 .threads = builder.threads(),
                 .shared_bytes = builder.shared_bytes(),
                 .cluster = builder.cluster(),
                 .starts_early = gpu_.starts_kernels_early()};
    return call;
  }
  Code finish() override { return kernels_.finish(); }

 private:
  const CudaTarget& gpu_;
  KernelSet kernels_;
};

}  // namespace

void CudaBackend::add_rules(RuleSet& rules, const PrecisionPlan& plan) const {
  plan.require_one_of({"model", "bf16"}, "a GPU");
  add_pad_channels_rules(rules, plan.may_use("bf16"));
  if (plan.may_use("bf16")) add_bf16_rules(rules, plan, DecodedWeights::Round);
  add_cache_projection_rules(rules, [](DType, int64_t) { return Tiling::warp_columns; });
  add_integer_product_rules(rules, DType::U8);
  add_mixed_attention_rules(rules, plan);
  add_long_reduction_rules(rules);
  add_row_product_rules(rules);
}

std::unique_ptr<Generator> CudaBackend::generator() const {
  return std::make_unique<CudaGenerator>(gpu_);
}

}  // namespace tenon
