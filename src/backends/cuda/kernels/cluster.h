// What the blocks of a cluster do together. A cluster of one block needs no such hardware.
#pragma once

#include "backends/cuda/kernels/gpu_builder.h"

namespace tenon {

/// The most that every GPU with clusters allows.
inline constexpr int most_blocks_in_a_cluster = 8;

/// Waits for all threads of the cluster, and orders their accesses to memory.
void cluster_barrier(GpuBuilder& b);
/// The same, if the threads have only read since the last one. It need not wait for their stores.
void cluster_barrier_after_reads(GpuBuilder& b);
/// What block `rank` of the cluster has at this place in its shared memory. The elements are of 32
/// bits, and the address is aligned to all the lanes.
Val load_from_block(GpuBuilder& b, const Ptr& place, int rank, int lanes);

}  // namespace tenon
