// What a back end hands to the plan: how to call each kernel, and the code of all.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "tenon/support/size.h"

namespace tenon {

/// How a GPU launches a kernel, as `plan::GridLaunch` describes it.
struct Grid {
  std::string symbol;
  int threads = 0;
  int shared_bytes = 0;
  int cluster = 1;
  bool starts_early = false;
};

/// What the runtime needs to call a kernel. Its operands are the node's inputs and then its
/// results.
struct KernelCall {
  std::size_t kernel = 0;  ///< its number in the code generator
  std::vector<Size> sizes;
  Size tiles;
  /// Roughly the scalar operations that it does, to decide whether threads are worth waking.
  Size work;
  Size scratch_bytes;
  std::vector<std::string> errors;
  /// For the report: "matmul", "elementwise" and so on.
  std::string kind;
  Size flops;
  std::optional<Grid> grid;
};

struct Code {
  std::vector<std::byte> bytes;
  std::vector<int64_t> entry_points;  ///< by kernel
};

}  // namespace tenon
