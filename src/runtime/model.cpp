// The public face of the runtime.
#include <algorithm>

#include "runtime/cpu/job_board.h"
#include "runtime/executor.h"
#include "runtime/ports.h"
#include "support/error.h"
#include "support/text.h"

namespace tenon {
namespace {

/// Lends one of the model's idle executors, or a new one, for the length of a run.
class Loan {
 public:
  explicit Loan(const LoadedModel& model) : model_(model) {
    for (std::atomic<Executor*>& slot : model.idle) {
      if (slot.load(std::memory_order_relaxed) != nullptr) executor_.reset(slot.exchange(nullptr));
      if (executor_) return;
    }
    executor_ = std::make_unique<Executor>(model);
  }
  Loan(const Loan&) = delete;
  Loan& operator=(const Loan&) = delete;
  ~Loan() {
    for (std::atomic<Executor*>& slot : model_.idle) {
      Executor* empty = nullptr;
      if (!slot.compare_exchange_strong(empty, executor_.get())) continue;
      std::ignore = executor_.release();
      return;
    }
  }

  Executor* operator->() const { return executor_.get(); }

 private:
  const LoadedModel& model_;
  std::unique_ptr<Executor> executor_;
};

Model runnable(ModelImage image, Checksums checksums, int threads,
               const std::vector<std::string>& plugins) {
  auto loaded = std::make_shared<const LoadedModel>(std::move(image), checksums, threads, plugins);
  if (!loaded->incompatibility.empty()) throw Error(loaded->incompatibility);
  return Model(std::move(loaded));
}

std::optional<TensorInfo> input_of(const LoadedModel& model, std::string_view name) {
  const auto listed = std::ranges::find(model.inputs, name, &TensorInfo::name);
  if (listed != model.inputs.end()) return *listed;
  for (const auto& input : model.program->inputs) {
    if (input->name != name) continue;
    TensorInfo info = info_of(*input);
    if (info.dtype == DType::StringId) info.dtype = DType::String;
    return info;
  }
  return std::nullopt;
}

}  // namespace

const Tensor& Output::tensor() const {
  if (!std::holds_alternative<Tensor>(value)) fail("output {} holds no tensor", quote(name));
  return std::get<Tensor>(value);
}

const std::vector<Tensor>& Output::sequence() const {
  const auto* items = std::get_if<std::vector<Tensor>>(&value);
  if (items == nullptr) fail("output {} holds no sequence", quote(name));
  return *items;
}

const Output& Outputs::named(std::string_view name) const {
  const auto found = std::ranges::find(*this, name, &Output::name);
  if (found == end()) fail("there is no output {}", quote(name));
  return *found;
}

const std::vector<TensorInfo>& Model::inputs() const { return loaded_->inputs; }
const std::vector<TensorInfo>& Model::outputs() const { return loaded_->outputs; }
const std::vector<TensorInfo>& Model::states() const { return loaded_->states; }
const std::map<std::string, std::string>& Model::metadata() const { return loaded_->metadata; }
const std::string& Model::report() const { return loaded_->program->report; }
int Model::threads() const { return loaded_->threads; }
Location Model::location() const { return loaded_->location; }

std::optional<TensorInfo> Model::find_input(std::string_view name) const {
  return input_of(*loaded_, name);
}

Outputs Model::run(const Views& inputs, const Views& out, std::uintptr_t stream) const {
  if (!states().empty()) refuse_run("a model with state runs only through a session");
  const Loan executor(*loaded_);
  executor->set_stream(stream);
  return executor->run(inputs, out);
}

void Model::refuse_run(const std::string& reason) const { refuse_run_of(*loaded_, reason); }

std::span<const std::byte> Model::bytes() const {
  loaded_->image.begin_reading();
  return loaded_->image.mapping().bytes();
}

void Model::save(const std::string& path) const {
  const ModelImage& image = loaded_->image;
  const FileVersion version = image.begin_reading();
  const std::span<const std::byte> file = image.mapping().bytes();
  in_context(path, [&] { replace_file(path, {&file, 1}, [&] { image.end_reading(version); }); });
}

Model load(const std::string& path, int threads, const std::vector<std::string>& plugins) {
  return in_context(path, [&] {
    return runnable(ModelImage::of_file(path), Checksums::VerifyForOneRank, threads, plugins);
  });
}

Model load(std::span<const std::byte> bytes, int threads, const std::vector<std::string>& plugins) {
  return runnable(ModelImage(Mapping::copy_of(bytes)), Checksums::Verify, threads, plugins);
}

Session::Session(std::shared_ptr<const LoadedModel> model)
    : model_(std::move(model)), executor_(std::make_unique<Executor>(*model_)) {}
Session::Session(Session&&) noexcept = default;
Session& Session::operator=(Session&&) noexcept = default;
Session::~Session() = default;

const std::vector<TensorInfo>& Session::inputs() const { return model_->inputs; }

std::optional<TensorInfo> Session::find_input(std::string_view name) const {
  return input_of(*model_, name);
}

Outputs Session::run(const Views& inputs, const Views& out) {
  const Turn turn = executor_->take_turn();
  return executor_->run(inputs, out);
}

void Session::set_stream(std::uintptr_t stream) {
  const Turn turn = executor_->take_turn();
  executor_->set_stream(stream);
}

void Session::refuse_run(const std::string& reason) const { refuse_run_of(*model_, reason); }

void Session::undo_run() {
  const Turn turn = executor_->take_turn();
  executor_->undo_run();
}

std::vector<StepTime> Session::profile(const Views& inputs, int imagined_threads) {
  if (imagined_threads < 0 || imagined_threads > max_team_size)
    fail("imagined_threads must be from 0 to {}, not {}", max_team_size, imagined_threads);
  if (imagined_threads > 0 && !model_->location.is_host())
    fail("imagined_threads is for a model that runs on the CPU");
  const Turn turn = executor_->take_turn();
  Profile profile{imagined_threads};
  executor_->run(inputs, {}, &profile);
  return std::move(profile.steps);
}

Tensor Session::state(std::string_view name) const {
  const Turn turn = executor_->take_turn();
  return executor_->state(name);
}

void Session::set_state(std::string_view name, const TensorView& value) {
  const Turn turn = executor_->take_turn();
  executor_->set_state(name, value);
}

void Session::truncate(std::int64_t length) {
  const Turn turn = executor_->take_turn();
  executor_->truncate(length);
}

void Session::reset() {
  const Turn turn = executor_->take_turn();
  executor_->reset();
}

}  // namespace tenon
