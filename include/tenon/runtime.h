// Loading and running compiled models. This part of Tenon does not need LLVM.
#pragma once

#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <variant>

#include "tenon/tensor.h"

namespace tenon {

struct TensorInfo {
  /// A fixed size, or the name or formula of a symbolic one.
  using Dimension = std::variant<std::int64_t, std::string>;

  std::string name;
  DType dtype;
  /// For a sequence, the shape of its items.
  std::vector<Dimension> shape;
  /// False if the rank of the tensor, or of a sequence's items, is not fixed.
  bool has_rank = true;
  bool is_sequence = false;
  bool is_optional = false;
  /// A list of maps, described as the matrix of their values.
  bool is_maps = false;
  /// Set for an input that is a map, described as the list of its values. A run takes it as a
  /// sequence of two lists: the keys and the values.
  std::optional<DType> key_dtype;
};

using InputShapes = std::map<std::string, std::vector<std::int64_t>>;

/// A tensor, or a sequence of them.
using ValueView = std::variant<TensorView, std::vector<TensorView>>;

/// The caller's memory, by the name of an input or output. An empty optional is left out.
using Views = std::map<std::string, ValueView, std::less<>>;

/// A list of maps with the same keys. Each is a row of `values`.
struct Maps {
  Tensor keys;
  Tensor values;
};

struct Output {
  std::string name;
  /// It owns its memory, unless the result was left in the caller's: an `out` buffer or an alias.
  /// An empty optional is `std::monostate`.
  std::variant<std::monostate, Tensor, std::vector<Tensor>, Maps> value;
  /// For an alias, the input that it was left in.
  std::string alias_of;

  /// These refuse a value of another kind.
  const Tensor& tensor() const;
  const std::vector<Tensor>& sequence() const;
  bool has_value() const { return !std::holds_alternative<std::monostate>(value); }
};

/// In the graph's order.
class Outputs : public std::vector<Output> {
 public:
  const Output& named(std::string_view name) const;
  const Tensor& operator[](std::string_view name) const { return named(name).tensor(); }
  const Tensor& operator[](int position) const { return at(position).tensor(); }
};

/// One execution of one step.
struct StepTime {
  std::string kind;
  std::vector<std::string> nodes;
  double start_seconds;
  double seconds;
  std::int64_t flops;
  std::int64_t bytes;  ///< of its operands and its result
};

/// A result of one execution of one step.
struct StepValue {
  /// The step's place in the report.
  int step;
  std::string kind;
  std::vector<std::string> nodes;
  /// Empty for an intermediate result that the model has no value for.
  std::string name;
  /// Of the loops around the step, from the outermost.
  std::vector<std::int64_t> iterations;
  /// A copy on the host, with the axes in the model's order.
  Tensor value;
};

/// Whatever it throws fails the run.
using ValueObserver = std::function<void(const StepValue&)>;

struct RunOptions {
  /// Another of the file's graphs.
  std::optional<std::string_view> graph;
  /// The memory for the run's intermediate values and scratch: `MemoryNeeded::arena_bytes` or more,
  /// at any address, with any contents. Nothing in it matters once the run has ended.
  std::optional<std::span<std::byte>> arena;
  /// Is called after each step, on the caller's thread.
  ValueObserver observer;
};

/// The memory of one run, apart from its inputs and the weights.
struct MemoryNeeded {
  std::int64_t arena_bytes = 0;
  std::int64_t output_bytes = 0;
  /// With the spare room of a growing axis, and the second buffer of a state that swaps.
  std::int64_t state_bytes = 0;
  /// What persistent collectives are bound to. It cannot move, so it is not in a caller's arena.
  std::int64_t pinned_bytes = 0;
  /// If so, the figures leave out each buffer whose size the shapes do not decide.
  bool depends_on_data = false;

  std::int64_t total_bytes() const {
    return arena_bytes + output_bytes + state_bytes + pinned_bytes;
  }
};

struct SessionOptions {
  /// A run whose `MemoryNeeded::total_bytes` would pass it is refused.
  std::optional<std::int64_t> memory_limit;
};

struct LoadedModel;
class VariantSupply;

/// Owns an arena and the model's state, which all its graphs share. It serves one thread at a time.
class Session {
 public:
  Session(Session&&) noexcept;
  Session& operator=(Session&&) noexcept;
  ~Session();

  /// As `Model::inputs`.
  const std::vector<TensorInfo>& inputs() const;
  /// As `Model::find_input`.
  std::optional<TensorInfo> find_input(std::string_view name) const;
  Outputs run(const Views& inputs, const Views& out = {});
  Outputs run(const Views& inputs, const Views& out, const RunOptions& options);
  /// The same, with every output in `out` or an alias. With an arena and one thread, it makes no
  /// allocation, lock or system call of its own: see docs/embedding.md.
  void run_into(const Views& inputs, const Views& out, const RunOptions& options = {});
  /// The `CUstream` or `cudaStream_t` on which a run with tensors in a GPU's memory is ordered.
  /// Such a run may return before its work is done. At first it is 0, the legacy default stream.
  void set_stream(std::uintptr_t stream);
  /// Runs once, and times each step. With `imagined_threads`, the times are a prediction for so
  /// many, for which one thread does the part of each in turn.
  std::vector<StepTime> profile(const Views& inputs, int imagined_threads = 0);
  /// As `Model::refuse_run`.
  [[noreturn]] void refuse_run(const std::string& reason) const;
  /// For a caller that has lost the outputs of the run it has just made. The state is then as if
  /// that run had failed: as it was before, or in need of `reset` if it was updated in place.
  void undo_run();

  /// State goes by the name of the input that it is fed to. Both of these copy.
  Tensor state(std::string_view name) const;
  void set_state(std::string_view name, const TensorView& value);
  /// Cuts every growing axis to `length`, without copying.
  void truncate(std::int64_t length);
  void reset();
  /// Writes all the state to a file. A failure leaves any file at `path` as it was.
  void save_state(const std::string& path) const;
  /// Reads such a file. A failure leaves the state as it was.
  void restore_state(const std::string& path);

 private:
  friend class Model;
  class Worker;
  Session(std::shared_ptr<const LoadedModel> model, std::size_t graph,
          std::shared_ptr<VariantSupply> supply, const SessionOptions& options);

  std::shared_ptr<const LoadedModel> model_;
  std::size_t graph_;
  std::unique_ptr<Worker> worker_;
};

/// Cheap to copy, and safe to run from many threads at once. One that `compile` gave adds a variant
/// when a run first needs ranks that it lacks.
class Model {
 public:
  explicit Model(std::shared_ptr<const LoadedModel> loaded) : loaded_(std::move(loaded)) {}

  /// The names of the file's graphs. A model that was compiled from one has the one name "".
  const std::vector<std::string>& graphs() const;
  /// The same model, which describes and runs that graph, and not its first.
  Model graph(std::string_view name) const;

  /// Only those without a default.
  const std::vector<TensorInfo>& inputs() const;
  const std::vector<TensorInfo>& outputs() const;
  /// Of all the graphs.
  const std::vector<TensorInfo>& states() const;
  /// Any input, with a default or without, or a state.
  std::optional<TensorInfo> find_input(std::string_view name) const;
  const std::map<std::string, std::string>& metadata() const;
  /// JSON: the steps, fusions, remaining copies and memory.
  const std::string& report() const;
  int threads() const;
  /// Where the chosen target runs. A model on a GPU takes tensors from there or from the host.
  Location location() const;

  /// An output named in `out` is written there. The others lie in the GPU's memory if any tensor
  /// given does, and else in the host's. A model with state runs only through a session.
  /// `stream` is as for `Session::set_stream`.
  Outputs run(const Views& inputs, const Views& out = {}, std::uintptr_t stream = 0) const;
  Outputs run(const Views& inputs, const Views& out, const RunOptions& options,
              std::uintptr_t stream = 0) const;
  /// For a run with inputs and state of these shapes. It runs nothing. An input of fixed shape may
  /// be left out, and state that is left out is at its initial value.
  MemoryNeeded memory_needed(const InputShapes& shapes = {}) const;
  /// Takes the place of a run for which the caller has no valid inputs, and fails with `reason`.
  /// Over MPI, the run that the other ranks are making fails too, so they stay in step.
  [[noreturn]] void refuse_run(const std::string& reason) const;
  /// Those that the option `replaceable` named.
  std::vector<TensorInfo> replaceable_weights() const;
  /// A model with copies of these in their place. It shares its code and its other weights with
  /// this one, which stays as it is.
  Model with_weights(const Views& weights) const;
  Session session(const SessionOptions& options = {}) const;
  /// The .tenon file, with the variants added so far. It lives as long as the model.
  std::span<const std::byte> bytes() const;
  /// A failure leaves any file at `path` as it was.
  void save(const std::string& path) const;

 private:
  friend class VariantSupply;
  std::shared_ptr<const LoadedModel> loaded_;
  std::size_t graph_ = 0;
  std::shared_ptr<VariantSupply> supply_;  // null if no variant can be added
};

/// A .tenon file is executable code: trust it as you would a shared library. With 0 `threads`, the
/// model uses the CPUs that affinity and the cgroup quota allow. `plugins` are the paths of those
/// whose host kernels the file needs.
Model load(const std::string& path, int threads = 0, const std::vector<std::string>& plugins = {});
Model load(std::span<const std::byte> bytes, int threads = 0,
           const std::vector<std::string>& plugins = {});

}  // namespace tenon
