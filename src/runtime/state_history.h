// Moves a session's state on at the end of a run, and back again if the run's outputs are lost. It
// also keeps a digest of what has gone into the state, which the ranks of a split model compare.
#pragma once

#include "runtime/states.h"

namespace tenon {

class StateHistory {
 public:
  StateHistory(States& states, const plan::ProgramT& program)
      : states_(states), program_(program), earlier_(program.inputs.size()) {
    for (std::size_t i = 0; i < earlier_.size(); ++i) {
      if (program.inputs[i]->is_state) earlier_[i].shape.reserve(program.inputs[i]->shape.size());
    }
  }

  /// The run has left the next value of this input in its buffer, or with `swaps` in the second.
  void advance(std::size_t input, std::span<const std::int64_t> shape, bool swaps);
  /// It has advanced every state.
  void end_run(std::uint64_t inputs_digest);
  /// A swap or an append leaves the old value where it was. If the run has overwritten one instead,
  /// the state is damaged.
  void undo();

  /// Any other change, a new run included, ends the chance to undo.
  void note_edit() { can_undo_ = false; }
  void note_assignment(std::string_view name, const TensorView& value);
  void note_reset();

  /// Of the runs and assignments since the state was reset.
  std::uint64_t digest() const { return digest_; }

 private:
  struct Earlier {
    bool has_value = false;
    bool swaps = false;
    std::vector<std::int64_t> shape;
  };

  States& states_;
  const plan::ProgramT& program_;
  std::vector<Earlier> earlier_;  // by input
  bool can_undo_ = false;
  bool was_overwritten_ = false;
  std::uint64_t digest_ = 0;
  std::uint64_t earlier_digest_ = 0;
};

}  // namespace tenon
