#include "runtime/forecast.h"

#include "runtime/buffers.h"
#include "tenon/interrupt.h"
#include "tenon/support/arithmetic.h"

namespace tenon {

Forecast::Forecast(const plan::ProgramT& program, const Extents& extents, const Device& device)
    : program_(program),
      footprint_(program, extents, device),
      sizes_(extents),
      last_sizes_(extents) {
  ends_.reserve(extents.allocations);
}

Footprint& Forecast::of_run(std::size_t variant, const Sizes& bound, const States& states) {
  const plan::VariantT& plan = *program_.variants[variant];
  sizes_.copy(bound);
  int64_t state_bytes = states.bytes_of_other_graphs();
  for (const auto& binding : plan.bindings) {
    if (!program_.inputs[binding->input]->is_state) continue;
    const int axis = binding->growing_axis;
    const int64_t capacity =
        axis < 0 ? 0 : states.capacity_for(binding->input, axis, sizes_[binding->needed]);
    if (axis >= 0) sizes_[binding->capacity] = capacity;
    state_bytes = checked_add(state_bytes, states.bytes_with(binding->input, axis, capacity));
  }
  footprint_.set_state_bytes(state_bytes);
  if (last_variant_ == variant && sizes_.equals(last_sizes_)) return footprint_;

  last_variant_.reset();
  last_sizes_.copy(sizes_);
  footprint_.start(variant);
  follow(*plan.body, Reach::Surely);
  note_outputs(plan);
  if (!footprint_.needed().depends_on_data) last_variant_ = variant;
  return footprint_;
}

bool Forecast::follow(const plan::RegionT& region, Reach reach) {
  for (const auto& block : region.blocks) {
    if (!enter(*block, reach)) return false;
    for (const auto& step : block->steps) {
      if (step->kernel) follow_kernel(*step->kernel);
      if (step->branch) follow_branch(*step->branch, reach);
      if (step->loop) follow_loop(*step->loop, reach);
      if (!step->read_sizes) continue;
      for (const plan::Symbol& symbol : step->read_sizes->symbols) sizes_[symbol.slot()] = unknown;
    }
  }
  return true;
}

bool Forecast::enter(const plan::BlockT& block, Reach reach) {
  compute(block.instructions);
  const auto knows = [&](int slot) { return is_known(slot); };
  for (const auto& check : block.checks) {
    if (!is_known(check->violation) || sizes_[check->violation] == 0) continue;
    if (reach == Reach::Perhaps) return false;
    if (std::ranges::all_of(check->values, knows)) sizes_.require(*check);
  }
  for (const auto& allocation : block.allocations) amount(allocation->bytes);
  footprint_.note_block(block, stack_allocations(block, sizes_, ends_));
  return true;
}

void Forecast::follow_kernel(const plan::KernelStepT& step) {
  if (is_known(step.tiles) && sizes_[step.tiles] <= 0) return;
  if (step.reserve >= 0)
    footprint_.note_buffer(step.operands.back().buffer(), amount(step.reserve));
  for (const plan::Pair& reserve : step.more_reserves)
    footprint_.note_buffer(step.operands[reserve.first()].buffer(), amount(reserve.second()));
  footprint_.note_scratch(amount(step.scratch_bytes));
}

void Forecast::follow_branch(const plan::IfStepT& step, Reach reach) {
  if (is_known(step.condition)) {
    const plan::RegionT& taken =
        sizes_[step.condition] != 0 ? *step.then_region : *step.else_region;
    return follow(taken, reach) ? sizes_.assign(taken.exit) : forget(taken.exit);
  }
  for (const plan::RegionT* branch : {step.then_region.get(), step.else_region.get()}) {
    follow(*branch, Reach::Perhaps);
    forget(branch->exit);
  }
}

void Forecast::follow_loop(const plan::LoopStepT& step, Reach reach) {
  sizes_.assign(step.entry);
  int64_t& counter = sizes_[step.counter];
  for (counter = 0; is_known(step.trips);) {
    if (counter >= sizes_[step.trips]) return;
    InterruptCheck::poll();
    if (!follow_iteration(step, reach) || !is_known(step.proceed)) break;
    const bool proceeds = sizes_[step.proceed] != 0;
    sizes_.assign(step.body->exit);
    ++counter;
    if (!proceeds) return;
  }
  counter = unknown;
  forget(step.entry);
  forget(step.body->exit);
  follow_iteration(step, Reach::Perhaps);
}

bool Forecast::follow_iteration(const plan::LoopStepT& step, Reach reach) {
  compute(step.instructions);
  for (const auto& value : step.growing) {
    if (is_known(value->needed) && is_known(value->capacity) && is_known(value->runs) &&
        is_known(value->item_bytes)) {
      if (const auto bytes = grow_capacity(*value, sizes_))
        footprint_.note_buffer(value->buffer, *bytes);
    } else {
      sizes_[value->capacity] = unknown;
      footprint_.note_unknown_size();
    }
  }
  return follow(*step.body, reach);
}

void Forecast::note_outputs(const plan::VariantT& variant) {
  for (std::size_t i = 0; i < program_.outputs.size(); ++i) {
    const plan::OutputT& output = *program_.outputs[i];
    int64_t bytes = bytes_of(static_cast<DType>(output.dtype));
    for (const int slot : variant.results[i]->shape) bytes = checked_mul(bytes, amount(slot));
    if (output.kind == plan::OutputKind::Returned) footprint_.note_output(i, bytes);
  }
}

int64_t Forecast::amount(int slot) {
  if (is_known(slot)) return sizes_[slot];
  footprint_.note_unknown_size();
  return 0;
}

void Forecast::compute(const std::vector<plan::Instruction>& instructions) {
  for (const plan::Instruction& instruction : instructions) {
    // A choice hands on whichever it picks, known or not.
    const bool is_choice = instruction.op() == plan::SizeOp::IfZero;
    if (is_known(instruction.a()) && (is_choice || is_known(instruction.b()))) {
      sizes_.compute({&instruction, 1});
    } else {
      sizes_[instruction.result()] = unknown;
    }
  }
}

void Forecast::forget(const std::vector<plan::Pair>& assignments) {
  for (const plan::Pair& pair : assignments) sizes_[pair.first()] = unknown;
}

}  // namespace tenon
