// Follows a plan's blocks, branches and loops, and hands each step to what performs it: the device,
// a host kernel or MPI.
#pragma once

#include "runtime/buffers.h"
#include "runtime/device.h"
#include "runtime/host/caller.h"

namespace tenon {

class Profiler;
class Rank;
class ValueWatch;

class Interpreter {
 public:
  /// `rank` is null unless the model runs over MPI.
  Interpreter(const Extents& extents, Device& device, Sizes& sizes, Buffers& buffers,
              States& states, HostCaller& host, Rank* rank)
      : device_(device),
        sizes_(sizes),
        buffers_(buffers),
        states_(states),
        host_(host),
        rank_(rank),
        operands_(extents.operands),
        kernel_sizes_(extents.kernel_sizes) {}

  /// Computes the block's sizes, checks them and lays out its buffers. It runs no step.
  void enter(const plan::BlockT& block);
  /// Runs a variant's body, whose first block has been entered. `profiler` and `watch` may be null.
  /// The device may still be at work afterwards.
  void run(const plan::RegionT& body, Profiler* profiler, ValueWatch* watch);

 private:
  void run_blocks(std::span<const std::unique_ptr<plan::BlockT>> blocks);
  void run_steps(const plan::BlockT& block);
  void run_branch(const plan::IfStepT& step);
  void run_loop(const plan::LoopStepT& step);
  void run_kernel(const plan::KernelStepT& step, int position);
  void time_kernel(const plan::KernelStepT& step, int position);
  void run_on_host(const plan::KernelStepT& step, std::span<void*> operands);
  void wait_for(const plan::WaitStepT& step);
  void read_sizes(const plan::ReadSizesStepT& step);

  Device& device_;
  Sizes& sizes_;
  Buffers& buffers_;
  States& states_;
  HostCaller& host_;
  Rank* rank_;
  Profiler* profiler_ = nullptr;
  ValueWatch* watch_ = nullptr;
  // Working space, kept so that it is not allocated again.
  std::vector<void*> operands_;
  std::vector<std::int64_t> kernel_sizes_;
};

}  // namespace tenon
