// An executor for each graph of a file, and the variables that they share.
#pragma once

#include "runtime/executor.h"

namespace tenon {

using StateValues = std::map<std::string, Tensor>;

class Executors {
 public:
  /// The state starts at its initial value.
  explicit Executors(std::shared_ptr<const LoadedModel> model);

  Outputs run(std::size_t graph, const RunRequest& request);
  /// Takes the memory that the state's next run would.
  void prepare();
  /// Copies of all the state that has a value yet.
  StateValues values();

  // As in `Session`.
  void set_stream(std::uintptr_t stream);
  void undo_run();
  Tensor state(std::string_view name) { return holder_of(name).state(name); }
  void set_state(std::string_view name, const TensorView& value);
  void truncate(std::int64_t length);
  void reset();

 private:
  Executor& holder_of(std::string_view state);

  std::shared_ptr<const LoadedModel> model_;
  std::vector<std::unique_ptr<Executor>> executors_;
  std::shared_ptr<Variables> variables_ = std::make_shared<Variables>();
  Executor* last_run_ = nullptr;  // null once the state has changed in another way
};

}  // namespace tenon
