#include "runtime/host/kernels.h"
#include "runtime/mpi/world.h"

namespace tenon::host {

void rank_count(const HostCall& call) { elements<int64_t>(call.result)[0] = World::join().size(); }

}  // namespace tenon::host
