// An executor's part in a job of several processes.
//
// Every rank must reach the same collectives, or the others would wait for ever. So the ranks meet
// before the first step of a run. A failure before that meeting is brought to it, and all raise it.
// A failure among the steps ends the job.
#pragma once

#include <deque>

#include "runtime/loaded_model.h"
#include "runtime/mpi/collectives.h"
#include "runtime/sizes.h"

namespace tenon {

class Rank {
 public:
  Rank(const LoadedModel& model, const Shard& shard, const Sizes& sizes);

  /// Calls `run`, which is a whole run: it calls `meet`, and then `run_steps`.
  Outputs take_part(const std::function<Outputs()>& run);
  /// Fails on every rank unless all have the same file, variant and sizes, and for a split model
  /// the same inputs and digest of the state. Returns a digest of those inputs.
  std::uint64_t meet(std::size_t variant, const Views& inputs, std::uint64_t state_digest);
  /// Calls `steps`, which read the weights of the file that had `version` before them.
  void run_steps(const std::function<void()>& steps, const FileVersion& version);

  void start_collective(const plan::CollectiveCallT& call, const void* operand, void* result);
  /// Those of the variant that is running.
  Collectives& collectives() { return collectives_[variant_]; }

 private:
  std::uint64_t digest_of_sizes();
  std::string describe_inputs() const;
  [[noreturn]] void refuse_different_values(const Views& inputs) const;
  void end_reading(const FileVersion& version) const;

  const LoadedModel& model_;
  const plan::ProgramT& program_;
  const Sizes& sizes_;
  World& world_;
  std::deque<Collectives> collectives_;  // by variant
  std::size_t variant_ = 0;
  bool has_met_ = false;  // in this run
  std::uint64_t runs_ = 0;
  std::vector<std::int64_t> bound_sizes_;  // working space
};

// These serve any model. For one that runs over MPI, they join the job.

/// The shard that this process runs.
const Shard& own_shard(const LoadedModel& model);
/// The threads that this process may give to a run.
int own_threads(const LoadedModel& model);
/// `Model::refuse_run`.
[[noreturn]] void refuse_run_of(const LoadedModel& model, const std::string& reason);

}  // namespace tenon
