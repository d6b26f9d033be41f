// The caller's memory for one run. Arrays that the device's kernels can use are used where they
// lie; others are copied here, on the way in and on the way out.
#pragma once

#include "runtime/loaded_model.h"
#include "runtime/storage.h"

namespace tenon {

class Device;

class Door {
 public:
  Door(const LoadedModel& model, const Shard& shard, Device& device);

  /// Checks names, types, fixed sizes and overlaps. The views must last until `close`. New outputs
  /// will lie at `destination`.
  void open(const Views& inputs, const Views& out, Location destination);
  /// Refuses one that overlaps an input or an `out` buffer.
  void admit_arena(std::span<std::byte> arena) const;
  /// Refuses a run in which an output would need new memory.
  void require_homes() const;
  /// By number, and null where the caller gave none.
  std::span<const TensorView* const> inputs() const { return given_inputs_; }

  /// Dense memory that holds the input, or its default. It is the same throughout a run.
  std::byte* input_data(std::size_t input);
  /// Refuses an `out` buffer of another shape.
  void check_output(std::size_t output, std::span<const std::int64_t> shape) const;
  /// Memory for at least the first `bytes` of an output. What was written stays.
  std::byte* reserve_output(std::size_t output, std::int64_t bytes);
  /// Its elements are there once the device has finished.
  Tensor take_output(std::size_t output, std::span<const std::int64_t> shape);
  /// The same for one that has a home in the caller's memory, and that nobody takes.
  void leave_output(std::size_t output, std::span<const std::int64_t> shape);
  void close();

 private:
  void admit_input(const std::string& name, const ValueView& value);
  void admit_out(const std::string& name, const ValueView& value);
  /// Whether a buffer that the run writes meets any other. It sorts, where naming the pair
  /// compares each with each.
  bool may_overlap();
  void refuse_overlaps() const;
  /// Null if the caller has given it no memory.
  const TensorView* home_of(std::size_t output) const;
  bool suits_kernels(const TensorView& view) const;
  /// Whether the memory in which the kernels leave an output is to be the caller's to keep.
  bool hands_over(std::size_t output) const;
  Location destination_of(std::size_t output) const;
  Tensor copy_for_caller(const TensorView& view, std::size_t output);

  const LoadedModel& model_;
  const plan::ProgramT& program_;
  Device& device_;
  std::map<std::string_view, std::size_t> input_numbers_;
  std::map<std::string_view, std::size_t> output_numbers_;
  std::vector<const TensorView*> given_inputs_;
  std::vector<const TensorView*> given_outputs_;
  struct Extent {
    const std::byte* begin;
    const std::byte* end;
    bool is_written;
  };
  std::vector<Extent> extents_;  // with room for all of those, so that a run allocates nothing
  Location destination_;
  /// By output: whether the host is to make strings, a sequence or the like of it.
  std::vector<bool> is_read_by_host_;
  std::vector<Storage> input_copies_;
  std::vector<bool> is_copied_in_;  // in this run
  std::vector<Storage> output_copies_;
  struct Allocated {
    std::shared_ptr<std::byte> memory;
    std::int64_t bytes = 0;
  };
  std::vector<Allocated> results_;
};

}  // namespace tenon
