// An NVIDIA GPU as a device.
//
// All its work forms one queue, which lies on the caller's stream when the caller's tensors are on
// the GPU, and else on a stream of its own. Launches gather in a batch, which goes out as one graph
// when anything else comes between. The host waits only for what it is about to read.
#pragma once

#include <optional>

#include "runtime/cuda/failures.h"
#include "runtime/cuda/graph_cache.h"
#include "runtime/cuda/pool.h"
#include "runtime/cuda/strided_copy.h"

namespace tenon::cuda {

class CudaDevice final : public Device {
 public:
  explicit CudaDevice(std::shared_ptr<const Program> program);
  ~CudaDevice() override;

  std::shared_ptr<std::byte> allocate(std::int64_t bytes) override;
  void copy(std::span<const std::byte> from, std::byte* to) override;
  void copy(const TensorView& from, const TensorView& to) override;
  std::byte* weight_at(std::int64_t offset) const override { return program_->weight_at(offset); }
  Memory& host_memory() override { return host_memory_; }
  std::shared_ptr<std::byte> allocate_result(std::int64_t bytes, std::string_view name) override;

  void set_stream(std::uintptr_t stream) override;
  void enter(bool has_callers_memory) override;
  void leave() noexcept override;

  void begin_run() override { timers_used_ = 0; }
  void end_run() noexcept override;
  void launch(const Launch& launch) override;
  void submit() override;
  void wait() override;
  void finish() override;

  Event record() override;
  double seconds_between(Event earlier, Event later) const override;

 private:
  /// Pinned, so that kernels reach it too. The host does the work, after waiting for them.
  class HostMemory final : public Memory {
   public:
    explicit HostMemory(CudaDevice& device) : device_(device) {}

    std::shared_ptr<std::byte> allocate(std::int64_t bytes) override;
    void copy(std::span<const std::byte> from, std::byte* to) override;

   private:
    CudaDevice& device_;
  };

  /// For work that is about to join the queue, behind the batch.
  StreamHandle queue();
  void move_queue_to(StreamHandle stream);
  GraphCache& cache_for_batch();
  std::shared_ptr<std::byte> take(Pool& pool, std::int64_t bytes);
  /// A dense tensor in the GPU's memory, for the length of one copy.
  Tensor temporary_like(const TensorView& view);
  void upload(const TensorView& from, const TensorView& to);
  void download(const TensorView& from, const TensorView& to);
  void copy_within(const TensorView& from, const TensorView& to);

  std::shared_ptr<const Program> program_;
  const Gpu& gpu_;
  const Driver& driver_;
  /// From `enter` to `leave`.
  std::optional<CurrentContext> context_;

  OwnedStream own_stream_;
  StreamHandle callers_stream_ = nullptr;
  /// Where the queue lies.
  StreamHandle stream_ = nullptr;
  /// Whether it may hold work that is not done.
  bool is_busy_ = false;
  /// Its end, for moving it to another stream.
  OwnedEvent end_of_queue_;

  std::shared_ptr<Pool> own_pool_;
  std::shared_ptr<Pool> pinned_pool_;
  std::shared_ptr<Pool> result_pool_;
  HostMemory host_memory_{*this};
  Transfers transfers_;
  std::optional<StridedCopy> strided_copy_;

  Batch batch_;
  Failures failures_;
  Launcher launcher_;
  /// By a batch's first step and its length.
  std::map<std::pair<const plan::KernelStepT*, std::size_t>, GraphCache> caches_;
  std::vector<OwnedEvent> timers_;
  std::size_t timers_used_ = 0;
};

}  // namespace tenon::cuda
