// Runs a launch. Lanes that diverge go separate ways, and the one that is furthest behind runs
// first.
#include <algorithm>
#include <cfenv>
#include <numeric>

#include "machine/warp.h"

namespace simulator {
namespace {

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
  WarpRunner(Grid& grid, SharedMemory& shared, int first_thread)
      : kernel_(*grid.launch.kernel), warp_{grid, shared, first_thread} {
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

  /// Runs to the next barrier, and says whether there was one.
  bool resume() {
    while (!paths_.empty()) {
      const auto [number, mask] = take_path();
      const BasicBlock& block = kernel_.blocks[number];
      run(block, mask);
      switch (block.end) {
        case BasicBlock::End::Jump: send(block.next, mask); break;
        case BasicBlock::End::Branch:
          send(block.taken, mask & warp_.taken);
          send(block.next, mask & ~warp_.taken);
          break;
        case BasicBlock::End::Barrier: send(block.next, mask); return true;
        case BasicBlock::End::Exit: warp_.alive &= ~mask; break;
      }
    }
    if (warp_.waited == 0) warp_.grid.passes_overlap_on = true;
    return false;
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

void run_block(std::vector<WarpRunner>& warps, SharedMemory& shared, u64 block,
               std::mt19937_64& random) {
  std::vector<WarpRunner*> running;
  for (WarpRunner& warp : warps) {
    warp.start(block);
    running.push_back(&warp);
  }
  while (!running.empty()) {
    std::ranges::shuffle(running, random);
    std::erase_if(running, [](WarpRunner* warp) { return !warp->resume(); });
    shared.pass_barrier();
  }
}

}  // namespace

void run_grid(Grid& grid, std::mt19937_64& random) {
  const DefaultArithmetic arithmetic;
  const Launch& launch = grid.launch;
  ++grid.counters.launches;
  SharedMemory shared;
  std::vector<WarpRunner> warps;
  for (u64 thread = 0; thread < volume(launch.block); thread += warp_size) {
    warps.emplace_back(grid, shared, thread);
  }
  std::vector<u64> blocks(volume(launch.grid));
  std::iota(blocks.begin(), blocks.end(), 0);
  std::ranges::shuffle(blocks, random);
  for (const u64 block : blocks) {
    shared.reset(launch.kernel->shared_bytes + launch.dynamic_shared_bytes);
    try {
      run_block(warps, shared, block, random);
    } catch (const Fault& fault) {
      fail(fault.status, "kernel ", launch.kernel->name, ", block ", block, ", ", fault.message);
    }
  }
}

}  // namespace simulator
