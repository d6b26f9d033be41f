// MPICH, loaded when a model first needs it. Its handles and constants are plain integers, so the
// header alone leaves nothing to link.
#pragma once

#define MPICH_SKIP_MPICXX
#include <mpi.h>

namespace tenon {

/// Each member is the MPI function of that name. An error in one ends the job, as is MPI's default.
class Mpi {
  void* library_;
  void* find(const char* name) const;

 public:
  Mpi();

  /// Unlike MPI_Wait, it lets another process have the core meanwhile.
  void wait(MPI_Request& request) const;
  bool is_finalized() const;

#define TENON_MPI(name) \
  decltype(&MPI_##name) name = reinterpret_cast<decltype(&MPI_##name)>(find("MPI_" #name))
  TENON_MPI(Initialized);
  TENON_MPI(Init_thread);
  TENON_MPI(Finalized);
  TENON_MPI(Finalize);
  TENON_MPI(Abort);
  TENON_MPI(Comm_dup);
  TENON_MPI(Comm_rank);
  TENON_MPI(Comm_size);
  TENON_MPI(Comm_set_errhandler);
  TENON_MPI(Op_create_c);
  TENON_MPI(Start);
  TENON_MPI(Test);
  TENON_MPI(Request_free);
  TENON_MPI(Iallreduce_c);
  TENON_MPI(Iallgather_c);
  TENON_MPI(Iallgatherv_c);
  TENON_MPI(Ireduce_scatter_block_c);
  TENON_MPI(Ibcast_c);
  TENON_MPI(Allreduce_init_c);
  TENON_MPI(Allgatherv_init_c);
  TENON_MPI(Reduce_scatter_block_init_c);
  TENON_MPI(Bcast_init_c);
#undef TENON_MPI
};

}  // namespace tenon
