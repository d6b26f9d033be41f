// The executor as one of several ranks: meeting the others, and collectives.
#include "runtime/executor.h"
#include "support/error.h"
#include "support/tensor_data.h"
#include "support/text.h"

namespace tenon {

Outputs Executor::run_as_rank(const Views& inputs, const Views& out,
                              std::vector<StepTime>* profile) {
  const Turn turn = world_->take_turn();
  has_met_ranks_ = false;
  try {
    require_ranks(model_.program->job->ranks, world_->size());
    model_.verify_weights_of(shard_);
    return run_model(inputs, out, profile);
  } catch (const std::exception& error) {
    if (!has_met_ranks_)
      world_->agree({Intent::Status::Failed, model_.identity}, [&] { return error.what(); });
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
  has_met_ranks_ = true;
  world_->agree({Intent::Status::Ready, model_.identity,
                 hash_bytes(std::as_bytes(std::span(numbers_))), runs_as_rank_},
                [&] { return describe_inputs(); });
  ++runs_as_rank_;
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
