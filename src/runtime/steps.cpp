// The executor's steps: sizes, arenas, kernels, branches and loops.
#include <algorithm>
#include <cstring>

#include "format/abi.h"
#include "runtime/executor.h"
#include "runtime/math_table.h"
#include "support/error.h"
#include "support/tensor_data.h"
#include "tenon/interrupt.h"

namespace tenon {
namespace {

/// A few microseconds of arithmetic, which is what it costs to share a step and move its data.
constexpr int64_t least_work_to_share = 100'000;

struct Launch {
  KernelFunction kernel;
  KernelArgs args;
  std::byte* scratch;
  int64_t scratch_bytes;
  std::atomic<std::int32_t> status = 0;

  static void run(void* context, int member, int64_t begin, int64_t end) {
    Launch& launch = *static_cast<Launch*>(context);
    const std::int32_t result =
        launch.kernel(&launch.args, launch.scratch + member * launch.scratch_bytes, begin, end);
    if (result != 0) launch.status.store(result, std::memory_order_relaxed);
  }
};

}  // namespace

void Executor::compute(const std::vector<plan::Instruction>& instructions) {
  for (const plan::Instruction& instruction : instructions) {
    const int64_t a = slots_[instruction.a()];
    const int64_t b = slots_[instruction.b()];
    int64_t& result = slots_[instruction.result()];
    switch (instruction.op()) {
      case plan::SizeOp::Add: result = checked_add(a, b); break;
      case plan::SizeOp::Mul: result = checked_mul(a, b); break;
      case plan::SizeOp::FloorDiv: result = floor_div(a, b); break;
      case plan::SizeOp::Min: result = std::min(a, b); break;
      case plan::SizeOp::Max: result = std::max(a, b); break;
      case plan::SizeOp::IfZero: result = a == 0 ? b : slots_[instruction.c()]; break;
    }
  }
}

void Executor::assign(const std::vector<plan::Pair>& assignments) {
  numbers_.clear();
  for (const plan::Pair& pair : assignments) numbers_.push_back(slots_[pair.second()]);
  for (std::size_t i = 0; i < assignments.size(); ++i) slots_[assignments[i].first()] = numbers_[i];
}

void Executor::read_slots(const std::vector<int>& slots, std::vector<int64_t>& values) const {
  values.clear();
  for (const int slot : slots) values.push_back(slots_[slot]);
}

void Executor::enter(const plan::BlockT& block) {
  compute(block.instructions);
  for (const auto& check : block.checks) {
    if (slots_[check->violation] == 0) continue;
    std::string message = check->text[0];
    for (std::size_t i = 0; i < check->values.size(); ++i) {
      message += std::to_string(slots_[check->values[i]]) + check->text[i + 1];
    }
    throw Error(message);
  }

  std::byte* fixed = fixed_arenas_[variant_number_][block.arena].reserve(block.fixed_bytes);
  for (const plan::FixedBuffer& entry : block.fixed_buffers)
    pointers_[entry.buffer()] = fixed + entry.offset();

  std::vector<int64_t>& ends = numbers_;
  ends.clear();
  int64_t total = 0;
  for (const auto& allocation : block.allocations) {
    int64_t start = 0;
    for (const int below : allocation->above) start = std::max(start, ends[below]);
    // A size that a later check will refuse may be negative.
    ends.push_back(checked_add(start, std::max<int64_t>(slots_[allocation->bytes], 0)));
    total = std::max(total, ends.back());
  }
  std::byte* arena = arenas_[block.arena].reserve(total);
  for (std::size_t i = 0; i < ends.size(); ++i) {
    const plan::AllocationT& allocation = *block.allocations[i];
    pointers_[allocation.buffer] = arena + ends[i] - std::max<int64_t>(slots_[allocation.bytes], 0);
  }
}

void Executor::run_steps(const plan::BlockT& block) {
  for (const auto& step : block.steps) {
    InterruptCheck::poll();
    if (step->kernel) {
      profile_ != nullptr ? time_kernel(*step->kernel) : run_kernel(*step->kernel);
      if (world_ != nullptr) collectives().make_progress();
    } else if (step->wait) {
      wait_for(*step->wait);
    } else if (step->read_sizes) {
      read_sizes(*step->read_sizes);
    } else if (step->branch) {
      const plan::IfStepT& branch = *step->branch;
      run_region(slots_[branch.condition] != 0 ? *branch.then_region : *branch.else_region);
    } else {
      run_loop(*step->loop);
    }
  }
}

void Executor::run_blocks(std::span<const std::unique_ptr<plan::BlockT>> blocks) {
  for (const auto& block : blocks) {
    enter(*block);
    run_steps(*block);
  }
}

void Executor::run_region(const plan::RegionT& region) {
  run_blocks(region.blocks);
  assign(region.exit);
}

void Executor::reserve(int number, int64_t bytes) {
  const plan::Buffer& buffer = variant_->buffers[number];
  switch (buffer.kind()) {
    case plan::BufferKind::Output:
      pointers_[number] = door_.reserve_output(buffer.where(), bytes);
      break;
    case plan::BufferKind::NextState:
      pointers_[number] = states_[buffer.where()].next.extend(bytes);
      break;
    default: pointers_[number] = heaps_[buffer.where()].extend(bytes);
  }
}

void Executor::run_kernel(const plan::KernelStepT& step) {
  const int64_t tiles = slots_[step.tiles];
  if (tiles <= 0) return;
  if (step.overwrites_state) states_.begin_changes();
  if (step.reserve >= 0) reserve(step.operands.back().buffer(), slots_[step.reserve]);
  operands_.clear();
  for (const plan::Operand& operand : step.operands) operands_.push_back(address(operand));
  if (step.host) return run_host_kernel(*step.host);
  if (step.collective) return start_collective(*step.collective);
  read_slots(step.sizes, numbers_);

  // Two lines apart, so that neighbouring threads' scratch is never fetched as a pair.
  const int64_t scratch_bytes = round_up(slots_[step.scratch_bytes], 2 * buffer_alignment);
  Launch launch{reinterpret_cast<KernelFunction>(model_.code.data() + step.entry_point),
                {operands_.data(), numbers_.data(), math_table()},
                scratch_.reserve(checked_mul(scratch_bytes, team_->size())),
                scratch_bytes};
  if (slots_[step.work] < least_work_to_share) {
    Launch::run(&launch, 0, 0, tiles);
  } else {
    team_->share(tiles, Launch::run, &launch);
  }
  if (launch.status != 0) throw Error(step.errors[launch.status - 1]);
}

void Executor::run_host_kernel(const plan::HostKernelCallT& call) {
  host_call_.inputs.resize(call.operands.size() - 1);
  std::vector<Tensor> realigned;
  for (std::size_t i = 0; i < call.operands.size(); ++i) {
    TensorView& view = i < host_call_.inputs.size() ? host_call_.inputs[i] : host_call_.result;
    view.dtype = static_cast<DType>(call.operands[i]->dtype);
    view.data = operands_[i];
    view.writable = &view == &host_call_.result;
    read_slots(call.operands[i]->shape, view.shape);
    if (reinterpret_cast<std::uintptr_t>(view.data) % bytes_of(view.dtype) == 0) continue;
    view.data = realigned.emplace_back(Tensor::copy_of(view)).data();
  }
  host_call_.attributes.resize(call.attributes.size());
  for (std::size_t i = 0; i < call.attributes.size(); ++i) {
    HostCall::Attribute& attribute = host_call_.attributes[i];
    attribute.name = call.attributes[i]->name;
    attribute.number = call.attributes[i]->number;
    attribute.text = call.attributes[i]->text;
    read_slots(call.attributes[i]->integers, attribute.integers);
  }
  in_context(call.node, [&] { shard_.host_kernels[call.kernel](host_call_); });
  const TensorView& result = host_call_.result;
  if (result.data != operands_.back())
    copy_elements(result, {result.dtype, result.shape, operands_.back()});
}

double Executor::seconds_into_run() const {
  return std::chrono::duration<double>(std::chrono::steady_clock::now() - started_).count();
}

void Executor::time_kernel(const plan::KernelStepT& step) {
  const double start = seconds_into_run();
  run_kernel(step);
  const double length = seconds_into_run() - start;
  profile_->push_back(
      {step.kind, step.nodes, start, length, slots_[step.flops], slots_[step.bytes_moved]});
}

void Executor::wait_for(const plan::WaitStepT& step) {
  const double start = seconds_into_run();
  collectives().wait(step.request);
  const double length = seconds_into_run() - start;
  if (profile_ != nullptr) profile_->push_back({"wait", step.nodes, start, length, 0, 0});
}

void Executor::read_sizes(const plan::ReadSizesStepT& step) {
  for (int64_t i = 0; i < std::ssize(step.symbols); ++i) {
    const plan::Symbol& symbol = step.symbols[i];
    const int64_t value = integer_at(static_cast<DType>(step.dtype), address(*step.operand), i);
    if (value < symbol.min() || value > symbol.max())
      fail("{}: {} is not a valid size", step.node, value);
    slots_[symbol.slot()] = value;
  }
}

void Executor::make_room(const plan::GrowingT& value) {
  const int64_t old_capacity = slots_[value.capacity];
  if (slots_[value.needed] <= old_capacity) return;
  const int64_t capacity = slots_[value.capacity] = checked_mul(slots_[value.needed], 2);
  const int64_t item_bytes = slots_[value.item_bytes];
  reserve(value.buffer, checked_mul(checked_mul(slots_[value.runs], capacity), item_bytes));
  std::byte* data = pointers_[value.buffer];
  const int64_t run_bytes = slots_[value.length] * item_bytes;
  // From the back, so that no run lands on one that has yet to move.
  for (int64_t run = slots_[value.runs] - 1; run > 0 && run_bytes > 0; --run) {
    std::memmove(data + run * capacity * item_bytes, data + run * old_capacity * item_bytes,
                 run_bytes);
  }
}

void Executor::run_loop(const plan::LoopStepT& step) {
  assign(step.entry);
  int64_t& counter = slots_[step.counter];
  for (counter = 0; counter < slots_[step.trips];) {
    InterruptCheck::poll();
    compute(step.instructions);
    for (const auto& growing : step.growing) make_room(*growing);
    run_blocks(step.body->blocks);
    const bool proceeds = slots_[step.proceed] != 0;
    assign(step.body->exit);
    for (const plan::Pair& pair : step.swaps) {
      std::swap(pointers_[pair.first()], pointers_[pair.second()]);
      std::swap(heaps_[variant_->buffers[pair.first()].where()],
                heaps_[variant_->buffers[pair.second()].where()]);
    }
    ++counter;
    if (!proceeds) return;
  }
}

}  // namespace tenon
