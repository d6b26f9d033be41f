// The CPU as a device. Its memory is the host's, and its work is done when each call returns.
#pragma once

#include <optional>

#include "runtime/cpu/math_table.h"
#include "runtime/cpu/rehearsal.h"
#include "runtime/cpu/result_shelf.h"
#include "runtime/cpu/thread_pool.h"
#include "runtime/device.h"
#include "runtime/loaded_model.h"
#include "runtime/storage.h"

namespace tenon {

class CpuDevice final : public Device {
 public:
  /// `code` is executable, and holds the steps' entry points.
  CpuDevice(std::byte* code, const Shard& shard, int threads);

  std::shared_ptr<std::byte> allocate(std::int64_t bytes) override;
  void copy(std::span<const std::byte> from, std::byte* to) override;
  void copy(const TensorView& from, const TensorView& to) override;
  std::byte* weight_at(std::int64_t offset) const override { return shard_.weight_at(offset); }
  Memory& host_memory() override { return *this; }
  std::shared_ptr<std::byte> allocate_result(std::int64_t bytes, std::string_view name) override;

  std::int64_t scratch_for(std::int64_t bytes_for_a_thread) const override;
  void use_scratch(Storage& scratch) override { scratch_ = &scratch; }

  void begin_run() override { team_.emplace(threads_); }
  void end_run() noexcept override;
  void launch(const Launch& launch) override;
  void share_on_host(std::int64_t count, std::int64_t cost,
                     const HostCall::RangeWork& work) override;

  void rehearse(int threads) override { rehearsal_.emplace(threads); }
  Event record() override;
  double seconds_between(Event earlier, Event later) const override;

 private:
  /// Sizes the team by the work.
  void share(TileJob::Task task, void* context, std::int64_t tiles, std::int64_t work);

  std::byte* code_;
  const Shard& shard_;
  int threads_;
  const MathCall* math_functions_ = math_table();
  /// Only during a run.
  std::optional<Team> team_;
  std::optional<Rehearsal> rehearsal_;
  /// A share for each member of the team.
  Storage own_scratch_{*this};
  Storage* scratch_ = &own_scratch_;
  std::shared_ptr<ResultShelf> shelf_ = std::make_shared<ResultShelf>();
};

}  // namespace tenon
