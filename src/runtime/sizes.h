// The sizes of one run. Each is in a numbered slot, by which the plan refers to it.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "runtime/plan_walk.h"

namespace tenon {

class Sizes {
 public:
  explicit Sizes(const Extents& extents) {
    slots_.reserve(extents.slots);
    assigned_.reserve(extents.assignments);
  }

  /// Gives the slots the variant's constants. Inputs and steps bind its symbols later.
  void start(const plan::VariantT& variant) { slots_ = variant.slots; }
  /// Adds slots after the variant's.
  void append(std::span<const std::int64_t> values) {
    slots_.insert(slots_.end(), values.begin(), values.end());
  }
  void copy(const Sizes& other) { slots_ = other.slots_; }
  bool equals(const Sizes& other) const { return slots_ == other.slots_; }

  std::int64_t& operator[](int slot) { return slots_[slot]; }
  std::int64_t operator[](int slot) const { return slots_[slot]; }
  /// Replaces `values`, whose memory the caller keeps so that it is not allocated again.
  void read(const std::vector<int>& slots, std::vector<std::int64_t>& values) const {
    values.resize(slots.size());
    read(slots, values.data());
  }
  void read(const std::vector<int>& slots, std::int64_t* values) const {
    for (const int slot : slots) *values++ = slots_[slot];
  }

  void compute(std::span<const plan::Instruction> instructions);
  /// Gives the first slot of each pair the value of the second, all at once.
  void assign(const std::vector<plan::Pair>& assignments);
  /// Binds the step's symbols to the integers at `data`, which must be within their ranges.
  void bind(const plan::ReadSizesStepT& step, const std::byte* data);
  /// Raises the check's error if the sizes violate it.
  void require(const plan::CheckT& check) const {
    if (slots_[check.violation] != 0) refuse(check);
  }

 private:
  [[noreturn]] void refuse(const plan::CheckT& check) const;

  std::vector<std::int64_t> slots_;
  std::vector<std::int64_t> assigned_;  // working space
};

}  // namespace tenon
