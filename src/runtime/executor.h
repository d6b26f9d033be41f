// Runs a plan. An executor keeps its memory between runs, so that once sizes repeat, a run
// allocates nothing but its outputs.
#pragma once

#include <chrono>

#include "runtime/door.h"
#include "runtime/states.h"
#include "runtime/thread_pool.h"

namespace tenon {

class Executor {
 public:
  explicit Executor(const LoadedModel& model);

  /// Refuses a second thread while the first is using the executor.
  class Turn {
   public:
    explicit Turn(Executor& executor);
    Turn(const Turn&) = delete;
    Turn& operator=(const Turn&) = delete;
    ~Turn() { is_busy_.store(false); }

   private:
    std::atomic<bool>& is_busy_;
  };

  Outputs run(const Views& inputs, const Views& out, std::vector<StepTime>* profile = nullptr);
  States& states() { return states_; }

 private:
  // Starting and ending a run, in executor.cpp.
  Outputs run_plan(const Views& inputs, const Views& out, std::vector<StepTime>* profile);
  void choose_variant();
  bool fits(const plan::VariantT& variant, bool must_fit);
  void bind_buffers();
  std::span<const std::int64_t> shape_of(const plan::ResultT& result);
  Outputs collect_results();
  void end_run();

  // The steps, in steps.cpp.
  void compute(const std::vector<plan::Instruction>& instructions);
  void assign(const std::vector<plan::Pair>& assignments);
  void enter(const plan::BlockT& block);
  void run_steps(const plan::BlockT& block);
  void run_region(const plan::RegionT& region);
  void run_kernel(const plan::KernelStepT& step);
  void run_host_kernel(const plan::HostKernelCallT& call);
  void time_kernel(const plan::KernelStepT& step);
  void read_sizes(const plan::ReadSizesStepT& step);
  void make_room(const plan::GrowingT& value);
  void run_loop(const plan::LoopStepT& step);
  void reserve(int buffer, std::int64_t bytes);
  std::byte* address(const plan::Operand& operand) const {
    return pointers_[operand.buffer()] + slots_[operand.offset()];
  }

  const LoadedModel& model_;
  const plan::ProgramT& program_;
  Door door_;
  States states_;
  std::atomic<bool> is_busy_ = false;

  const plan::VariantT* variant_ = nullptr;
  const Team* team_ = nullptr;
  std::vector<StepTime>* profile_ = nullptr;
  std::chrono::steady_clock::time_point started_;

  std::vector<std::int64_t> slots_;
  std::vector<std::byte*> pointers_;  // by buffer
  std::vector<Storage> arenas_;
  std::vector<Storage> heaps_;
  Storage scratch_;
  // Working space, kept so that it is not allocated again.
  std::vector<std::int64_t> numbers_;
  std::vector<void*> operands_;
  HostCall host_call_;
};

}  // namespace tenon
