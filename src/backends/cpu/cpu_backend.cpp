#include "backends/cpu/cpu_backend.h"

#include "backends/cpu/kernels/families.h"
#include "backends/cpu/peaks.h"
#include "backends/cpu/rules/rules.h"
#include "codegen/kernel_set.h"
#include "support/error.h"
#include "support/text.h"
#include "tenon/interrupt.h"

namespace tenon {
namespace {

class CpuGenerator final : public Generator {
 public:
  explicit CpuGenerator(const CpuTarget& cpu) : cpu_(cpu), kernels_(cpu) {}

  KernelCall add(const Node& node, std::vector<Layout> layouts) override {
    InterruptCheck::poll();
    KernelCall call;
    KernelBuilder builder(cpu_);
    Step step(node, std::move(layouts), builder, call);
    emit_step(step, cpu_);
    call.sizes = builder.size_arguments();
    call.kernel = kernels_.add(builder.finish());
    return call;
  }
  Code finish() override { return kernels_.finish(); }

 private:
  const CpuTarget& cpu_;
  KernelSet kernels_;
};

}  // namespace

void CpuBackend::add_rules(RuleSet& rules, const Options& options) const {
  if (options.precision == "bf16") {
    add_bf16_rules(rules, options.keep_dtype);
    add_rounded_winograd_rules(rules);
  } else if (options.precision != "model") {
    fail("precision {} is not supported; it can be: model, bf16", quote(options.precision));
  }
  add_cache_projection_rules(rules);
  add_integer_product_rules(rules);
  add_grouped_conv_rules(rules);
  add_winograd_rules(rules);
  add_join_taps_rules(rules);
  add_packing_rules(rules);
}

std::unique_ptr<Generator> CpuBackend::generator() const {
  return std::make_unique<CpuGenerator>(cpu_);
}

Peaks CpuBackend::measure_peaks(int threads) const { return measure_cpu_peaks(cpu_, threads); }

}  // namespace tenon
