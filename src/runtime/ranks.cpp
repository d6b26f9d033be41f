// The executor as one of several ranks: meeting the others, and collectives.
#include "runtime/digest.h"
#include "runtime/executor.h"
#include "support/error.h"
#include "support/tensor_data.h"
#include "support/text.h"

namespace tenon {

void refuse_run_of(const LoadedModel& model, const std::string& reason) {
  if (!model.program->job) throw Error(reason);
  World& world = World::join();
  const Turn turn = world.take_turn();
  world.fail_together(model.identity, reason);
}

Outputs Executor::run_as_rank(const Views& inputs, const Views& out,
                              std::vector<StepTime>* profile) {
  const Turn turn = world_->take_turn();
  has_met_ranks_ = false;
  inputs_as_given_ = &inputs;
  try {
    require_ranks(model_.program->job->ranks, world_->size());
    return run_model(inputs, out, profile);
  } catch (const std::exception& error) {
    if (!has_met_ranks_) world_->fail_together(model_.identity, error.what());
    throw;
  }
}

void Executor::meet_ranks() {
  numbers_.assign(1, static_cast<int64_t>(variant_number_));
  for (const auto& binding : variant_->bindings) {
    for (std::size_t axis = 0; axis < binding->shape.size(); ++axis) {
      if (binding->binds[axis]) numbers_.push_back(slots_[binding->shape[axis]]);
    }
  }
  Intent intent{.file = model_.identity,
                .sizes = hash_bytes(std::as_bytes(std::span(numbers_))),
                .runs = runs_as_rank_};
  // The ranks of a model with collectives of its own are meant to hold different data.
  if (model_.is_split()) {
    intent.state = history_.digest();
    for (const auto& input : program_.inputs)
      intent.values = combined(intent.values, digest_of(*inputs_as_given_, input->name));
  }
  inputs_digest_ = intent.values;
  has_met_ranks_ = true;
  if (!world_->agree(intent, [&] { return describe_inputs(); })) refuse_different_values();
  ++runs_as_rank_;
}

void Executor::refuse_different_values() const {
  for (const auto& input : program_.inputs) {
    const int rank = world_->first_to_differ(digest_of(*inputs_as_given_, input->name));
    if (rank < 0) continue;
    fail("ranks 0 and {} have different values for input {}; give every rank the same inputs", rank,
         quote(input->name));
  }
  fail("an input has changed while the ranks compared it");
}

std::string Executor::describe_inputs() {
  return join(variant_->bindings, ", ", [&](const auto& binding) {
    const plan::InputT& input = *program_.inputs[binding->input];
    std::vector<int64_t> shape;
    read_slots(binding->shape, shape);
    return quote(input.name) + " " + type_text(static_cast<DType>(input.dtype), shape);
  });
}

void Executor::run_body_as_rank() {
  meet_ranks();
  try {
    run_body();
  } catch (const std::exception& error) {
    if (world_->size() > 1) world_->abort(error.what());
    collectives().wait_for_all();
    throw;
  }
  end_reading_as_rank();
}

/// One rank's weights are in every rank's outputs, so none may return before all have looked.
void Executor::end_reading_as_rank() const {
  if (!model_.image.is_large()) return;
  try {
    model_.image.end_reading(file_version_);
  } catch (const Error& error) {
    world_->fail_together(model_.identity, error.what());
  }
  world_->agree({.file = model_.identity}, {});
}

void Executor::start_collective(const plan::CollectiveCallT& call) {
  const int64_t count = slots_[call.count];
  if (call.is_count_late) {
    world_->agree({.file = model_.identity, .sizes = static_cast<std::uint64_t>(count)},
                  [&] { return fmt::format("{} elements for {}", count, call.node); });
  }
  collectives().start(call, operands_[0], operands_[1], count);
}

}  // namespace tenon
