// A .tenon file, mapped and ready to run. It never changes, so threads share it freely.
#pragma once

#include <array>
#include <atomic>

#include "format/file.h"
#include "format/plan_generated.h"
#include "support/string_pool.h"
#include "tenon/host_kernel.h"
#include "tenon/runtime.h"

namespace tenon {

struct LoadedModel {
  LoadedModel(Mapping file, Checksums checksums, int threads,
              const std::vector<std::string>& plugins = {});
  LoadedModel(const LoadedModel&) = delete;
  LoadedModel& operator=(const LoadedModel&) = delete;
  ~LoadedModel();

  Mapping file;
  std::span<const std::byte> weights;
  std::shared_ptr<const plan::ProgramT> program;
  Mapping code;
  std::vector<HostKernel> host_kernels;
  /// Those in constants.
  StringPool strings;
  /// Why this machine cannot run the code, if it cannot. Such a model can still be saved and
  /// inspected.
  std::string incompatibility;
  int threads;

  std::vector<TensorInfo> inputs;
  std::vector<TensorInfo> outputs;
  std::vector<TensorInfo> states;
  std::map<std::string, std::string> metadata;

  /// Executors that no run is using. Without a lock, so that `fork` can come at any time.
  mutable std::array<std::atomic<Executor*>, 64> idle{};
};

std::vector<TensorInfo::Dimension> dimensions_of(
    const std::vector<std::unique_ptr<plan::DimensionT>>& shape);

/// "f32[batch,3]".
std::string declared_type(const plan::InputT& input);

}  // namespace tenon
