#include "runtime/executor.h"

#include <algorithm>

#include "runtime/compounds.h"
#include "support/error.h"
#include "support/tensor_data.h"
#include "support/text.h"

namespace tenon {

Executor::Executor(const LoadedModel& model)
    : model_(model),
      world_(model.program->job ? &World::join() : nullptr),
      // A job with too many ranks is refused as it runs, when all can hear of it.
      shard_(model.shards[world_ != nullptr ? world_->rank() % model.shards.size() : 0]),
      program_(*shard_.program),
      door_(model, shard_),
      states_(shard_),
      history_(states_, program_) {
  for (const auto& variant : program_.variants) {
    arenas_.resize(std::max<std::size_t>(arenas_.size(), variant->arena_count));
    heaps_.resize(std::max<std::size_t>(heaps_.size(), variant->heap_count));
    fixed_arenas_.emplace_back(variant->arena_count);
    if (world_ != nullptr) collectives_.emplace_back(*world_, variant->request_count);
  }
}

Outputs Executor::run(const Views& inputs, const Views& out, std::vector<StepTime>* profile) {
  history_.note_edit();
  return world_ != nullptr ? run_as_rank(inputs, out, profile) : run_model(inputs, out, profile);
}

Outputs Executor::run_model(const Views& inputs, const Views& out, std::vector<StepTime>* profile) {
  if (!model_.incompatibility.empty()) throw Error(model_.incompatibility);
  file_version_ = model_.image.begin_reading();
  model_.verify_weights_of(shard_);
  if (program_.strings.empty() && program_.compound_inputs.empty() &&
      program_.compound_outputs.empty()) {
    return run_plan(inputs, out, profile);
  }
  Compounds compounds(model_);
  host_call_.strings = &compounds.strings();
  return compounds.put_together(run_plan(compounds.take_apart(inputs, out), out, profile));
}

Outputs Executor::run_plan(const Views& inputs, const Views& out, std::vector<StepTime>* profile) {
  const auto finally = [](Executor* executor) { executor->end_run(); };
  const std::unique_ptr<Executor, decltype(finally)> ending(this);
  door_.open(inputs, out);
  states_.start(door_.inputs());
  choose_variant();
  bind_buffers();

  // All that the sizes alone can get wrong is found before anything is written.
  enter(*variant_->body->blocks[0]);
  for (std::size_t i = 0; i < variant_->results.size(); ++i) {
    if (variant_->results[i]->is_early) door_.check_output(i, shape_of(*variant_->results[i]));
  }

  const StandardFloatMode float_mode;
  const Team team(thread_count());
  team_ = &team;
  profile_ = profile;
  if (world_ != nullptr) {
    run_body_as_rank();
  } else {
    run_body();
    model_.image.end_reading(file_version_);
  }
  return collect_results();
}

int Executor::thread_count() const {
  if (world_ == nullptr || !model_.has_default_threads) return model_.threads;
  return world_->share_of(model_.threads);
}

/// Its first block has been entered.
void Executor::run_body() try {
  if (profile_ != nullptr) started_ = std::chrono::steady_clock::now();
  const auto& blocks = variant_->body->blocks;
  run_steps(*blocks[0]);
  run_blocks(std::span(blocks).subspan(1));
} catch (const Error&) {
  model_.image.end_reading(file_version_);  // weights that changed may be the real cause
  throw;
}

void Executor::choose_variant() {
  for (variant_number_ = 0;; ++variant_number_) {
    variant_ = program_.variants[variant_number_].get();
    if (fits(*variant_, variant_number_ + 1 == program_.variants.size())) return;
  }
}

bool Executor::fits(const plan::VariantT& variant, bool must_fit) {
  slots_ = variant.slots;
  auto unclaimed =
      std::ranges::count_if(door_.inputs(), [](const TensorView* view) { return view != nullptr; });
  for (const auto& binding : variant.bindings) {
    const plan::InputT& input = *program_.inputs[binding->input];
    const TensorView* view = door_.inputs()[binding->input];
    if (view != nullptr) --unclaimed;
    const std::vector<int64_t>& kept =
        input.is_state ? states_[binding->input].shape : input.default_shape;
    const std::vector<int64_t>& shape = view != nullptr ? view->shape : kept;
    for (std::size_t axis = 0; axis < shape.size(); ++axis) {
      int64_t& slot = slots_[binding->shape[axis]];
      if (binding->binds[axis]) slot = shape[axis];
      if (slot == shape[axis]) continue;
      if (!must_fit) return false;
      fail("input {}: {} is {} here, and {} before{}", quote(input.name), input.shape[axis]->name,
           shape[axis], slot, program_.limitation);
    }
  }
  compute(variant.entry);
  if (unclaimed == 0 &&
      std::ranges::all_of(variant.assumptions, [&](int slot) { return slots_[slot] == 0; })) {
    return true;
  }
  if (must_fit) fail("the model cannot run with these sizes{}", program_.limitation);
  return false;
}

void Executor::bind_buffers() {
  for (const auto& binding : variant_->bindings) {
    const plan::InputT& input = *program_.inputs[binding->input];
    if (!input.is_state) continue;
    State& state = states_[binding->input];
    const bool grows = binding->growing_axis >= 0;
    state.make_room(static_cast<DType>(input.dtype), binding->growing_axis,
                    grows ? slots_[binding->needed] : 0);
    if (grows) slots_[binding->capacity] = state.capacity;
  }
  pointers_.clear();
  for (const plan::Buffer& buffer : variant_->buffers) {
    std::byte*& pointer = pointers_.emplace_back();
    switch (buffer.kind()) {
      case plan::BufferKind::Input: pointer = door_.input_data(buffer.where()); break;
      case plan::BufferKind::Weight:
        pointer = const_cast<std::byte*>(shard_.weights.data()) + buffer.where();
        break;
      case plan::BufferKind::State: pointer = states_[buffer.where()].current.data(); break;
      default: break;  // laid out with its block, or reserved by its first writer
    }
  }
}

std::span<const int64_t> Executor::shape_of(const plan::ResultT& result) {
  read_slots(result.shape, numbers_);
  return numbers_;
}

Outputs Executor::collect_results() {
  Outputs outputs;
  outputs.reserve(model_.outputs.size());
  for (std::size_t i = 0; i < program_.outputs.size(); ++i) {
    const plan::OutputT& output = *program_.outputs[i];
    if (output.kind == plan::OutputKind::State) continue;
    outputs.push_back(
        {output.name, door_.take_output(i, shape_of(*variant_->results[i])),
         output.kind == plan::OutputKind::Alias ? program_.inputs[output.input]->name : ""});
  }
  // Last, since nothing can fail from here on.
  for (std::size_t i = 0; i < program_.outputs.size(); ++i) {
    if (program_.outputs[i]->kind != plan::OutputKind::State) continue;
    const plan::ResultT& result = *variant_->results[i];
    history_.advance(program_.outputs[i]->input, shape_of(result), result.swaps);
  }
  history_.end_run(inputs_digest_);
  return outputs;
}

void Executor::end_run() {
  door_.close();
  host_call_.strings = nullptr;
  scratch_.end_run();
  for (Storage& arena : arenas_) arena.end_run();
  for (Storage& heap : heaps_) heap.end_run();
}

}  // namespace tenon
