#include "runtime/interpreter.h"

#include "runtime/mpi/rank.h"
#include "runtime/profiler.h"
#include "tenon/interrupt.h"

namespace tenon {

void Interpreter::enter(const plan::BlockT& block) {
  sizes_.compute(block.instructions);
  for (const auto& check : block.checks) sizes_.require(*check);
  buffers_.lay_out(block);
}

void Interpreter::run(const plan::RegionT& body, Profiler* profiler) {
  profiler_ = profiler;
  run_steps(*body.blocks[0]);
  run_blocks(std::span(body.blocks).subspan(1));
  device_.wait();
}

void Interpreter::run_blocks(std::span<const std::unique_ptr<plan::BlockT>> blocks) {
  for (const auto& block : blocks) {
    enter(*block);
    run_steps(*block);
  }
}

void Interpreter::run_steps(const plan::BlockT& block) {
  for (const auto& step : block.steps) {
    InterruptCheck::poll();
    if (step->kernel) {
      profiler_ != nullptr ? time_kernel(*step->kernel) : run_kernel(*step->kernel);
      if (rank_ != nullptr) rank_->collectives().make_progress();
    } else if (step->wait) {
      wait_for(*step->wait);
    } else if (step->read_sizes) {
      read_sizes(*step->read_sizes);
    } else if (step->branch) {
      run_branch(*step->branch);
    } else {
      run_loop(*step->loop);
    }
  }
}

void Interpreter::run_branch(const plan::IfStepT& step) {
  const plan::RegionT& taken = sizes_[step.condition] != 0 ? *step.then_region : *step.else_region;
  run_blocks(taken.blocks);
  sizes_.assign(taken.exit);
}

void Interpreter::run_loop(const plan::LoopStepT& step) {
  sizes_.assign(step.entry);
  int64_t& counter = sizes_[step.counter];
  for (counter = 0; counter < sizes_[step.trips];) {
    InterruptCheck::poll();
    sizes_.compute(step.instructions);
    for (const auto& growing : step.growing) buffers_.make_room(*growing);
    run_blocks(step.body->blocks);
    const bool proceeds = sizes_[step.proceed] != 0;
    sizes_.assign(step.body->exit);
    for (const plan::Pair& pair : step.swaps) buffers_.swap(pair.first(), pair.second());
    ++counter;
    if (!proceeds) return;
  }
}

void Interpreter::run_kernel(const plan::KernelStepT& step) {
  const int64_t tiles = sizes_[step.tiles];
  if (tiles <= 0) return;
  if (step.overwrites_state) states_.begin_changes();
  const std::span<void* const> operands = place_operands(step);
  if (step.host) {
    device_.wait();
    host_.call(*step.host, operands);
  } else if (step.collective) {
    device_.wait();
    rank_->start_collective(*step.collective, operands[0], operands[1]);
  } else {
    sizes_.read(step.sizes, kernel_sizes_);
    device_.launch(
        {step, operands, kernel_sizes_, tiles, sizes_[step.work], sizes_[step.scratch_bytes]});
  }
}

std::span<void* const> Interpreter::place_operands(const plan::KernelStepT& step) {
  if (step.reserve >= 0) buffers_.reserve(step.operands.back().buffer(), sizes_[step.reserve]);
  if (operands_.size() < step.operands.size()) operands_.resize(step.operands.size());
  void** next = operands_.data();
  for (const plan::Operand& operand : step.operands) *next++ = buffers_.address(operand);
  return {operands_.data(), next};
}

void Interpreter::time_kernel(const plan::KernelStepT& step) {
  profiler_->begin_step({.kind = step.kind,
                         .nodes = step.nodes,
                         .flops = sizes_[step.flops],
                         .bytes = sizes_[step.bytes_moved]});
  run_kernel(step);
  profiler_->end_step();
}

void Interpreter::wait_for(const plan::WaitStepT& step) {
  if (profiler_ != nullptr) profiler_->begin_step({.kind = "wait", .nodes = step.nodes});
  rank_->collectives().wait(step.request);
  if (profiler_ != nullptr) profiler_->end_step();
}

void Interpreter::read_sizes(const plan::ReadSizesStepT& step) {
  device_.wait();
  sizes_.bind(step, buffers_.address(*step.operand));
}

}  // namespace tenon
