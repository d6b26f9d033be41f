// Runs a launch. Lanes that diverge go separate ways, and the one that is furthest behind runs
// first.
#include <algorithm>
#include <cfenv>
#include <numeric>
#include <utility>

#include "machine/warp.h"

namespace simulator {
namespace {

using End = BasicBlock::End;

/// The caller may have set another rounding mode, or flushing to zero.
class DefaultArithmetic {
 public:
  DefaultArithmetic() {
    std::fegetenv(&callers_);
    std::fesetenv(FE_DFL_ENV);
  }
  ~DefaultArithmetic() { std::fesetenv(&callers_); }

 private:
  std::fenv_t callers_;
};

u32 coordinate(u64 index, const Extents& extents, u64 axis) {
  for (u64 inner = 0; inner < axis; ++inner) index /= extents[inner];
  return index % extents[axis];
}

class WarpRunner {
 public:
  WarpRunner(Grid& grid, std::span<SharedMemory> cluster, u32 rank, int first_thread)
      : kernel_(*grid.launch.kernel), warp_{grid, cluster, cluster[rank], first_thread} {
    warp_.registers.assign(kernel_.register_file_bytes / sizeof(u64), ~u64{0});
    for (const Preset& preset : kernel_.presets) set(preset, 0);
  }

  void start(u64 block) {
    const u64 threads = volume(warp_.grid.launch.block) - warp_.first_thread;
    warp_.alive = threads >= warp_size ? all_lanes : (1U << threads) - 1;
    warp_.waited = 0;
    warp_.copies.clear();
    warp_.committed_groups = {};
    warp_.local.assign(warp_size * kernel_.local_bytes, 0xff);
    for (const Preset& preset : kernel_.presets) {
      if (preset.kind == Preset::Block) set(preset, block);
    }
    send(0, warp_.alive);
  }

  /// Runs to the next barrier, or until all lanes have exited, and says which it was.
  End resume() {
    while (!paths_.empty()) {
      const auto [number, mask] = take_path();
      const BasicBlock& block = kernel_.blocks[number];
      run(block, mask);
      switch (block.end) {
        case End::Jump: send(block.next, mask); break;
        case End::Branch:
          send(block.taken, mask & warp_.taken);
          send(block.next, mask & ~warp_.taken);
          break;
        case End::Exit: warp_.alive &= ~mask; break;
        default: send(block.next, mask); return block.end;
      }
    }
    if (warp_.waited == 0) warp_.grid.passes_overlap_on = true;
    return End::Exit;
  }

 private:
  struct Path {
    int block;
    Mask mask;
  };

  u64 value_of(const Preset& preset, u64 block, int lane) const {
    const Launch& launch = warp_.grid.launch;
    switch (preset.kind) {
      case Preset::Constant: return preset.value;
      case Preset::Thread: return coordinate(warp_.first_thread + lane, launch.block, preset.value);
      case Preset::BlockSize: return launch.block[preset.value];
      case Preset::Block: return coordinate(block, launch.grid, preset.value);
      case Preset::GridSize: return launch.grid[preset.value];
      case Preset::Lane: return lane;
      default: return launch.dynamic_shared_bytes;
    }
  }

  void set(const Preset& preset, u64 block) {
    const Op op{.registers = {preset.place}};
    const bool varies = preset.kind == Preset::Thread || preset.kind == Preset::Lane;
    u64 value = 0;
    for (int lane = 0; lane < warp_size; ++lane) {
      if (varies || lane == 0) value = value_of(preset, block, lane);
      if (preset.is_wide) {
        warp_.lanes<u64>(op, 0)[lane] = value;
      } else {
        warp_.lanes<u32>(op, 0)[lane] = value;
      }
    }
  }

  void send(int block, Mask mask) {
    if (mask == 0) return;
    const auto place = std::ranges::find_if(paths_, [&](Path path) { return path.block <= block; });
    if (place != paths_.end() && place->block == block) {
      place->mask |= mask;
    } else {
      paths_.insert(place, {block, mask});
    }
  }

  bool may_enter(Path path) const {
    const BasicBlock::Gate gate = kernel_.blocks[path.block].gate;
    if (path.mask == warp_.alive || gate == BasicBlock::Gate::Nobody) return true;
    Mask awaited = gate == BasicBlock::Gate::Warp ? all_lanes : 0;
    for_lanes(path.mask, [&](int lane) { awaited |= warp_.members[lane]; });
    return (awaited & warp_.alive & ~path.mask) == 0;
  }

  Path take_path() {
    for (auto path = paths_.end(); path != paths_.begin();) {
      if (!may_enter(*--path)) continue;
      const Path taken = *path;
      paths_.erase(path);
      return taken;
    }
    fail(Status::LaunchFailed, "line ", kernel_.blocks[paths_.back().block].line,
         ": deadlock: lanes of one warp wait for each other at different instructions");
  }

  void run(const BasicBlock& block, Mask mask) {
    for (const Op& op : block.ops) {
      try {
        op.run(warp_, op, mask);
      } catch (const Fault& fault) {
        fail(fault.status, "line ", op.line, ": ", fault.message);
      }
    }
  }

  const Kernel& kernel_;
  Warp warp_;
  std::vector<Path> paths_;  ///< The earliest block last.
};

/// Its warps reach each barrier together, and so each half of the cluster's barrier too.
class BlockRunner {
 public:
  BlockRunner(Grid& grid, std::span<SharedMemory> cluster, u32 rank)
      : launch_(grid.launch), cluster_(cluster), shared_(cluster[rank]) {
    for (u64 thread = 0; thread < volume(launch_.block); thread += warp_size) {
      warps_.emplace_back(grid, cluster, rank, thread);
    }
  }

  void start(u64 number) {
    number_ = number;
    shared_.reset(launch_.kernel->shared_bytes + launch_.dynamic_shared_bytes);
    for (WarpRunner& warp : warps_) {
      warp.start(number);
      running_.push_back(&warp);
    }
  }

  /// Runs to the next barrier, unless it must wait for another block.
  void resume(std::mt19937_64& random) {
    if (is_waiting_ && !all_have_arrived()) return;
    try {
      if (std::exchange(is_waiting_, false)) shared_.pass_cluster_wait();
      switch (run_warps(random)) {
        case End::Barrier: shared_.pass_barrier(); break;
        case End::Arrive: shared_.arrive(true); break;
        case End::RelaxedArrive: shared_.arrive(false); break;
        case End::ClusterWait: is_waiting_ = true; break;
        default: shared_.exit();
      }
    } catch (const Fault& fault) {
      fail(fault.status, "kernel ", launch_.kernel->name, ", block ", number_, ", ", fault.message);
    }
  }

  bool has_exited() const { return shared_.has_exited(); }

 private:
  bool all_have_arrived() const {
    return std::ranges::all_of(cluster_, [&](const SharedMemory& block) {
      return block.has_exited() || block.arrivals() >= shared_.arrivals();
    });
  }

  End run_warps(std::mt19937_64& random) {
    End reached = End::Exit;
    std::ranges::shuffle(running_, random);
    std::erase_if(running_, [&](WarpRunner* warp) {
      const End end = warp->resume();
      if (end == End::Exit) return true;
      if (reached != End::Exit && reached != end) {
        fail(Status::LaunchFailed, "warps of one block are at different kinds of barrier");
      }
      reached = end;
      return false;
    });
    return reached;
  }

  const Launch& launch_;
  std::span<SharedMemory> cluster_;
  SharedMemory& shared_;
  std::vector<WarpRunner> warps_;
  std::vector<WarpRunner*> running_;
  u64 number_ = 0;
  bool is_waiting_ = false;
};

void run_cluster(std::vector<BlockRunner>& blocks, u64 first_block, std::mt19937_64& random) {
  std::vector<BlockRunner*> running;
  for (BlockRunner& block : blocks) {
    block.start(first_block++);
    running.push_back(&block);
  }
  while (!running.empty()) {
    running[random() % running.size()]->resume(random);
    std::erase_if(running, [](const BlockRunner* block) { return block->has_exited(); });
  }
}

}  // namespace

void run_grid(Grid& grid, std::mt19937_64& random) {
  const DefaultArithmetic arithmetic;
  const Launch& launch = grid.launch;
  ++grid.counters.launches;
  if (launch.cluster > 1) ++grid.counters.cluster_launches;
  std::vector<SharedMemory> shared(launch.cluster);
  std::vector<BlockRunner> blocks;
  blocks.reserve(launch.cluster);
  for (u32 rank = 0; rank < launch.cluster; ++rank) blocks.emplace_back(grid, shared, rank);
  std::vector<u64> clusters(volume(launch.grid) / launch.cluster);
  std::iota(clusters.begin(), clusters.end(), 0);
  std::ranges::shuffle(clusters, random);
  for (const u64 cluster : clusters) run_cluster(blocks, cluster * launch.cluster, random);
}

}  // namespace simulator
