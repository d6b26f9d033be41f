// The public face of a session.
#include "runtime/cpu/job_board.h"
#include "runtime/executor.h"
#include "runtime/turn.h"
#include "runtime/variant_supply.h"
#include "support/error.h"

namespace tenon {

/// The session's executor, which gives way to another when the model gains a variant.
class Session::Worker {
 public:
  Worker(VariantSupply::File file, std::shared_ptr<VariantSupply> supply)
      : supply_(std::move(supply)),
        file_(supply_ ? supply_->newest() : std::move(file)),
        executor_(std::make_unique<Executor>(*file_)) {}

  Turn take_turn() { return {is_busy_, "a session serves one thread at a time"}; }
  Executor& executor() const { return *executor_; }

  void set_stream(std::uintptr_t stream) {
    executor_->set_stream(stream);
    stream_ = stream;
  }

  Outputs run(const Views& inputs, const Views& out, Profile* profile) {
    while (true) {
      try {
        return executor_->run(inputs, out, profile);
      } catch (const MissingVariant& missing) {
        if (!supply_) throw;
        move_to(supply_->after(*file_, missing));
      }
    }
  }

 private:
  void move_to(VariantSupply::File file) {
    auto executor = std::make_unique<Executor>(*file);
    executor->set_stream(stream_);
    executor->copy_state_from(*executor_);
    executor_ = std::move(executor);
    file_ = std::move(file);
  }

  std::shared_ptr<VariantSupply> supply_;
  VariantSupply::File file_;
  std::unique_ptr<Executor> executor_;
  std::uintptr_t stream_ = 0;
  std::atomic<bool> is_busy_ = false;
};

Session::Session(std::shared_ptr<const LoadedModel> model, std::shared_ptr<VariantSupply> supply)
    : model_(std::move(model)), worker_(std::make_unique<Worker>(model_, std::move(supply))) {}
Session::Session(Session&&) noexcept = default;
Session& Session::operator=(Session&&) noexcept = default;
Session::~Session() = default;

const std::vector<TensorInfo>& Session::inputs() const { return model_->inputs; }

std::optional<TensorInfo> Session::find_input(std::string_view name) const {
  return model_->find_input(name);
}

Outputs Session::run(const Views& inputs, const Views& out) {
  const Turn turn = worker_->take_turn();
  return worker_->run(inputs, out, nullptr);
}

void Session::set_stream(std::uintptr_t stream) {
  const Turn turn = worker_->take_turn();
  worker_->set_stream(stream);
}

void Session::refuse_run(const std::string& reason) const { refuse_run_of(*model_, reason); }

void Session::undo_run() {
  const Turn turn = worker_->take_turn();
  worker_->executor().undo_run();
}

std::vector<StepTime> Session::profile(const Views& inputs, int imagined_threads) {
  if (imagined_threads < 0 || imagined_threads > max_team_size)
    fail("imagined_threads must be from 0 to {}, not {}", max_team_size, imagined_threads);
  if (imagined_threads > 0 && !model_->location.is_host())
    fail("imagined_threads is for a model that runs on the CPU");
  const Turn turn = worker_->take_turn();
  Profile profile{imagined_threads};
  worker_->run(inputs, {}, &profile);
  return std::move(profile.steps);
}

Tensor Session::state(std::string_view name) const {
  const Turn turn = worker_->take_turn();
  return worker_->executor().state(name);
}

void Session::set_state(std::string_view name, const TensorView& value) {
  const Turn turn = worker_->take_turn();
  worker_->executor().set_state(name, value);
}

void Session::truncate(std::int64_t length) {
  const Turn turn = worker_->take_turn();
  worker_->executor().truncate(length);
}

void Session::reset() {
  const Turn turn = worker_->take_turn();
  worker_->executor().reset();
}

}  // namespace tenon
