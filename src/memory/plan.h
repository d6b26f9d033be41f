// The memory plan: where each value lies, why each remaining copy is there, and how the arenas are
// packed. The stages below fill it in, in the order in which they are declared.
#pragma once

#include <unordered_map>

#include "tenon/ir/graph.h"

namespace tenon {

struct Buffer {
  enum class Kind : std::uint8_t {
    Arena,
    Heap,  // outside the arena, because its size is not known in time; it grows on demand
    Input,
    Constant,
    Output,
    State,
    NextState,  // changes places with its State after a run
    Host,       // for the steps that the host performs beside a device; it grows on demand
  };

  Kind kind = Kind::Arena;
  /// The value that the buffer was made for, which fills it.
  const Value* owner = nullptr;
  /// Which input or output of the graph, for those kinds and for state.
  int port = -1;
  bool writable = true;
};

struct Place {
  int buffer = -1;
  Layout layout;

  bool operator==(const Place&) const = default;
};

/// State, or a value that a Loop carries, that is appended to in place.
struct Growth {
  int64_t axis;
  /// The symbol for the room on that axis, which the runtime makes at least `needed`.
  Size capacity;
  Size needed;
};

struct Allocation {
  int buffer;
  Size bytes;
  /// Earlier allocations of the block, by position, whose end this one must not lie below.
  std::vector<int> above;
};

/// A run of a region's nodes during which no new symbol is bound. It is laid out as it starts.
struct Block {
  std::vector<Node*> nodes;
  /// The buffers of static regions, whose sizes are constants, and the others. Each list is an
  /// arena of its own.
  std::vector<Allocation> fixed;
  std::vector<Allocation> arena;
  /// Each is the largest of its sizes, which symbols may leave undecided.
  std::vector<Size> arena_bytes;
  std::vector<Size> lower_bound_bytes;
};

/// How a kernel is queued on a device. Any other step comes after all launches before it, and
/// before all later ones.
struct QueuedLaunch {
  int stream = 0;
  /// Earlier launches on other streams that it waits for.
  std::vector<const Node*> after;
  /// The last launch in the schedule that may run at the same time, or else this one.
  const Node* overlaps_until = nullptr;
};

/// Whether kernels work in the host's memory, or on a device with memory of its own.
enum class Memories : std::uint8_t { One, HostAndDevice };

struct MemoryPlan {
  Memories memories = Memories::One;
  std::vector<Buffer> buffers;
  std::unordered_map<const Value*, Place> places;
  /// The copies that stay, with the reason for each. Any other TensorMove does nothing.
  std::unordered_map<const Node*, std::string> copies;
  /// By parameter. A Loop's capacity starts as the first value's length, so that one is dense.
  std::unordered_map<const Value*, Growth> growth;
  std::unordered_map<const Region*, std::vector<Block>> blocks;
  /// For each collective, the later node of its block before which it is waited for.
  std::unordered_map<const Node*, const Node*> waits;
  /// Empty if the steps run one after another.
  std::unordered_map<const Node*, QueuedLaunch> launches;

  const Place& place(const Value* value) const { return places.at(value); }
  const Buffer& buffer(const Value* value) const { return buffers[place(value).buffer]; }
  /// Whether the node is a step that writes its result.
  bool is_kernel(const Node& node) const;
  /// Whether a value in a state's buffer lies past the old value's end on the growing axis.
  bool lies_in_spare_room(const Value* value) const;
};

/// Whether nodes after this one may use symbols that it binds.
bool ends_block(const Node& node);

/// Puts a TensorMove wherever one could be needed, which makes the graph safe to run with a buffer
/// for each result and overwriting operators working in place. With two memories, that includes
/// every value that passes between the host's steps and the device's.
void insert_copies(IrGraph& graph, Memories memories);

enum class Copies : std::uint8_t { Keep, Eliminate };
/// Gives each value its place, and adds the control edges that those places rely on.
MemoryPlan assign_buffers(IrGraph& graph, Copies copies, Memories memories);

enum class Ordering : std::uint8_t { LowestPeak, Random };
/// Reorders each region, within what its data and control edges allow.
void schedule(IrGraph& graph, const MemoryPlan& plan, Ordering ordering, std::uint64_t seed = 0);

/// Lets independent launches run side by side, on up to `streams` streams.
void assign_streams(const IrGraph& graph, MemoryPlan& plan, int streams);

enum class Reuse : std::uint8_t { Never, WhenDead };
/// Divides the regions into blocks and packs their arenas.
void pack_arenas(IrGraph& graph, MemoryPlan& plan, Reuse reuse);

/// Replays the plan and proves that each read sees the value that the graph gives it. It shares no
/// analysis with the stages above, and raises an InternalError if the proof fails.
void check_plan(const IrGraph& graph, const MemoryPlan& plan);

}  // namespace tenon
