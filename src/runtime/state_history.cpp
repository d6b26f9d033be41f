#include "runtime/state_history.h"

#include <algorithm>
#include <utility>

#include "runtime/digest.h"

namespace tenon {

void StateHistory::advance(std::size_t input, std::span<const std::int64_t> shape, bool swaps) {
  State& state = states_[input];
  Earlier& earlier = earlier_[input];
  earlier.has_value = std::exchange(state.has_value, true);
  earlier.swaps = swaps;
  earlier.shape = state.shape;
  std::ranges::copy(shape, state.shape.begin());
  if (swaps) std::swap(state.current, state.next);
  can_undo_ = true;
}

void StateHistory::end_run(std::uint64_t inputs_digest) {
  was_overwritten_ = states_.end_changes();
  if (can_undo_) earlier_digest_ = std::exchange(digest_, combined(digest_, inputs_digest));
}

void StateHistory::undo() {
  if (!std::exchange(can_undo_, false)) return;
  digest_ = earlier_digest_;
  if (was_overwritten_) return states_.begin_changes();
  for (std::size_t input = 0; input < earlier_.size(); ++input) {
    if (!program_.inputs[input]->is_state) continue;
    const Earlier& earlier = earlier_[input];
    State& state = states_[input];
    state.has_value = earlier.has_value;
    state.shape = earlier.shape;
    if (earlier.swaps) std::swap(state.current, state.next);
  }
}

void StateHistory::note_assignment(std::string_view name, const TensorView& value) {
  note_edit();
  for (std::size_t input = 0; input < earlier_.size(); ++input) {
    // A sum, so that the ranks may assign their states in any order.
    if (program_.inputs[input]->name == name && program_.inputs[input]->is_replicated)
      digest_ += combined(input, digest_of(value));
  }
}

void StateHistory::note_reset() {
  note_edit();
  digest_ = 0;
}

}  // namespace tenon
