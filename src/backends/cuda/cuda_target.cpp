#include "backends/cuda/cuda_target.h"

#include <charconv>

#include "backends/cuda/kernels/families.h"
#include "format/cuda_abi.h"
#include "runtime/cuda/driver.h"
#include "support/error.h"
#include "support/text.h"

namespace tenon {
namespace {

constexpr std::string_view prefix = "sm_";

/// 86 for "sm_86".
int capability_named(const std::string& name) {
  if (name == cuda_architecture) return cuda::Gpu::at_hand().capability;
  constexpr int oldest = 80;
  int capability = 0;
  const char* end = name.data() + name.size();
  if (std::from_chars(name.data() + prefix.size(), end, capability).ptr != end ||
      capability < oldest)
    fail("unknown target {}; GPUs are named sm_80 and up, or cuda for the one at hand",
         quote(name));
  return capability;
}

}  // namespace

bool CudaTarget::is_its_name(const std::string& name) {
  return name == cuda_architecture || name.starts_with(prefix);
}

CudaTarget CudaTarget::named(const std::string& name) {
  const int capability = capability_named(name);
  CudaTarget gpu;
  gpu.generation = capability >= 90 ? 90 : 80;
  gpu.name = fmt::format("{}{}", prefix, gpu.generation);
  gpu.multiprocessors = gpu.generation == 90 ? 132 : 108;  // the H100 and the A100
  gpu.architecture = cuda_architecture;
  gpu.features = {"sm_80"};
  if (gpu.generation == 90) gpu.features.emplace_back("sm_90");
  gpu.vector_bytes = sizeof(float);  // threads, and not lanes, share out a reduction
  gpu.has_narrow_registers = true;
  gpu.rounds_to_bf16 = true;
  return gpu;
}

bool CudaTarget::has_cast(DType from, DType to) const { return converts_directly(from, to); }

bool CudaTarget::takes_whole(const Node& node) const { return has_gpu_family_for(node.op()); }

}  // namespace tenon
