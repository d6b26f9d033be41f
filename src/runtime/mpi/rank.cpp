#include "runtime/mpi/rank.h"

#include "runtime/digest.h"
#include "support/error.h"
#include "support/tensor_data.h"
#include "support/text.h"

namespace tenon {

Rank::Rank(const LoadedModel& model, const Shard& shard, const Sizes& sizes)
    : model_(model), program_(*shard.program), sizes_(sizes), world_(World::join()) {
  for (const auto& variant : program_.variants)
    collectives_.emplace_back(world_, variant->request_count);
}

Outputs Rank::take_part(const std::function<Outputs()>& run) {
  const Turn turn = world_.take_turn();
  has_met_ = false;
  try {
    require_ranks(model_.program->job->ranks, world_.size());
    return run();
  } catch (const std::exception& error) {
    if (!has_met_) world_.fail_together(model_.file->contents.identity, error.what());
    throw;
  }
}

std::uint64_t Rank::meet(std::size_t variant, const Views& inputs, std::uint64_t state_digest) {
  variant_ = variant;
  Intent intent{.file = model_.file->contents.identity, .sizes = digest_of_sizes(), .runs = runs_};
  // The ranks of a model with collectives of its own are meant to hold different data.
  if (model_.is_split()) {
    intent.state = state_digest;
    for (const auto& input : program_.inputs)
      intent.values = combined(intent.values, digest_of(inputs, input->name));
  }
  has_met_ = true;
  if (!world_.agree(intent, [&] { return describe_inputs(); })) refuse_different_values(inputs);
  ++runs_;
  return intent.values;
}

std::uint64_t Rank::digest_of_sizes() {
  bound_sizes_.assign(1, static_cast<int64_t>(variant_));
  for (const auto& binding : program_.variants[variant_]->bindings) {
    for (std::size_t axis = 0; axis < binding->shape.size(); ++axis) {
      if (binding->binds[axis]) bound_sizes_.push_back(sizes_[binding->shape[axis]]);
    }
  }
  return hash_bytes(std::as_bytes(std::span(bound_sizes_)));
}

std::string Rank::describe_inputs() const {
  return join(program_.variants[variant_]->bindings, ", ", [&](const auto& binding) {
    const plan::InputT& input = *program_.inputs[binding->input];
    std::vector<int64_t> shape;
    sizes_.read(binding->shape, shape);
    return quote(input.name) + " " + type_text(static_cast<DType>(input.dtype), shape);
  });
}

void Rank::refuse_different_values(const Views& inputs) const {
  for (const auto& input : program_.inputs) {
    const int rank = world_.first_to_differ(digest_of(inputs, input->name));
    if (rank < 0) continue;
    fail("ranks 0 and {} have different values for input {}; give every rank the same inputs", rank,
         quote(input->name));
  }
  fail("an input has changed while the ranks compared it");
}

void Rank::run_steps(const std::function<void()>& steps, const FileVersion& version) {
  try {
    steps();
  } catch (const std::exception& error) {
    if (world_.size() > 1) world_.abort(error.what());
    collectives().wait_for_all();
    throw;
  }
  end_reading(version);
}

/// One rank's weights are in every rank's outputs, so none may return before all have looked.
void Rank::end_reading(const FileVersion& version) const {
  if (!model_.image.is_large()) return;
  try {
    model_.image.end_reading(version);
  } catch (const Error& error) {
    world_.fail_together(model_.file->contents.identity, error.what());
  }
  world_.agree({.file = model_.file->contents.identity}, {});
}

void Rank::start_collective(const plan::CollectiveCallT& call, const void* operand, void* result) {
  const int64_t count = sizes_[call.count];
  if (call.is_count_late) {
    world_.agree(
        {.file = model_.file->contents.identity, .sizes = static_cast<std::uint64_t>(count)},
        [&] { return fmt::format("{} elements for {}", count, call.node); });
  }
  collectives().start(call, operand, result, count);
}

const Shard& own_shard(const LoadedModel& model) {
  if (!model.program->job) return model.shards[0];
  // A job with too many ranks is refused as it runs, when all can hear of it.
  return model.shards[World::join().rank() % model.shards.size()];
}

int own_threads(const LoadedModel& model) {
  if (!model.program->job || !model.file->has_default_threads) return model.file->threads;
  return World::join().share_of(model.file->threads);
}

void refuse_run_of(const LoadedModel& model, const std::string& reason) {
  if (!model.program->job) throw Error(reason);
  World& world = World::join();
  const Turn turn = world.take_turn();
  world.fail_together(model.file->contents.identity, reason);
}

}  // namespace tenon
