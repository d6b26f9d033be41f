#include "runtime/door.h"

#include <algorithm>
#include <cstdlib>

#include "runtime/compounds.h"
#include "runtime/device.h"
#include "runtime/ports.h"
#include "support/error.h"
#include "support/tensor_data.h"
#include "support/text.h"

namespace tenon {
namespace {

std::string names_in(const std::vector<TensorInfo>& infos) {
  return infos.empty() ? "none"
                       : join(infos, ", ", [](const TensorInfo& info) { return quote(info.name); });
}

const TensorView& tensor_in(const ValueView& value, std::string_view role, std::string_view name) {
  const auto* tensor = std::get_if<TensorView>(&value);
  if (tensor == nullptr) fail("{} {}: expected a tensor, got a sequence", role, quote(name));
  return *tensor;
}

/// The addresses from the first byte of a view to just past its last.
std::pair<const std::byte*, const std::byte*> extent_of(const TensorView& view) {
  const auto* begin = static_cast<const std::byte*>(view.data);
  const int64_t bytes = byte_count(view.dtype, view.shape);
  if (view.strides.empty() || bytes == 0) return {begin, begin + bytes};
  const std::byte* end = begin + bytes_of(view.dtype);
  for (std::size_t axis = 0; axis < view.shape.size(); ++axis) {
    (view.strides[axis] < 0 ? begin : end) += (view.shape[axis] - 1) * view.strides[axis];
  }
  return {begin, end};
}

bool overlap(const TensorView* a, const TensorView* b) {
  if (a == nullptr || b == nullptr || a->location != b->location) return false;
  const auto [a_begin, a_end] = extent_of(*a);
  const auto [b_begin, b_end] = extent_of(*b);
  return std::max(a_begin, b_begin) < std::min(a_end, b_end);
}

/// Whether two elements of a view have a byte in common, as in a broadcast or a sliding window.
bool overlaps_itself(const TensorView& view) {
  if (view.is_dense() || byte_count(view.dtype, view.shape) == 0) return false;
  struct Axis {
    int64_t stride;
    int64_t size;
  };
  std::vector<Axis> axes;
  for (std::size_t i = 0; i < view.shape.size(); ++i) {
    if (view.shape[i] > 1) axes.push_back({std::abs(view.strides[i]), view.shape[i]});
  }
  std::ranges::sort(axes, {}, &Axis::stride);

  // In any slice or transpose of a dense array, each axis steps over all of the finer ones.
  const int64_t width = bytes_of(view.dtype);
  int64_t extent = width;
  bool is_nested = true;
  for (const auto& [stride, size] : axes) {
    is_nested = is_nested && stride >= extent;
    extent = checked_add(extent, checked_mul(stride, size - 1));
  }
  if (is_nested) return false;
  if (byte_count(view.dtype, view.shape) > extent) return true;

  // Axes that interleave may or may not meet.
  std::vector<int64_t> offsets{0};
  for (const auto& [stride, size] : axes) {
    const int64_t finer = std::ssize(offsets);
    for (int64_t i = 0; i < finer * (size - 1); ++i) offsets.push_back(offsets[i] + stride);
  }
  std::ranges::sort(offsets);
  const auto are_close = [&](int64_t a, int64_t b) { return b - a < width; };
  return std::ranges::adjacent_find(offsets, are_close) != offsets.end();
}

std::span<const int64_t> without_leading_ones(std::span<const int64_t> shape) {
  return {std::ranges::find_if(shape, [](int64_t size) { return size != 1; }), shape.end()};
}

void require_distinct(const TensorView& view, std::string_view role, std::string_view name) {
  if (overlaps_itself(view))
    fail("{} {} is to be written, but its elements share an address", role, quote(name));
}

}  // namespace

Door::Door(const LoadedModel& model, const Shard& shard, Device& device)
    : model_(model),
      program_(*shard.program),
      device_(device),
      given_inputs_(program_.inputs.size()),
      given_outputs_(program_.outputs.size()),
      input_copies_(storages_in(device, program_.inputs.size())),
      is_copied_in_(program_.inputs.size()),
      output_copies_(storages_in(device, program_.outputs.size())),
      results_(program_.outputs.size()) {
  for (std::size_t i = 0; i < program_.inputs.size(); ++i) {
    if (!program_.inputs[i]->is_state) input_numbers_[program_.inputs[i]->name] = i;
  }
  for (std::size_t i = 0; i < program_.outputs.size(); ++i) {
    const plan::OutputT& output = *program_.outputs[i];
    if (output.kind != plan::OutputKind::State) output_numbers_.emplace(output.name, i);
    is_read_by_host_.push_back(is_read_to_put_together(program_, output));
  }
  extents_.reserve(given_inputs_.size() + given_outputs_.size());
}

void Door::open(const Views& inputs, const Views& out, Location destination) {
  destination_ = destination;
  std::ranges::fill(given_inputs_, nullptr);
  std::ranges::fill(given_outputs_, nullptr);
  is_copied_in_.assign(given_inputs_.size(), false);
  for (const auto& [name, value] : inputs) admit_input(name, value);
  for (const TensorInfo& required : model_.inputs) {
    if (!inputs.contains(required.name)) fail("input {} is missing", quote(required.name));
  }
  for (const auto& [name, value] : out) admit_out(name, value);
  if (may_overlap()) refuse_overlaps();
}

void Door::admit_input(const std::string& name, const ValueView& value) {
  const auto number = input_numbers_.find(name);
  if (number == input_numbers_.end()) {
    fail("there is no input {}; the model takes {}{}", quote(name), names_in(model_.inputs),
         program_.limitation);
  }
  const plan::InputT& input = *program_.inputs[number->second];
  const TensorView& view = tensor_in(value, "input", name);
  check_declared(input, view);
  if (input.is_overwritten) {
    if (!view.writable) fail("input {} is donated or aliased, but read-only", quote(name));
    require_distinct(view, "input", name);
  }
  given_inputs_[number->second] = &view;
}

void Door::admit_out(const std::string& name, const ValueView& value) {
  const TensorView& view = tensor_in(value, "out", name);
  const auto number = output_numbers_.find(name);
  if (number == output_numbers_.end()) {
    fail("there is no output {}; the model gives {}", quote(name), names_in(model_.outputs));
  }
  const auto dtype = static_cast<DType>(program_.outputs[number->second]->dtype);
  if (view.dtype != dtype)
    fail("out {}: expected {}, got {}", quote(name), name_of(dtype), name_of(view.dtype));
  if (!view.writable) fail("out {} is read-only", quote(name));
  check_view(view, "out", name);
  require_distinct(view, "out", name);
  given_outputs_[number->second] = &view;
}

bool Door::may_overlap() {
  extents_.clear();
  const auto add = [&](const TensorView* view, bool is_written) {
    if (view == nullptr) return;
    const auto [begin, end] = extent_of(*view);
    extents_.push_back({begin, end, is_written});
  };
  for (std::size_t i = 0; i < given_outputs_.size(); ++i) {
    // An alias must overlap, and in one way only.
    if (given_outputs_[i] != nullptr && program_.outputs[i]->kind == plan::OutputKind::Alias)
      return true;
    add(given_outputs_[i], true);
  }
  const auto is_overwritten = [](const auto& input) { return input->is_overwritten; };
  if (extents_.empty() && std::ranges::none_of(program_.inputs, is_overwritten)) return false;
  for (std::size_t i = 0; i < given_inputs_.size(); ++i)
    add(given_inputs_[i], is_overwritten(program_.inputs[i]));

  std::ranges::sort(extents_, {}, &Extent::begin);
  const std::byte* end_of_any = nullptr;
  const std::byte* end_of_written = nullptr;
  for (const auto& [begin, end, is_written] : extents_) {
    if (begin < (is_written ? end_of_any : end_of_written)) return true;
    end_of_any = std::max(end_of_any, end);
    if (is_written) end_of_written = std::max(end_of_written, end);
  }
  return false;
}

void Door::refuse_overlaps() const {
  for (std::size_t i = 0; i < given_inputs_.size(); ++i) {
    for (std::size_t other = 0; program_.inputs[i]->is_overwritten && other < given_inputs_.size();
         ++other) {
      if (other == i || !overlap(given_inputs_[i], given_inputs_[other])) continue;
      fail("input {} may be overwritten, and overlaps input {}", quote(program_.inputs[i]->name),
           quote(program_.inputs[other]->name));
    }
  }
  for (std::size_t i = 0; i < given_outputs_.size(); ++i) {
    const TensorView* view = given_outputs_[i];
    if (view == nullptr) continue;
    const plan::OutputT& output = *program_.outputs[i];
    if (output.kind == plan::OutputKind::Alias) {
      const TensorView& home = *given_inputs_[output.input];
      if (view->data == home.data &&
          (view->is_dense() ? home.is_dense() : view->strides == home.strides))
        continue;
      fail("out {}: an alias can only be left in its input {}", quote(output.name),
           quote(program_.inputs[output.input]->name));
    }
    for (std::size_t other = 0; other < given_inputs_.size(); ++other) {
      if (!overlap(view, given_inputs_[other])) continue;
      fail("out {} overlaps input {}; compile with `alias` to allow that", quote(output.name),
           quote(program_.inputs[other]->name));
    }
    for (std::size_t other = 0; other < i; ++other) {
      if (!overlap(view, given_outputs_[other])) continue;
      fail("out {} overlaps out {}", quote(output.name), quote(program_.outputs[other]->name));
    }
  }
}

void Door::admit_arena(std::span<std::byte> arena) const {
  const auto refuse_overlap = [&](const TensorView* view, std::string_view role,
                                  std::string_view name) {
    if (view == nullptr || !view->location.is_host()) return;
    const auto [begin, end] = extent_of(*view);
    const std::byte* start = arena.data();
    if (std::max(begin, start) < std::min(end, start + arena.size()))
      fail("the arena overlaps {} {}", role, quote(name));
  };
  for (std::size_t i = 0; i < given_inputs_.size(); ++i)
    refuse_overlap(given_inputs_[i], "input", program_.inputs[i]->name);
  for (std::size_t i = 0; i < given_outputs_.size(); ++i)
    refuse_overlap(given_outputs_[i], "out", program_.outputs[i]->name);
}

const TensorView* Door::home_of(std::size_t output) const {
  const plan::OutputT& port = *program_.outputs[output];
  return port.kind == plan::OutputKind::Alias ? given_inputs_[port.input] : given_outputs_[output];
}

void Door::require_homes() const {
  for (std::size_t i = 0; i < program_.outputs.size(); ++i) {
    if (program_.outputs[i]->kind == plan::OutputKind::State || home_of(i) != nullptr) continue;
    fail("this run returns nothing, so output {} needs a buffer in `out`",
         quote(program_.outputs[i]->name));
  }
}

bool Door::suits_kernels(const TensorView& view) const {
  return view.location == device_.location &&
         (reinterpret_cast<int64_t>(view.data) & (device_.alignment - 1)) == 0 && view.is_dense();
}

std::byte* Door::input_data(std::size_t input) {
  const TensorView* view = given_inputs_[input];
  if (view == nullptr) return device_.weight_at(program_.inputs[input]->default_offset);
  if (suits_kernels(*view)) return static_cast<std::byte*>(view->data);
  if (is_copied_in_[input]) return input_copies_[input].data();
  is_copied_in_[input] = true;
  std::byte* copy = input_copies_[input].reserve(byte_count(view->dtype, view->shape));
  device_.copy(*view, {view->dtype, view->shape, copy, {}, true, device_.location});
  return copy;
}

void Door::check_output(std::size_t output, std::span<const int64_t> shape) const {
  const TensorView* view = given_outputs_[output];
  if (view == nullptr || std::ranges::equal(view->shape, shape)) return;
  // Until the run is over, an output of several ranks has the highest.
  if (!program_.outputs[output]->has_rank &&
      std::ranges::equal(without_leading_ones(view->shape), without_leading_ones(shape))) {
    return;
  }
  fail("out {}: expected {}, got {}", quote(program_.outputs[output]->name),
       type_text(view->dtype, shape), type_text(view->dtype, view->shape));
}

Location Door::destination_of(std::size_t output) const {
  return is_read_by_host_[output] ? Location() : destination_;
}

bool Door::hands_over(std::size_t output) const {
  const TensorView* view = given_outputs_[output];
  return destination_of(output) == device_.location && (view == nullptr || !view->is_dense());
}

std::byte* Door::reserve_output(std::size_t output, int64_t bytes) {
  const std::string& name = program_.outputs[output]->name;
  const TensorView* view = given_outputs_[output];
  if (view != nullptr && suits_kernels(*view)) {
    if (bytes <= byte_count(view->dtype, view->shape)) return static_cast<std::byte*>(view->data);
    fail("out {}: {} is too small for the result", quote(name),
         type_text(view->dtype, view->shape));
  }
  if (!hands_over(output)) return output_copies_[output].extend(bytes);
  Allocated& result = results_[output];
  if (!result.memory || bytes > result.bytes) {
    std::shared_ptr<std::byte> memory = device_.allocate_result(bytes, name);
    if (result.bytes > 0) device_.copy(std::span(result.memory.get(), result.bytes), memory.get());
    result = {std::move(memory), bytes};
  }
  return result.memory.get();
}

Tensor Door::take_output(std::size_t number, std::span<const int64_t> shape) {
  const plan::OutputT& output = *program_.outputs[number];
  const auto dtype = static_cast<DType>(output.dtype);
  check_output(number, shape);
  const bool is_alias = output.kind == plan::OutputKind::Alias;
  const TensorView* home = home_of(number);
  if (home != nullptr) shape = home->shape;
  const auto tensor_at = [&](const void* data, std::shared_ptr<const void> owner, Location where) {
    return Tensor(dtype, {shape.begin(), shape.end()}, data, std::move(owner), where);
  };
  if (home != nullptr && suits_kernels(*home))
    return tensor_at(home->data, nullptr, home->location);

  std::byte* data =
      is_alias ? input_data(output.input) : reserve_output(number, byte_count(dtype, shape));
  Tensor result = tensor_at(data, std::move(results_[number].memory), device_.location);
  if (home != nullptr) {
    device_.copy(result.view(), *home);
    if (home->is_dense()) return tensor_at(home->data, nullptr, home->location);
  }
  if (is_alias || !hands_over(number)) return copy_for_caller(result.view(), number);
  return result;
}

void Door::leave_output(std::size_t output, std::span<const int64_t> shape) {
  check_output(output, shape);
  if (!suits_kernels(*home_of(output))) take_output(output, shape);
}

Tensor Door::copy_for_caller(const TensorView& view, std::size_t output) {
  Tensor copy;
  if (destination_of(output).is_host()) {
    copy = Tensor(view.dtype, view.shape);
  } else {
    const std::shared_ptr<std::byte> memory =
        device_.allocate_result(byte_count(view.dtype, view.shape), program_.outputs[output]->name);
    copy = Tensor(view.dtype, view.shape, memory.get(), memory, device_.location);
  }
  device_.copy(view, copy.view());
  return copy;
}

void Door::close() {
  for (Allocated& result : results_) result = {};
  for (Storage& copy : input_copies_) copy.end_run();
  for (Storage& copy : output_copies_) copy.end_run();
}

}  // namespace tenon
