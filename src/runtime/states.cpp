#include "runtime/states.h"

#include <algorithm>

#include "runtime/device.h"
#include "runtime/ports.h"
#include "support/error.h"
#include "support/tensor_data.h"
#include "support/text.h"

namespace tenon {
namespace {

DType dtype_of(const plan::InputT& input) { return static_cast<DType>(input.dtype); }

/// The shape of a state before its first run. A size that the inputs do not give is 0.
void set_first_shape(std::vector<int64_t>& shape, const plan::InputT& state,
                     std::span<const TensorView* const> inputs) {
  shape.clear();
  for (std::size_t axis = 0; axis < state.shape.size(); ++axis) {
    const plan::Pair& source = state.first_sizes[axis];
    const TensorView* input =
        source.first() < 0 || inputs.empty() ? nullptr : inputs[source.first()];
    shape.push_back(input != nullptr ? input->shape[source.second()]
                                     : std::max<int64_t>(state.shape[axis]->size, 0));
  }
}

bool has_initial_value(const plan::InputT& input) {
  return input.is_state && input.default_offset >= 0;
}

int64_t bytes_in_room(DType dtype, std::span<const int64_t> shape, int axis, int64_t capacity) {
  int64_t bytes = bytes_of(dtype);
  for (int i = 0; i < std::ssize(shape); ++i)
    bytes = checked_mul(bytes, i == axis ? capacity : shape[i]);
  return bytes;
}

}  // namespace

TensorView State::view(DType dtype, Location location) const {
  TensorView view{dtype, shape, current.data(), std::vector<int64_t>(shape.size()), true, location};
  int64_t stride = bytes_of(dtype);
  for (int i = static_cast<int>(shape.size()) - 1; i >= 0; --i) {
    view.strides[i] = stride;
    stride *= i == axis ? capacity : shape[i];
  }
  return view;
}

States::States(const ModelImage& image, const Shard& shard, Device& device, Variables& variables)
    : image_(image),
      program_(*shard.program),
      weights_(shard.weights),
      device_(device),
      variables_(variables),
      nothing_(device) {
  for (const auto& input : program_.inputs) {
    states_.push_back(input->is_state
                          ? &variables.by_name.try_emplace(input->name, device).first->second
                          : &nothing_);
    if (input->is_state) variables.dtypes[input->name] = dtype_of(*input);
  }
  sorted_states_.assign(states_.begin(), states_.end());
  std::ranges::sort(sorted_states_);
}

State States::state_holding(const TensorView& value) const {
  State state(device_);
  state.shape = value.shape;
  state.has_value = true;
  state.current.reserve(byte_count(value.dtype, value.shape));
  device_.copy(value, state.view(value.dtype, device_.location));
  device_.wait();  // the value may be gone after this
  return state;
}

void Variables::require_whole() const {
  if (is_damaged) fail("a failed run has left the session's state half changed; call reset()");
}

void States::start(std::span<const TensorView* const> inputs) {
  variables_.require_whole();
  for (std::size_t i = 0; i < states_.size(); ++i) {
    State& state = *states_[i];
    const plan::InputT& input = *program_.inputs[i];
    if (!input.is_state || state.has_value) continue;
    set_first_shape(state.shape, input, inputs);
    state.axis = -1;
  }
}

int64_t States::capacity_for(std::size_t input, int axis, int64_t needed) const {
  constexpr int64_t least_capacity = 16;
  const State& state = *states_[input];
  if (axis == state.axis && needed <= state.capacity) return state.capacity;
  return std::max(checked_mul(needed, 2), least_capacity);
}

int64_t States::bytes_with(std::size_t input, int axis, int64_t capacity) const {
  return bytes_in_room(dtype_of(*program_.inputs[input]), states_[input]->shape, axis, capacity);
}

int64_t States::bytes_of_other_graphs() const {
  int64_t bytes = 0;
  for (const auto& [name, state] : variables_.by_name) {
    if (!state.has_value || std::ranges::binary_search(sorted_states_, &state)) continue;
    bytes = checked_add(
        bytes, bytes_in_room(variables_.dtypes.at(name), state.shape, state.axis, state.capacity));
  }
  return bytes;
}

void States::make_room(std::size_t input, int axis, int64_t needed) {
  State& state = *states_[input];
  if (!state.has_value) {
    if (!std::exchange(state.is_blank, false)) state.current.release();  // new memory holds zeros
    if (axis >= 0) state.capacity = capacity_for(input, axis, needed);
    state.axis = axis;
    state.current.reserve(bytes_with(input, axis, state.capacity));
    return;
  }
  const bool is_dense = state.axis < 0 || state.capacity == state.shape[state.axis];
  if (axis == state.axis ? axis < 0 || needed <= state.capacity : is_dense && axis < 0) {
    state.axis = axis;
    return;
  }
  const DType dtype = dtype_of(*program_.inputs[input]);
  State roomy(device_);
  roomy.shape = state.shape;
  roomy.axis = axis;
  roomy.capacity = capacity_for(input, axis, needed);
  roomy.current.reserve(bytes_with(input, axis, roomy.capacity));
  device_.copy(state.view(dtype, device_.location), roomy.view(dtype, device_.location));
  state.current = std::move(roomy.current);
  state.axis = roomy.axis;
  state.capacity = roomy.capacity;
}

std::size_t States::find(std::string_view name) const {
  const auto is_named = [&](const auto& input) { return input->name == name; };
  return std::ranges::find_if(program_.inputs, is_named) - program_.inputs.begin();
}

Tensor States::read(std::string_view name) const {
  variables_.require_whole();
  const std::size_t i = find(name);
  const plan::InputT& input = *program_.inputs[i];
  if (states_[i]->has_value) {
    Tensor value(dtype_of(input), states_[i]->shape);
    device_.copy(states_[i]->view(dtype_of(input), device_.location), value.view());
    device_.wait();
    return value;
  }
  std::vector<int64_t> shape;
  set_first_shape(shape, input, {});
  Tensor zeros(dtype_of(input), shape);
  std::fill_n(zeros.data(), zeros.bytes(), std::byte{});
  return zeros;
}

void States::assign(std::string_view name, const TensorView& value) {
  variables_.require_whole();
  const std::size_t i = find(name);
  check_declared(*program_.inputs[i], value);
  *states_[i] = state_holding(value);
}

void States::check_length(int64_t length) const {
  variables_.require_whole();
  for (std::size_t i = 0; i < states_.size(); ++i) {
    const int axis = program_.inputs[i]->growing_axis;
    if (axis < 0) continue;
    const int64_t held = states_[i]->has_value ? states_[i]->shape[axis] : 0;
    if (length < 0 || length > held) {
      fail("cannot truncate state {} to {}: it holds {}", quote(program_.inputs[i]->name), length,
           held);
    }
  }
}

void States::truncate(int64_t length) {
  for (std::size_t i = 0; i < states_.size(); ++i) {
    State& state = *states_[i];
    const int axis = program_.inputs[i]->growing_axis;
    if (axis < 0 || !state.has_value) continue;
    if (state.axis != axis) state.capacity = state.shape[axis];
    state.axis = axis;
    state.shape[axis] = length;
  }
}

void States::clear() {
  for (State* state : states_) *state = State(device_);
}

void States::initialise() {
  const bool reads_weights = std::ranges::any_of(
      program_.inputs, [](const auto& input) { return has_initial_value(*input); });
  const FileVersion version = reads_weights ? image_.begin_reading() : FileVersion();
  variables_.is_damaged = true;  // until every copy is made, and known to be of the right bytes
  for (std::size_t i = 0; i < states_.size(); ++i) {
    const plan::InputT& input = *program_.inputs[i];
    if (!has_initial_value(input)) continue;
    auto* initial = const_cast<std::byte*>(weights_.data()) + input.default_offset;
    *states_[i] = state_holding({dtype_of(input), input.default_shape, initial});
  }
  if (reads_weights) image_.end_reading(version);
  variables_.is_damaged = false;
}

void States::prepare() {
  for (std::size_t output = 0; output < program_.outputs.size(); ++output) {
    if (program_.outputs[output]->kind != plan::OutputKind::State) continue;
    const std::size_t i = program_.outputs[output]->input;
    const plan::InputT& input = *program_.inputs[i];
    State& state = *states_[i];
    if (!state.has_value) state.shape = sizes_of(info_of(input), 1);
    const int64_t bytes = bytes_with(i, input.growing_axis, capacity_for(i, 0, 1));
    if (!state.has_value) {
      state.current.reserve(bytes);
      state.is_blank = true;
    }
    const auto swaps = [&](const auto& variant) { return variant->results[output]->swaps; };
    if (std::ranges::any_of(program_.variants, swaps)) state.next.reserve(bytes);
  }
}

}  // namespace tenon
