#include "runtime/executors.h"

#include <algorithm>

#include "runtime/ports.h"
#include "support/error.h"
#include "support/text.h"

namespace tenon {
namespace {

const plan::InputT* state_in(const LoadedModel& graph, std::string_view name) {
  for (const auto& input : graph.program->inputs) {
    if (input->is_state && input->name == name) return input.get();
  }
  return nullptr;
}

}  // namespace

Executors::Executors(std::shared_ptr<const LoadedModel> model) : model_(std::move(model)) {
  for (std::size_t graph = 0; graph < model_->graph_names.size(); ++graph)
    executors_.push_back(std::make_unique<Executor>(model_->graph(graph), variables_));
  reset();
}

Outputs Executors::run(std::size_t graph, const RunRequest& request) {
  last_run_ = executors_[graph].get();
  return last_run_->run(request);
}

StateValues Executors::values() {
  variables_->require_whole();
  StateValues values;
  for (const auto& [name, held] : variables_->by_name) {
    if (held.has_value) values[name] = state(name);
  }
  return values;
}

void Executors::set_stream(std::uintptr_t stream) {
  for (const auto& executor : executors_) executor->set_stream(stream);
}

void Executors::undo_run() {
  if (last_run_ != nullptr) last_run_->undo_run();
}

Executor& Executors::holder_of(std::string_view state) {
  for (std::size_t graph = 0; graph < executors_.size(); ++graph) {
    if (state_in(model_->graph(graph), state) != nullptr) return *executors_[graph];
  }
  const auto name_of = [](const TensorInfo& info) { return quote(info.name); };
  fail("there is no state {}; the model has {}", quote(state),
       model_->all_states.empty() ? "none" : join(model_->all_states, ", ", name_of));
}

void Executors::set_state(std::string_view name, const TensorView& value) {
  for (const auto& other : model_->other_graphs) {
    if (const plan::InputT* declared = state_in(*other, name)) check_declared(*declared, value);
  }
  holder_of(name).set_state(name, value);
  last_run_ = nullptr;
}

void Executors::truncate(std::int64_t length) {
  const auto grows = [](const auto& input) { return input->growing_axis >= 0; };
  std::vector<Executor*> growing;
  for (std::size_t graph = 0; graph < executors_.size(); ++graph) {
    if (std::ranges::any_of(model_->graph(graph).program->inputs, grows))
      growing.push_back(executors_[graph].get());
  }
  if (growing.empty()) fail("the model has no state that grows");
  for (const Executor* executor : growing) executor->check_length(length);
  for (Executor* executor : growing) executor->truncate(length);
  last_run_ = nullptr;
}

void Executors::prepare() {
  for (const auto& executor : executors_) executor->prepare_state();
}

void Executors::reset() {
  last_run_ = nullptr;
  for (const auto& executor : executors_) executor->clear_state();
  for (const auto& executor : executors_) executor->initialise_state();
  prepare();
}

}  // namespace tenon
