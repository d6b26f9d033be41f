#include "runtime/interpreter.h"

#include "runtime/mpi/rank.h"
#include "runtime/profiler.h"
#include "runtime/value_watch.h"
#include "tenon/interrupt.h"

namespace tenon {

void Interpreter::enter(const plan::BlockT& block) {
  sizes_.compute(block.instructions);
  for (const auto& check : block.checks) sizes_.require(*check);
  buffers_.lay_out(block);
}

void Interpreter::run(const plan::RegionT& body, Profiler* profiler, ValueWatch* watch) {
  watch_ = watch;
  profiler_ = profiler;
  run_steps(*body.blocks[0]);
  run_blocks(std::span(body.blocks).subspan(1));
}

void Interpreter::run_blocks(std::span<const std::unique_ptr<plan::BlockT>> blocks) {
  for (const auto& block : blocks) {
    enter(*block);
    run_steps(*block);
  }
}

void Interpreter::run_steps(const plan::BlockT& block) {
  for (int position = 0; position < std::ssize(block.steps); ++position) {
    const plan::StepT& step = *block.steps[position];
    InterruptCheck::poll();
    if (step.kernel) {
      profiler_ != nullptr ? time_kernel(*step.kernel, position)
                           : run_kernel(*step.kernel, position);
      if (watch_ != nullptr) watch_->after_kernel(*step.kernel);
      if (rank_ != nullptr) rank_->collectives().make_progress();
      continue;
    }
    device_.submit();
    if (step.wait) {
      wait_for(*step.wait);
    } else if (step.read_sizes) {
      read_sizes(*step.read_sizes);
    } else if (step.branch) {
      run_branch(*step.branch);
    } else {
      run_loop(*step.loop);
    }
  }
  device_.submit();
}

void Interpreter::run_branch(const plan::IfStepT& step) {
  const plan::RegionT& taken = sizes_[step.condition] != 0 ? *step.then_region : *step.else_region;
  run_blocks(taken.blocks);
  sizes_.assign(taken.exit);
}

void Interpreter::run_loop(const plan::LoopStepT& step) {
  sizes_.assign(step.entry);
  int64_t& counter = sizes_[step.counter];
  if (watch_ != nullptr) watch_->enter_loop();
  for (counter = 0; counter < sizes_[step.trips];) {
    InterruptCheck::poll();
    if (watch_ != nullptr) watch_->begin_iteration();
    sizes_.compute(step.instructions);
    for (const auto& growing : step.growing) buffers_.make_room(*growing);
    run_blocks(step.body->blocks);
    const bool proceeds = sizes_[step.proceed] != 0;
    sizes_.assign(step.body->exit);
    for (const plan::Pair& pair : step.swaps) buffers_.swap(pair.first(), pair.second());
    ++counter;
    if (!proceeds) break;
  }
  if (watch_ != nullptr) watch_->leave_loop();
}

void Interpreter::run_kernel(const plan::KernelStepT& step, int position) {
  const int64_t tiles = sizes_[step.tiles];
  if (tiles <= 0) return step.grid ? device_.launch({step, position}) : device_.submit();
  const bool is_for_host = step.host || step.collective;
  if (is_for_host) device_.wait();
  buffers_.note_scratch(sizes_[step.scratch_bytes]);
  if (step.overwrites_state) states_.begin_changes();
  if (step.reserve >= 0) buffers_.reserve(step.operands.back().buffer(), sizes_[step.reserve]);
  for (const plan::Pair& reserve : step.more_reserves)
    buffers_.reserve(step.operands[reserve.first()].buffer(), sizes_[reserve.second()]);
  const std::span operands(operands_.data(), step.operands.size());
  if (is_for_host) return run_on_host(step, operands);

  void** next = operands.data();
  for (const plan::Operand& operand : step.operands) *next++ = buffers_.address(operand);
  const std::span sizes(kernel_sizes_.data(), step.sizes.size());
  sizes_.read(step.sizes, sizes.data());
  device_.launch(
      {step, position, tiles, operands, sizes, sizes_[step.work], sizes_[step.scratch_bytes]});
}

void Interpreter::run_on_host(const plan::KernelStepT& step, std::span<void*> operands) {
  void** next = operands.data();
  for (const plan::Operand& operand : step.operands) *next++ = buffers_.host_address(operand);
  if (step.host) return host_.call(*step.host, operands);
  rank_->start_collective(*step.collective, operands[0], operands[1]);
}

void Interpreter::time_kernel(const plan::KernelStepT& step, int position) {
  profiler_->begin_step({.kind = step.kind,
                         .nodes = step.nodes,
                         .flops = sizes_[step.flops],
                         .bytes = sizes_[step.bytes_moved]});
  run_kernel(step, position);
  profiler_->end_step();
}

void Interpreter::wait_for(const plan::WaitStepT& step) {
  if (profiler_ != nullptr) profiler_->begin_step({.kind = "wait", .nodes = step.nodes});
  rank_->collectives().wait(step.request);
  if (profiler_ != nullptr) profiler_->end_step();
  if (watch_ != nullptr) watch_->after_wait(step.request);
}

void Interpreter::read_sizes(const plan::ReadSizesStepT& step) {
  device_.wait();
  sizes_.bind(step, buffers_.host_address(*step.operand));
}

}  // namespace tenon
