#include "backends/cuda/kernels/cluster.h"

#include "support/error.h"

namespace tenon {

void cluster_barrier(GpuBuilder& b) {
  if (b.cluster() == 1) return b.barrier();
  b.instruction("barrier.cluster.arrive;");
  b.instruction("barrier.cluster.wait;");
}

void cluster_barrier_after_reads(GpuBuilder& b) {
  if (b.cluster() == 1) return b.barrier();
  b.instruction("barrier.cluster.arrive.relaxed;");
  b.instruction("barrier.cluster.wait;");
}

Val load_from_block(GpuBuilder& b, const Ptr& place, int rank, int lanes) {
  const Val address = b.instruction(fmt::format("mapa.shared::cluster.u32 $0, $1, {};", rank),
                                    {DType::U32}, {place.ref})[0];
  const std::string vector = lanes == 1 ? "" : fmt::format(".v{}", lanes);
  const std::vector<Val> words =
      b.instruction(fmt::format("ld.shared::cluster{}.b32 {}, [${}];", vector,
                                lanes == 1 ? "$0" : register_list(0, lanes), lanes),
                    std::vector(lanes, DType::U32), {address.ref});
  Val all = splat(words[0], lanes);
  for (int i = 1; i < lanes; ++i) all = with_lane(all, b.integer(i), words[i]);
  return reinterpret(all, place.dtype);
}

}  // namespace tenon
