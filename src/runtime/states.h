// The values that a session keeps from one run to the next.
#pragma once

#include <utility>

#include "runtime/loaded_model.h"
#include "runtime/storage.h"

namespace tenon {

class Device;

/// Dense, except that `axis` has room for `capacity`.
struct State {
  explicit State(Memory& memory) : current(memory), next(memory) {}

  Storage current;
  Storage next;
  std::vector<std::int64_t> shape;
  int axis = -1;
  std::int64_t capacity = 0;
  bool has_value = false;
  /// Whether `current` has had nothing written to it, and so holds zeros.
  bool is_blank = false;

  TensorView view(DType dtype, Location location) const;
};

/// What the graphs of one session share.
struct Variables {
  std::map<std::string, State, std::less<>> by_name;
  std::map<std::string, DType, std::less<>> dtypes;
  /// Whether a failed run has left them half changed.
  bool is_damaged = false;

  void require_whole() const;
};

/// One graph's view of those.
class States {
 public:
  /// A variable that no other graph has added starts without a value.
  States(const ModelImage& image, const Shard& shard, Device& device, Variables& variables);

  /// By the number of the input that it is fed to.
  State& operator[](std::size_t input) { return *states_[input]; }
  const State& operator[](std::size_t input) const { return *states_[input]; }

  /// Gives each state that has no value yet its shape. `inputs` are by number, and null if absent.
  void start(std::span<const TensorView* const> inputs);
  /// The room that `make_room` would leave on a growing axis.
  std::int64_t capacity_for(std::size_t input, int axis, std::int64_t needed) const;
  /// Of a state with so much room on `axis`, which may be -1.
  std::int64_t bytes_with(std::size_t input, int axis, std::int64_t capacity) const;
  /// Of the variables that this graph does not use.
  std::int64_t bytes_of_other_graphs() const;
  /// Gives a state that has no value yet its zeros. Moves a value if it has too little room on
  /// `axis`, or any spare room where `axis` is -1.
  void make_room(std::size_t input, int axis, std::int64_t needed);
  /// The run may now leave the state half changed, until `end_changes`.
  void begin_changes() { variables_.is_damaged = true; }
  /// Returns whether there were any.
  bool end_changes() { return std::exchange(variables_.is_damaged, false); }

  /// These two take the name of one of the graph's states.
  Tensor read(std::string_view name) const;
  void assign(std::string_view name, const TensorView& value);
  /// Refuses a length to which `truncate` cannot cut.
  void check_length(std::int64_t length) const;
  void truncate(std::int64_t length);
  /// Leaves each state without a value.
  void clear();
  /// Gives each the initial value that the plan has for it, if any. Those lie among the weights, so
  /// this fails if the model's file has changed.
  void initialise();
  /// Takes the memory that a first run would, with 1 for each size that is still open.
  void prepare();

 private:
  std::size_t find(std::string_view name) const;
  State state_holding(const TensorView& value) const;

  const ModelImage& image_;
  const plan::ProgramT& program_;
  std::span<const std::byte> weights_;
  Device& device_;
  Variables& variables_;
  State nothing_;  // for the inputs that are not state
  std::vector<State*> states_;
  std::vector<const State*> sorted_states_;
};

}  // namespace tenon
