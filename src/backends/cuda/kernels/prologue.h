// What a kernel does while the one before it still runs.
#pragma once

#include "backends/cuda/kernels/gpu_builder.h"
#include "tenon/ir/graph.h"

namespace tenon {

/// Fetches the node's weights into the L2 cache, and then waits until its other operands are
/// written. It emits nothing for a GPU whose kernels do not start early.
void emit_prologue(GpuBuilder& b, const Node& node, std::span<const Layout> layouts);
/// Otherwise it starts only as this one ends. Its blocks go where there is room at the time, which
/// would crowd a few large ones together. So this is for kernels of few rows, whose successors'
/// blocks are many and light.
void let_next_kernel_start(GpuBuilder& b);

}  // namespace tenon
