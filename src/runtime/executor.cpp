#include "runtime/executor.h"

#include "runtime/compounds.h"
#include "runtime/cpu/cpu_device.h"
#include "runtime/float_mode.h"
#include "runtime/profiler.h"
#include "runtime/variant_choice.h"

namespace tenon {

Executor::Executor(const LoadedModel& model)
    : model_(model),
      shard_(own_shard(model)),
      program_(*shard_.program),
      device_(std::make_unique<CpuDevice>(model.code.data(), own_threads(model))),
      door_(model, shard_, *device_),
      states_(model.image, shard_, *device_),
      history_(states_, program_),
      buffers_(shard_, *device_, sizes_, door_, states_),
      host_(shard_, sizes_),
      rank_(model.program->job ? std::make_unique<Rank>(model, shard_, sizes_) : nullptr),
      interpreter_(*device_, sizes_, buffers_, states_, host_, rank_.get()) {}

Outputs Executor::run(const Views& inputs, const Views& out, std::vector<StepTime>* profile) {
  history_.note_edit();
  const Request request{inputs, out, profile};
  return rank_ ? rank_->take_part([&] { return run_model(request); }) : run_model(request);
}

Outputs Executor::run_model(const Request& request) {
  if (!model_.incompatibility.empty()) throw Error(model_.incompatibility);
  file_version_ = model_.image.begin_reading();
  model_.verify_weights_of(shard_);
  if (program_.strings.empty() && program_.compound_inputs.empty() &&
      program_.compound_outputs.empty()) {
    return run_plan(request, request.inputs);
  }
  Compounds compounds(model_);
  host_.use_strings(&compounds.strings());
  return compounds.put_together(
      run_plan(request, compounds.take_apart(request.inputs, request.out)));
}

Outputs Executor::run_plan(const Request& request, const Views& plain_inputs) {
  const auto finally = [](Executor* executor) { executor->end_run(); };
  const std::unique_ptr<Executor, decltype(finally)> ending(this);
  door_.open(plain_inputs, request.out);
  states_.start(door_.inputs());
  const std::size_t variant = choose_variant(program_, door_.inputs(), states_, sizes_);
  variant_ = program_.variants[variant].get();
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
    inputs_digest = rank_->meet(variant, request.inputs, history_.digest());
    rank_->run_steps([&] { run_steps(request.profile); }, file_version_);
  } else {
    run_steps(request.profile);
    model_.image.end_reading(file_version_);
  }
  Outputs outputs = take_outputs();
  advance_states(inputs_digest);  // last, since nothing can fail from here on
  return outputs;
}

void Executor::run_steps(std::vector<StepTime>* profile) try {
  if (profile == nullptr) return interpreter_.run(*variant_->body, nullptr);
  Profiler profiler(*device_);
  interpreter_.run(*variant_->body, &profiler);
  *profile = std::move(profiler).finish();
} catch (const Error&) {
  model_.image.end_reading(file_version_);  // weights that changed may be the real cause
  throw;
}

std::span<const int64_t> Executor::shape_of(const plan::ResultT& result) {
  sizes_.read(result.shape, shape_);
  return shape_;
}

Outputs Executor::take_outputs() {
  Outputs outputs;
  outputs.reserve(model_.outputs.size());
  for (std::size_t i = 0; i < program_.outputs.size(); ++i) {
    const plan::OutputT& output = *program_.outputs[i];
    if (output.kind == plan::OutputKind::State) continue;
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

}  // namespace tenon
