// A shard's kernels and weights on a GPU. It never changes, and all of a model's sessions share it.
#pragma once

#include <unordered_map>

#include "runtime/cuda/handles.h"
#include "runtime/loaded_model.h"

namespace tenon::cuda {

/// The GPU at hand. Fails, with the reason, if there is none or it cannot run the program.
const Gpu& gpu_for(const plan::ProgramT& program);
/// The compute capability that the program needs: 80 for "sm_80".
int capability_of(const plan::ProgramT& program);

struct Kernel {
  FunctionHandle function = nullptr;
  /// Whether its number of tiles follows the length of a state that grows.
  bool grows = false;
};

class Program {
 public:
  /// The first call for a model makes it.
  static std::shared_ptr<const Program> of(const LoadedModel& model, const Shard& shard);
  /// Compiles the kernels and uploads the weights.
  Program(const LoadedModel& model, const Shard& shard);

  const Gpu& gpu() const { return gpu_; }
  /// `Device::weight_at`.
  Address weight_at(std::int64_t offset) const;
  const Kernel& kernel(const plan::KernelStepT& step) const { return kernels_.at(&step); }
  bool has_host_steps() const { return has_host_steps_; }

 private:
  void upload_weights(const LoadedModel& model, const Shard& shard);
  void load_kernels(const LoadedModel& model);

  const Gpu& gpu_;
  OwnedMemory weights_;
  /// Where each of the shard's parts lies, by its offset in the file's section.
  std::map<std::int64_t, Address> parts_;
  std::vector<OwnedModule> modules_;
  std::unordered_map<const plan::KernelStepT*, Kernel> kernels_;
  bool has_host_steps_ = false;
};

}  // namespace tenon::cuda
