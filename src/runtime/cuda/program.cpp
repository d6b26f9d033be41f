#include "runtime/cuda/program.h"

#include <algorithm>
#include <charconv>

#include "support/error.h"
#include "support/parallel.h"

namespace tenon::cuda {
namespace {

/// A kernel has to ask for more shared memory than this.
constexpr int default_shared_bytes = 48 << 10;

/// Finds a variant's launches, and follows the lengths of growing state through its sizes.
class LaunchFinder {
 public:
  LaunchFinder(const plan::ProgramT& program, const plan::VariantT& variant,
               std::unordered_map<const plan::KernelStepT*, Kernel>& kernels)
      : kernels_(kernels), grows_(variant.slots.size()) {
    for (const auto& binding : variant.bindings) {
      const int axis = program.inputs[binding->input]->growing_axis;
      if (axis >= 0 && binding->binds[axis]) grows_[binding->shape[axis]] = true;
    }
    follow(variant.entry);
  }

  void visit(const plan::RegionT& region) {
    for (const auto& block : region.blocks) {
      follow(block->instructions);
      for (const auto& step : block->steps) visit(*step);
    }
  }
  bool has_met_host_step() const { return has_met_host_step_; }

 private:
  void visit(const plan::StepT& step) {
    if (step.kernel && step.kernel->grid) {
      kernels_[step.kernel.get()].grows = grows_[step.kernel->tiles];
    } else if (step.loop) {
      visit(*step.loop->body);
    } else if (step.branch) {
      visit(*step.branch->then_region);
      visit(*step.branch->else_region);
    } else {
      has_met_host_step_ = true;
    }
  }

  void follow(const std::vector<plan::Instruction>& instructions) {
    for (const plan::Instruction& op : instructions) {
      grows_[op.result()] =
          grows_[op.a()] || grows_[op.b()] || (op.op() == plan::SizeOp::IfZero && grows_[op.c()]);
    }
  }

  std::unordered_map<const plan::KernelStepT*, Kernel>& kernels_;
  std::vector<bool> grows_;  // by slot
  bool has_met_host_step_ = false;
};

FunctionHandle function_in(const Driver& driver, ModuleHandle module,
                           const std::vector<const plan::KernelStepT*>& steps) {
  FunctionHandle function = nullptr;
  driver.get_function(&function, module, steps[0]->grid->symbol.c_str());
  int shared_bytes = 0;
  for (const plan::KernelStepT* step : steps)
    shared_bytes = std::max(shared_bytes, step->grid->shared_bytes);
  if (shared_bytes > default_shared_bytes)
    driver.set_function_attribute(function, FunctionAttribute::MaxDynamicSharedBytes, shared_bytes);
  return function;
}

}  // namespace

int capability_of(const plan::ProgramT& program) {
  constexpr std::string_view prefix = "sm_";
  int needed = 0;
  for (const std::string& feature : program.features) {
    int capability = 0;
    if (feature.starts_with(prefix))
      std::from_chars(feature.data() + prefix.size(), feature.data() + feature.size(), capability);
    needed = std::max(needed, capability);
  }
  return needed;
}

const Gpu& gpu_for(const plan::ProgramT& program) {
  const Gpu& gpu = Gpu::at_hand();
  if (gpu.capability < capability_of(program))
    fail("GPU {} ({}) is too old: it is sm_{}", gpu.ordinal, gpu.name, gpu.capability);
  return gpu;
}

std::shared_ptr<const Program> Program::of(const LoadedModel& model, const Shard& shard) {
  Driver::get();  // after fork it fails, where the lock might never be had
  const std::lock_guard lock(model.on_gpu_mutex);
  if (!model.on_gpu) model.on_gpu = std::make_shared<const Program>(model, shard);
  return model.on_gpu;
}

Program::Program(const LoadedModel& model, const Shard& shard)
    : gpu_(Gpu::numbered(model.location.ordinal)) {
  const CurrentContext current(gpu_);
  upload_weights(model, shard);
  for (const auto& variant : shard.program->variants) {
    LaunchFinder finder(*shard.program, *variant, kernels_);
    finder.visit(*variant->body);
    has_host_steps_ = has_host_steps_ || finder.has_met_host_step();
  }
  load_kernels(model);
}

void Program::upload_weights(const LoadedModel& model, const Shard& shard) {
  int64_t bytes = 0;
  for (const std::span<const std::byte> part : shard.own_weights) bytes += std::ssize(part);
  weights_ = in_context("the model's weights",
                        [&] { return new_memory(gpu_, MemoryKind::Device, bytes); });

  const FileVersion version = model.image.begin_reading();
  model.verify_weights_of(shard);
  const OwnedStream stream = new_stream(gpu_);
  Address next = weights_.get();
  for (const std::span<const std::byte> part : shard.own_weights) {
    parts_[part.data() - shard.weights.data()] = next;
    gpu_.driver.upload(next, part.data(), part.size(), stream.get());
    next += part.size();
  }
  gpu_.driver.synchronize_stream(stream.get());
  model.image.end_reading(version);
  if (model.image.mapping().is_of_file()) drop_pages(shard.weights);
}

Address Program::weight_at(int64_t offset) const {
  if (parts_.empty()) return weights_.get();  // all its weights are empty
  const auto& [start, address] = *std::prev(parts_.upper_bound(offset));
  return address + (offset - start);
}

void Program::load_kernels(const LoadedModel& model) {
  std::map<int64_t, std::vector<const plan::KernelStepT*>> by_entry_point;
  for (const auto& [step, kernel] : kernels_) by_entry_point[step->entry_point].push_back(step);
  const std::vector<std::pair<int64_t, std::vector<const plan::KernelStepT*>>> entries(
      by_entry_point.begin(), by_entry_point.end());
  modules_.resize(entries.size());
  // The driver compiles PTX on the thread that loads it.
  for_each_in_parallel(entries.size(), /*threads=*/0, [&](std::size_t i) {
    const auto& [entry_point, steps] = entries[i];
    const CurrentContext current(gpu_);
    modules_[i] =
        new_module(gpu_, reinterpret_cast<const char*>(model.file->code.data()) + entry_point);
    const FunctionHandle function = function_in(gpu_.driver, modules_[i].get(), steps);
    for (const plan::KernelStepT* step : steps) kernels_.at(step).function = function;
  });
}

}  // namespace tenon::cuda
