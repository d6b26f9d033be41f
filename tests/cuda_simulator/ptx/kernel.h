// A kernel as the machine runs it: basic blocks of operations, each on all the lanes of a warp. One
// PTX instruction becomes a few operations, and its guard becomes a branch around them.
#pragma once

#include <array>
#include <map>
#include <string>
#include <vector>

#include "ptx/syntax.h"

namespace simulator {

struct Warp;
struct Op;

inline constexpr int warp_size = 32;
/// A bit for each lane.
using Mask = u32;
inline constexpr Mask all_lanes = ~0U;

using Handler = void (*)(Warp&, const Op&, Mask);

/// What an operation needs to know besides its registers.
struct Detail {
  s64 number = 0;  ///< An address's offset, say.
  Space space = Space::Generic;
};

struct Op {
  Handler run;
  /// Results, then sources. They are register numbers until `lay_out` makes them byte offsets into
  /// a warp's register file.
  std::array<u32, 14> registers;
  u8 result_count, register_count;
  int line;
  Detail detail;
};

struct BasicBlock {
  /// Whom a lane waits for before it enters: `Members` are those in `Warp::members`.
  enum class Gate { Nobody, Members, Warp };
  enum class End { Jump, Branch, Barrier, Arrive, RelaxedArrive, ClusterWait, Exit };

  std::vector<Op> ops;
  Gate gate = Gate::Nobody;
  End end = End::Jump;
  int next = -1;
  int taken = -1;  ///< Where a branch sends the lanes in `Warp::taken`.
  int line = 0;
};

/// A register that is set before a thread starts.
struct Preset {
  enum Kind { Constant, Thread, BlockSize, Block, GridSize, Lane, DynamicSharedBytes };
  Kind kind;
  u64 value;  ///< The constant, or the axis.
  bool is_wide;
  u32 place;  ///< As in `Op::registers`.
};

struct Kernel {
  struct Parameter {
    u64 offset, bytes;
  };

  std::string name;
  /// The entry comes first, a block comes after all that lead to it but by a loop's back edge, and
  /// a loop's exits come after its body. Running the earliest block first thus reconverges a warp.
  std::vector<BasicBlock> blocks;
  std::vector<Preset> presets;
  std::vector<Parameter> parameters;
  u64 parameter_bytes = 0, shared_bytes = 0, local_bytes = 0, register_file_bytes = 0;
  u64 max_threads, required_threads;
  bool is_loaded = true;
};

/// `globals` has the addresses of the module's variables in global and constant memory.
Kernel decode(const ModuleSyntax& module, const Entry& entry,
              const std::map<std::string_view, u64>& globals);

/// Orders the blocks, and packs the registers so that a warp's file stays in the host's cache.
void lay_out(Kernel& kernel, const std::vector<int>& register_bits);

}  // namespace simulator
