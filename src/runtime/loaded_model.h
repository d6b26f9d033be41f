// One graph of a .tenon file, ready to run. The first holds the others. It never changes, so
// threads share it freely.
#pragma once

#include <array>
#include <atomic>
#include <mutex>

#include "format/plan_generated.h"
#include "runtime/loaded_file.h"
#include "support/string_pool.h"
#include "tenon/host_kernel.h"
#include "tenon/runtime.h"

namespace tenon {

class Executor;
namespace cuda {
class Program;
}

/// What one rank runs. A model that is not split has one.
struct Shard {
  const plan::ProgramT* program;
  std::span<const std::byte> weights;
  std::vector<HostKernel> host_kernels;
  /// For a GPU: the parts of `weights` that are not for other targets alone, in order.
  std::vector<std::span<const std::byte>> own_weights;
  /// These stand in for parts of `weights`.
  std::shared_ptr<const ReplacedWeights> replaced;

  /// The weight that starts at this offset, in the host's memory.
  std::byte* weight_at(std::int64_t offset) const;
};

struct LoadedModel {
  LoadedModel(ModelImage image, Checksums checksums, int threads,
              const std::vector<std::string>& plugins = {});
  /// `program` is one of the chosen target's. Null stands for the first.
  explicit LoadedModel(std::shared_ptr<const LoadedFile> file,
                       const plan::ProgramT* program = nullptr,
                       const std::shared_ptr<const ReplacedWeights>& replaced = nullptr);
  LoadedModel(const LoadedModel&) = delete;
  LoadedModel& operator=(const LoadedModel&) = delete;
  ~LoadedModel();

  const LoadedModel& graph(std::size_t number) const {
    return number == 0 ? *this : *other_graphs[number - 1];
  }
  /// Refuses a name that no graph has.
  std::size_t graph_named(std::string_view name) const;
  /// As `Model::find_input`.
  std::optional<TensorInfo> find_input(std::string_view name) const;
  /// Checks the weights of this process's shard, if loading had to leave that until it had a rank.
  void verify_weights_of(const Shard& shard) const;
  /// `image`, or a copy of it that holds the replaced weights.
  std::shared_ptr<const ModelImage> current_image() const;
  /// The same, which then lives as long as the model.
  const ModelImage& keep_current_image() const;
  /// Whether each rank runs a part of one model, and not a model with collectives of its own.
  bool is_split() const { return shards.size() > 1; }

  std::shared_ptr<const LoadedFile> file;
  const ModelImage& image;
  /// Null unless a replaced weight rules out some of the file's variants.
  std::unique_ptr<const plan::ProgramT> remaining_program;
  /// The first shard's, which describes the model.
  const plan::ProgramT* program;
  std::vector<Shard> shards;
  mutable std::atomic<bool> has_unverified_weights = false;
  /// Null until the first session on a GPU, so that a model can be compiled and saved without
  /// taking any of its memory.
  mutable std::shared_ptr<const cuda::Program> on_gpu;
  mutable std::mutex on_gpu_mutex;
  mutable std::shared_ptr<const ModelImage> kept_image;
  mutable std::once_flag keeps_image;
  /// Those in constants.
  StringPool strings;
  /// Why this machine cannot run the code, if it cannot. Such a model can still be saved and
  /// inspected.
  std::string incompatibility;
  Location location;

  std::vector<TensorInfo> inputs;
  std::vector<TensorInfo> outputs;
  std::vector<TensorInfo> states;
  std::map<std::string, std::string> metadata;

  std::vector<std::unique_ptr<const LoadedModel>> other_graphs;
  /// Of this graph and those.
  std::vector<std::string> graph_names;
  std::vector<TensorInfo> all_states;

  /// Executors that no run is using. Without a lock, so that `fork` can come at any time.
  mutable std::array<std::atomic<Executor*>, 64> idle{};
};

}  // namespace tenon
