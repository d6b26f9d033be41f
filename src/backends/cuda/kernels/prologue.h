// What a kernel does while the one before it still runs.
#pragma once

#include "backends/cuda/kernels/gpu_builder.h"
#include "tenon/ir/graph.h"

namespace tenon {

/// Fetches the node's weights into the L2 cache, and then waits until its other operands are
/// written. It emits nothing for a GPU whose kernels do not start early.
void emit_prologue(GpuBuilder& b, const Node& node, std::span<const Layout> layouts);

}  // namespace tenon
