#include "runtime/executor.h"

#include "runtime/compounds.h"
#include "runtime/cpu/cpu_device.h"
#include "runtime/cuda/cuda_device.h"
#include "runtime/float_mode.h"
#include "runtime/locations.h"
#include "runtime/profiler.h"
#include "runtime/value_watch.h"
#include "runtime/variant_choice.h"

namespace tenon {
namespace {

/// A model that cannot run here gets the CPU, which can at least hold its state.
std::unique_ptr<Device> device_for(const LoadedModel& model, const Shard& shard) {
  if (model.location.is_host() || !model.incompatibility.empty())
    return std::make_unique<CpuDevice>(model.file->code.data(), shard, own_threads(model));
  return std::make_unique<cuda::CudaDevice>(cuda::Program::of(model, shard));
}

}  // namespace

Executor::Executor(const LoadedModel& model, std::shared_ptr<Variables> variables)
    : model_(model),
      shard_(own_shard(model)),
      program_(*shard_.program),
      extents_(program_),
      device_(device_for(model, shard_)),
      door_(model, shard_, *device_),
      variables_(std::move(variables)),
      states_(model.image, shard_, *device_, *variables_),
      history_(states_, program_),
      sizes_(extents_),
      forecast_(program_, extents_, *device_),
      buffers_(shard_, extents_, *device_, sizes_, door_, states_),
      host_(shard_, sizes_, *device_),
      rank_(model.program->job ? std::make_unique<Rank>(model, shard_, sizes_) : nullptr),
      interpreter_(extents_, *device_, sizes_, buffers_, states_, host_, rank_.get()) {
  shape_.reserve(extents_.result_rank);
}

Outputs Executor::run(const RunRequest& request) {
  history_.note_edit();
  return rank_ ? rank_->take_part([&] { return run_model(request); }) : run_model(request);
}

Outputs Executor::run_model(const RunRequest& request) {
  if (!model_.incompatibility.empty()) throw Error(model_.incompatibility);
  const bool has_device_inputs = has_device_tensor(request.inputs, "input", device_->location);
  const bool is_on_device =
      has_device_tensor(request.out, "out", device_->location) || has_device_inputs;
  const Location destination = is_on_device ? device_->location : Location();
  const DeviceUse use(*device_, is_on_device);
  if (device_->reads_file || rank_) file_version_ = model_.image.begin_reading();
  model_.verify_weights_of(shard_);
  if (program_.strings.empty() && program_.compound_inputs.empty() &&
      program_.compound_outputs.empty()) {
    return run_plan(request, request.inputs, destination);
  }
  Compounds compounds(model_, *device_);
  host_.use_strings(&compounds.strings());
  const Outputs parts =
      run_plan(request, compounds.take_apart(request.inputs, request.out), destination);
  return request.returns_outputs ? compounds.put_together(parts) : parts;
}

Outputs Executor::run_plan(const RunRequest& request, const Views& plain_inputs,
                           Location destination) {
  const auto finally = [](Executor* executor) { executor->end_run(); };
  const std::unique_ptr<Executor, decltype(finally)> ending(this);
  door_.open(plain_inputs, request.out, destination);
  if (!request.returns_outputs) door_.require_homes();
  states_.start(door_.inputs());
  const std::size_t variant = choose_variant(program_, door_.inputs(), states_, sizes_);
  variant_ = program_.variants[variant].get();
  if (request.options.arena || request.memory_limit) plan_memory(request, variant);
  buffers_.bind(variant);

  // All that the sizes alone can get wrong is found before anything is written.
  interpreter_.enter(*variant_->body->blocks[0]);
  for (std::size_t i = 0; i < variant_->results.size(); ++i) {
    if (variant_->results[i]->is_early) door_.check_output(i, shape_of(*variant_->results[i]));
  }

  const StandardFloatMode float_mode;
  device_->begin_run();
  std::uint64_t inputs_digest = 0;
  if (rank_) {
    inputs_digest = meet_ranks(variant, request.inputs);
    rank_->run_steps(
        [&] {
          run_steps(request);
          device_->finish();
        },
        file_version_);
  } else {
    run_steps(request);
    end_reading();
  }
  Outputs outputs = take_outputs(request.returns_outputs);
  device_->finish();
  advance_states(inputs_digest);  // last, since nothing can fail from here on
  return outputs;
}

void Executor::plan_memory(const RunRequest& request, std::size_t variant) {
  Footprint& footprint = forecast_.of_run(variant, sizes_, states_);
  if (request.memory_limit) buffers_.enforce(footprint, *request.memory_limit);
  if (!request.options.arena) return;
  door_.admit_arena(*request.options.arena);
  buffers_.use_arena(*request.options.arena, footprint);
}

std::uint64_t Executor::meet_ranks(std::size_t variant, const Views& inputs) {
  if (device_->location.is_host() || !model_.is_split())
    return rank_->meet(variant, inputs, history_.digest());
  return rank_->meet(variant, HostViews(inputs, *device_).views(), history_.digest());
}

void Executor::end_reading() const {
  if (device_->reads_file) model_.image.end_reading(file_version_);
}

void Executor::run_steps(const RunRequest& request) try {
  if (const ValueObserver& observer = request.options.observer) {
    ValueWatch watch(*variant_, observer, *device_, sizes_, buffers_, host_.strings());
    return interpreter_.run(*variant_->body, nullptr, &watch);
  }
  Profile* profile = request.profile;
  if (profile == nullptr) return interpreter_.run(*variant_->body, nullptr, nullptr);
  if (profile->imagined_threads > 0) device_->rehearse(profile->imagined_threads);
  Profiler profiler(*device_);
  interpreter_.run(*variant_->body, &profiler, nullptr);
  profile->steps = std::move(profiler).finish();
} catch (const Error&) {
  end_reading();  // weights that changed may be the real cause
  throw;
}

std::span<const int64_t> Executor::shape_of(const plan::ResultT& result) {
  sizes_.read(result.shape, shape_);
  return shape_;
}

Outputs Executor::take_outputs(bool returns_them) {
  Outputs outputs;
  if (returns_them) outputs.reserve(model_.outputs.size());
  for (std::size_t i = 0; i < program_.outputs.size(); ++i) {
    const plan::OutputT& output = *program_.outputs[i];
    if (output.kind == plan::OutputKind::State) continue;
    if (!returns_them) {
      door_.leave_output(i, shape_of(*variant_->results[i]));
      continue;
    }
    const bool is_alias = output.kind == plan::OutputKind::Alias;
    outputs.push_back({output.name, door_.take_output(i, shape_of(*variant_->results[i])),
                       is_alias ? program_.inputs[output.input]->name : std::string()});
  }
  return outputs;
}

void Executor::advance_states(std::uint64_t inputs_digest) {
  for (std::size_t i = 0; i < program_.outputs.size(); ++i) {
    if (program_.outputs[i]->kind != plan::OutputKind::State) continue;
    const plan::ResultT& result = *variant_->results[i];
    history_.advance(program_.outputs[i]->input, shape_of(result), result.swaps);
  }
  history_.end_run(inputs_digest);
}

void Executor::end_run() {
  device_->end_run();
  door_.close();
  host_.use_strings(nullptr);
  buffers_.end_run();
}

Tensor Executor::state(std::string_view name) {
  const DeviceUse use(*device_);
  return states_.read(name);
}

void Executor::set_state(std::string_view name, const TensorView& value) {
  const bool is_on_device = is_device_tensor(value, "state", name, device_->location);
  const DeviceUse use(*device_, is_on_device);
  states_.assign(name, value);
  if (!model_.is_split()) return history_.note_edit();
  history_.note_assignment(name, is_on_device ? states_.read(name).view() : value);
}

void Executor::truncate(std::int64_t length) {
  states_.truncate(length);
  history_.note_edit();
}

void Executor::clear_state() {
  const DeviceUse use(*device_);
  states_.clear();
  history_.note_reset();
}

void Executor::initialise_state() {
  const DeviceUse use(*device_);
  states_.initialise();
}

void Executor::prepare_state() {
  if (device_->location.is_host()) states_.prepare();
}

}  // namespace tenon
