// Where each buffer of a plan lies in one run.
//
// Inputs, weights and state have their addresses from the start. A buffer in an arena gets one as
// its block is entered, and any other when its first writer reserves it. The arenas and heaps are
// kept from run to run, unless they lie in the caller's arena.
#pragma once

#include "runtime/door.h"
#include "runtime/sizes.h"
#include "runtime/states.h"
#include "runtime/workspace.h"

namespace tenon {

/// Leaves in `ends` where each of the block's dynamic buffers ends, and returns the highest.
std::int64_t stack_allocations(const plan::BlockT& block, const Sizes& sizes,
                               std::vector<std::int64_t>& ends);
/// If a value that a loop appends to lacks room, this raises its capacity and returns its bytes.
std::optional<std::int64_t> grow_capacity(const plan::GrowingT& value, Sizes& sizes);

class Buffers {
 public:
  Buffers(const Shard& shard, const Extents& extents, Device& device, Sizes& sizes, Door& door,
          States& states);

  // These two come before `bind`, and last until `end_run`.
  void use_arena(std::span<std::byte> arena, const Footprint& footprint);
  /// Adds each size to `footprint` as the run learns it, and fails before that passes `limit`.
  void enforce(Footprint& footprint, std::int64_t limit);

  /// Starts a run of a variant, whose sizes are bound.
  void bind(std::size_t variant);
  /// Places the block's buffers in its arenas. Its sizes have been computed.
  void lay_out(const plan::BlockT& block);
  /// Gives an output, a next state or a heap buffer at least `bytes`. What it held stays.
  void reserve(int buffer, std::int64_t bytes);
  /// Gives a value that a loop appends to the room for the next iteration.
  void make_room(const plan::GrowingT& value);
  /// Two heap buffers change places.
  void swap(int first, int second);
  /// A kernel is about to use so much on each thread.
  void note_scratch(std::int64_t bytes) {
    if (limited_ == nullptr) return;
    limited_->note_scratch(bytes);
    limited_->require_at_most(limit_);
  }
  void end_run();

  std::byte* address(const plan::Operand& operand) const {
    return pointers_[operand.buffer()] + sizes_[operand.offset()];
  }
  /// For a step that the host performs, which reads a weight where it lies in the file.
  std::byte* host_address(const plan::Operand& operand) const;

 private:
  Storage& heap_of(int buffer);
  void make_room_in_state(const plan::BindingT& binding);

  const Shard& shard_;
  Device& device_;
  Sizes& sizes_;
  Door& door_;
  States& states_;

  const plan::VariantT* variant_ = nullptr;
  std::size_t variant_number_ = 0;
  std::vector<std::byte*> pointers_;  // by buffer
  /// By variant and buffer, and null for all but the weights.
  std::vector<std::vector<std::byte*>> weights_;
  Workspace own_;
  LentArena lent_;
  Workspace* workspace_ = &own_;
  bool lends_fixed_arenas_ = false;
  Footprint* limited_ = nullptr;
  std::int64_t limit_ = 0;
  /// By variant and block. These never move, so persistent requests can be bound to them.
  std::vector<std::vector<Storage>> fixed_arenas_;
  std::vector<Storage> host_heaps_;
  std::vector<std::int64_t> ends_;  // working space
};

}  // namespace tenon
