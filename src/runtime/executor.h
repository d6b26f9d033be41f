// Runs a plan. An executor keeps its memory between runs, so that once sizes repeat, a run
// allocates nothing but its outputs.
#pragma once

#include <chrono>
#include <deque>

#include "runtime/collectives.h"
#include "runtime/door.h"
#include "runtime/state_history.h"
#include "runtime/thread_pool.h"
#include "runtime/turn.h"

namespace tenon {

class Executor {
 public:
  explicit Executor(const LoadedModel& model);

  Turn take_turn() { return {is_busy_, "a session serves one thread at a time"}; }
  Outputs run(const Views& inputs, const Views& out, std::vector<StepTime>* profile = nullptr);
  States& states() { return states_; }
  StateHistory& history() { return history_; }

 private:
  // Starting and ending a run, in executor.cpp.
  Outputs run_model(const Views& inputs, const Views& out, std::vector<StepTime>* profile);
  Outputs run_plan(const Views& inputs, const Views& out, std::vector<StepTime>* profile);
  void run_body();
  int thread_count() const;
  void choose_variant();
  bool fits(const plan::VariantT& variant, bool must_fit);
  void bind_buffers();
  std::span<const std::int64_t> shape_of(const plan::ResultT& result);
  Outputs collect_results();
  void end_run();

  // Among other ranks, in ranks.cpp.
  Outputs run_as_rank(const Views& inputs, const Views& out, std::vector<StepTime>* profile);
  void run_body_as_rank();
  void meet_ranks();
  void refuse_different_values() const;
  void end_reading_as_rank() const;
  std::string describe_inputs();
  void start_collective(const plan::CollectiveCallT& call);
  Collectives& collectives() { return collectives_[variant_number_]; }

  // The steps, in steps.cpp.
  void compute(const std::vector<plan::Instruction>& instructions);
  void assign(const std::vector<plan::Pair>& assignments);
  void read_slots(const std::vector<int>& slots, std::vector<std::int64_t>& values) const;
  void enter(const plan::BlockT& block);
  void run_steps(const plan::BlockT& block);
  void run_blocks(std::span<const std::unique_ptr<plan::BlockT>> blocks);
  void run_region(const plan::RegionT& region);
  void run_kernel(const plan::KernelStepT& step);
  void run_host_kernel(const plan::HostKernelCallT& call);
  void time_kernel(const plan::KernelStepT& step);
  void wait_for(const plan::WaitStepT& step);
  double seconds_into_run() const;
  void read_sizes(const plan::ReadSizesStepT& step);
  void make_room(const plan::GrowingT& value);
  void run_loop(const plan::LoopStepT& step);
  void reserve(int buffer, std::int64_t bytes);
  std::byte* address(const plan::Operand& operand) const {
    return pointers_[operand.buffer()] + slots_[operand.offset()];
  }

  const LoadedModel& model_;
  /// Null unless the model runs over MPI.
  World* world_;
  const Shard& shard_;
  const plan::ProgramT& program_;
  Door door_;
  States states_;
  StateHistory history_;
  std::atomic<bool> is_busy_ = false;

  /// Of the model's file, as the run began.
  FileVersion file_version_;
  const plan::VariantT* variant_ = nullptr;
  std::size_t variant_number_ = 0;
  const Team* team_ = nullptr;
  std::vector<StepTime>* profile_ = nullptr;
  std::chrono::steady_clock::time_point started_;

  std::vector<std::int64_t> slots_;
  std::vector<std::byte*> pointers_;  // by buffer
  std::vector<Storage> arenas_;
  /// By variant and block. These never move, so persistent requests can be bound to them.
  std::vector<std::vector<Storage>> fixed_arenas_;
  std::vector<Storage> heaps_;
  Storage scratch_;
  std::deque<Collectives> collectives_;  // by variant
  bool has_met_ranks_ = false;           // in this run
  const Views* inputs_as_given_ = nullptr;
  std::uint64_t inputs_digest_ = 0;
  std::uint64_t runs_as_rank_ = 0;
  // Working space, kept so that it is not allocated again.
  std::vector<std::int64_t> numbers_;
  std::vector<void*> operands_;
  HostCall host_call_;
};

/// `Model::refuse_run`.
[[noreturn]] void refuse_run_of(const LoadedModel& model, const std::string& reason);

}  // namespace tenon
