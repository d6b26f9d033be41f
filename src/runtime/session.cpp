// The public face of a session.
#include <algorithm>

#include "runtime/cpu/job_board.h"
#include "runtime/state_file.h"
#include "runtime/turn.h"
#include "runtime/variant_supply.h"
#include "support/error.h"

namespace tenon {

/// The session's executors, which give way to others when the model gains a variant.
class Session::Worker {
 public:
  Worker(VariantSupply::File file, std::shared_ptr<VariantSupply> supply,
         const SessionOptions& options)
      : options_(options),
        supply_(std::move(supply)),
        file_(supply_ ? supply_->newest() : std::move(file)),
        executors_(std::make_unique<Executors>(file_)) {}

  Turn take_turn() { return {is_busy_, "a session serves one thread at a time"}; }
  Executors& executors() const { return *executors_; }

  void set_stream(std::uintptr_t stream) {
    executors_->set_stream(stream);
    stream_ = stream;
  }

  Outputs run(std::size_t graph, RunRequest request) {
    request.memory_limit = options_.memory_limit;
    if (request.options.graph) graph = file_->graph_named(*request.options.graph);
    while (true) {
      try {
        return executors_->run(graph, request);
      } catch (const MissingVariant& missing) {
        if (!supply_) throw;
        start_again(supply_->after(*file_, missing), executors_->values());
      }
    }
  }

  void restore(const StateValues& values) { start_again(file_, values); }

 private:
  /// Changes nothing unless it succeeds.
  void start_again(VariantSupply::File file, const StateValues& values) {
    auto executors = std::make_unique<Executors>(file);
    executors->set_stream(stream_);
    for (const auto& [name, value] : values) executors->set_state(name, value.view());
    executors->prepare();
    executors_ = std::move(executors);
    file_ = std::move(file);
  }

  SessionOptions options_;
  std::shared_ptr<VariantSupply> supply_;
  VariantSupply::File file_;
  std::unique_ptr<Executors> executors_;
  std::uintptr_t stream_ = 0;
  std::atomic<bool> is_busy_ = false;
};

Session::Session(std::shared_ptr<const LoadedModel> model, std::size_t graph,
                 std::shared_ptr<VariantSupply> supply, const SessionOptions& options)
    : model_(std::move(model)),
      graph_(graph),
      worker_(std::make_unique<Worker>(model_, std::move(supply), options)) {}
Session::Session(Session&&) noexcept = default;
Session& Session::operator=(Session&&) noexcept = default;
Session::~Session() = default;

const std::vector<TensorInfo>& Session::inputs() const { return model_->graph(graph_).inputs; }

std::optional<TensorInfo> Session::find_input(std::string_view name) const {
  if (std::optional<TensorInfo> input = model_->graph(graph_).find_input(name)) return input;
  const auto state = std::ranges::find(model_->all_states, name, &TensorInfo::name);
  return state != model_->all_states.end() ? std::optional(*state) : std::nullopt;
}

Outputs Session::run(const Views& inputs, const Views& out) { return run(inputs, out, {}); }

Outputs Session::run(const Views& inputs, const Views& out, const RunOptions& options) {
  const Turn turn = worker_->take_turn();
  return worker_->run(graph_, {inputs, out, options});
}

void Session::run_into(const Views& inputs, const Views& out, const RunOptions& options) {
  const Turn turn = worker_->take_turn();
  worker_->run(graph_, {inputs, out, options, nullptr, /*returns_outputs=*/false});
}

void Session::set_stream(std::uintptr_t stream) {
  const Turn turn = worker_->take_turn();
  worker_->set_stream(stream);
}

void Session::refuse_run(const std::string& reason) const { refuse_run_of(*model_, reason); }

void Session::undo_run() {
  const Turn turn = worker_->take_turn();
  worker_->executors().undo_run();
}

std::vector<StepTime> Session::profile(const Views& inputs, int imagined_threads) {
  if (imagined_threads < 0 || imagined_threads > max_team_size)
    fail("imagined_threads must be from 0 to {}, not {}", max_team_size, imagined_threads);
  if (imagined_threads > 0 && !model_->location.is_host())
    fail("imagined_threads is for a model that runs on the CPU");
  const Turn turn = worker_->take_turn();
  Profile profile{imagined_threads};
  worker_->run(graph_, {inputs, {}, {}, &profile});
  return std::move(profile.steps);
}

Tensor Session::state(std::string_view name) const {
  const Turn turn = worker_->take_turn();
  return worker_->executors().state(name);
}

void Session::set_state(std::string_view name, const TensorView& value) {
  const Turn turn = worker_->take_turn();
  worker_->executors().set_state(name, value);
}

void Session::truncate(std::int64_t length) {
  const Turn turn = worker_->take_turn();
  worker_->executors().truncate(length);
}

void Session::reset() {
  const Turn turn = worker_->take_turn();
  worker_->executors().reset();
}

void Session::save_state(const std::string& path) const {
  const Turn turn = worker_->take_turn();
  const StateValues values = worker_->executors().values();
  in_context(path, [&] { write_state_file(path, values); });
}

void Session::restore_state(const std::string& path) {
  const Turn turn = worker_->take_turn();
  in_context(path, [&] { worker_->restore(read_state_file(path)); });
}

}  // namespace tenon
