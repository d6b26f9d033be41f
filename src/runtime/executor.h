// Takes a run from the caller's inputs to its outputs, and owns the parts that do the work. They
// keep their memory between runs, so that once sizes repeat, a run allocates nothing but its
// outputs.
#pragma once

#include "runtime/forecast.h"
#include "runtime/interpreter.h"
#include "runtime/mpi/rank.h"
#include "runtime/state_history.h"

namespace tenon {

/// Asks a run to time its steps.
struct Profile {
  /// As in `Session::profile`.
  int imagined_threads;
  std::vector<StepTime> steps;
};

/// The arguments of one run.
struct RunRequest {
  const Views& inputs;
  const Views& out;
  const RunOptions& options;
  Profile* profile = nullptr;
  /// If not, each output is left in `out` or an alias.
  bool returns_outputs = true;
  std::optional<std::int64_t> memory_limit = std::nullopt;
};

class Executor {
 public:
  explicit Executor(const LoadedModel& model,
                    std::shared_ptr<Variables> variables = std::make_shared<Variables>());

  Outputs run(const RunRequest& request);
  void set_stream(std::uintptr_t stream) { device_->set_stream(stream); }

  // As in `Session`.
  Tensor state(std::string_view name);
  void set_state(std::string_view name, const TensorView& value);
  void check_length(std::int64_t length) const { states_.check_length(length); }
  void truncate(std::int64_t length);
  /// In this order, these are `reset`.
  void clear_state();
  void initialise_state();
  void prepare_state();
  void undo_run() { history_.undo(); }

 private:
  Outputs run_model(const RunRequest& request);
  /// `plain_inputs` are the request's, with strings, sequences and optionals as plain tensors.
  /// New outputs will lie at `destination`.
  Outputs run_plan(const RunRequest& request, const Views& plain_inputs, Location destination);
  std::uint64_t meet_ranks(std::size_t variant, const Views& inputs);
  /// Applies the arena and the limit, if there are any.
  void plan_memory(const RunRequest& request, std::size_t variant);
  void run_steps(const RunRequest& request);
  std::span<const std::int64_t> shape_of(const plan::ResultT& result);
  Outputs take_outputs(bool returns_them);
  void advance_states(std::uint64_t inputs_digest);
  void end_reading() const;
  void end_run();

  const LoadedModel& model_;
  const Shard& shard_;
  const plan::ProgramT& program_;
  Extents extents_;
  std::unique_ptr<Device> device_;
  Door door_;
  std::shared_ptr<Variables> variables_;
  States states_;
  StateHistory history_;
  Sizes sizes_;
  Forecast forecast_;
  Buffers buffers_;
  HostCaller host_;
  /// Null unless the model runs over MPI. Its requests are freed before the buffers that they name.
  std::unique_ptr<Rank> rank_;
  Interpreter interpreter_;

  /// Of the model's file, as the run began.
  FileVersion file_version_;
  const plan::VariantT* variant_ = nullptr;
  std::vector<std::int64_t> shape_;  // working space
};

}  // namespace tenon
