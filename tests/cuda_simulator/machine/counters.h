// What the simulator counts.
#pragma once

#include "fault.h"

namespace simulator {

/// For each kernel name. A request is one warp's access, and no cache is modelled between two.
struct Counters {
  u64 launches = 0;
  u64 cluster_launches = 0;  ///< Of those, the ones with several blocks in a cluster.
  u64 sectors_read = 0;      ///< Of 32 bytes, in global memory.
  u64 bytes_read = 0;        ///< Of those sectors, the bytes that some lane asked for.
  u64 sectors_written = 0;
  u64 bytes_written = 0;
  u64 shared_requests = 0;
  u64 bank_conflicts = 0;  ///< Passes through shared memory beyond the fewest that a request needs.
  u64 host_bytes_read = 0;  ///< In mapped host memory.
  u64 host_bytes_written = 0;
  u64 matrix_instructions = 0;
};

}  // namespace simulator
