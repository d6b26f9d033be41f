// The most bytes that one run needs of each block of memory, and their sums.
#pragma once

#include "runtime/device.h"
#include "runtime/plan_walk.h"
#include "tenon/runtime.h"

namespace tenon {

class Footprint {
 public:
  Footprint(const plan::ProgramT& program, const Extents& extents, const Device& device);

  /// Starts again from nothing.
  void start(std::size_t variant);
  /// `bytes` are those of its dynamic arena.
  void note_block(const plan::BlockT& block, std::int64_t bytes);
  /// For an output, a next state or a heap buffer.
  void note_buffer(int buffer, std::int64_t bytes);
  void note_output(std::size_t output, std::int64_t bytes);
  void note_scratch(std::int64_t bytes_for_a_thread);
  void note_unknown_size() { needed_.depends_on_data = true; }
  /// Those of the current values.
  void set_state_bytes(std::int64_t bytes) { state_bytes_ = bytes; }

  MemoryNeeded needed() const;
  void require_at_most(std::int64_t limit) const;

  /// Whether the variant's fixed arenas must stay where they are, for its persistent requests.
  bool is_pinned() const { return facts_[variant_].is_pinned; }
  std::int64_t fixed_bytes(std::size_t arena) const { return fixed_[arena]; }
  std::int64_t arena_bytes(std::size_t arena) const { return arenas_[arena]; }
  std::int64_t heap_bytes(std::size_t heap) const;
  std::int64_t scratch_bytes() const { return scratch_; }

 private:
  struct VariantFacts {
    explicit VariantFacts(const plan::VariantT& variant);

    bool is_pinned = false;
    /// By heap. Those that change places are one group, and each needs the room of the largest.
    std::vector<std::int64_t> group;
    std::vector<std::int64_t> group_size;
  };

  const plan::ProgramT& program_;
  const Device& device_;
  std::vector<VariantFacts> facts_;
  std::size_t variant_ = 0;
  std::vector<std::int64_t> fixed_;
  std::vector<std::int64_t> arenas_;
  std::vector<std::int64_t> heaps_;  // by group
  std::vector<std::int64_t> outputs_;
  std::vector<std::int64_t> next_states_;
  std::int64_t scratch_ = 0;
  std::int64_t state_bytes_ = 0;
  MemoryNeeded needed_;
};

}  // namespace tenon
