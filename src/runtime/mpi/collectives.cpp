#include "runtime/mpi/collectives.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <numeric>

#include "runtime/mpi/mpi_library.h"
#include "support/error.h"
#include "tenon/support/dtype.h"

namespace tenon {
namespace {

MPI_Datatype datatype_of(DType dtype) {
  switch (dtype) {
    case DType::F32: return MPI_FLOAT;
    case DType::F64: return MPI_DOUBLE;
    case DType::I8: return MPI_INT8_T;
    case DType::I16: return MPI_INT16_T;
    case DType::I32: return MPI_INT32_T;
    case DType::I64: return MPI_INT64_T;
    case DType::U32: return MPI_UINT32_T;
    case DType::U64: return MPI_UINT64_T;
    // The other types are only moved, never reduced.
    default: return bytes_of(dtype) == 2 ? MPI_UINT16_T : MPI_UINT8_T;
  }
}

/// Max or min as IEEE 754 has them: a NaN wins, and -0 lies below +0. So the order in which MPI
/// combines the ranks cannot show. The caller's buffers may be unaligned.
template <class Float, bool is_max>
void keep_extremes(const std::byte* others, std::byte* kept, MPI_Count count) {
  for (MPI_Count i = 0; i < count; ++i, others += sizeof(Float), kept += sizeof(Float)) {
    Float a;
    Float b;
    std::memcpy(&a, others, sizeof a);
    std::memcpy(&b, kept, sizeof b);
    const bool wins = a == b ? std::signbit(a) != is_max : (is_max ? a > b : a < b);
    if (wins || std::isnan(a)) std::memcpy(kept, &a, sizeof a);
  }
}

/// MPI does not say what its own max and min make of a NaN, and MPICH's drop some.
template <bool is_max>
MPI_Op extreme_of_floats(const Mpi& mpi) {
  const auto combine = [](void* others, void* kept, MPI_Count* count, MPI_Datatype* type) {
    const auto keep =
        *type == MPI_FLOAT ? keep_extremes<float, is_max> : keep_extremes<double, is_max>;
    keep(static_cast<const std::byte*>(others), static_cast<std::byte*>(kept), *count);
  };
  static const MPI_Op operation = [&] {
    MPI_Op made = MPI_OP_NULL;
    mpi.Op_create_c(combine, /*commute=*/1, &made);
    return made;
  }();
  return operation;
}

MPI_Op operation_of(plan::Reduction reduction, DType dtype, const Mpi& mpi) {
  switch (reduction) {
    case plan::Reduction::Max: return is_float(dtype) ? extreme_of_floats<true>(mpi) : MPI_MAX;
    case plan::Reduction::Min: return is_float(dtype) ? extreme_of_floats<false>(mpi) : MPI_MIN;
    case plan::Reduction::Prod: return MPI_PROD;
    default: return MPI_SUM;
  }
}

}  // namespace

void Collectives::make(Request& request, const plan::CollectiveCallT& call, const void* operand,
                       void* result, std::int64_t count) const {
  request.exists = true;
  request.binding = call.binding;
  const auto either = [&](auto plain, auto set_up, auto... arguments) {
    if (call.binding == plan::AddressBinding::Plain) {
      plain(arguments..., world_.communicator(), &request.handle);
    } else {
      set_up(arguments..., world_.communicator(), MPI_INFO_NULL, &request.handle);
    }
  };
  const Mpi& mpi = world_.mpi();
  const void* source = operand == result ? MPI_IN_PLACE : operand;
  const auto dtype = static_cast<DType>(call.dtype);
  const MPI_Datatype type = datatype_of(dtype);
  const MPI_Op operation = operation_of(call.reduction, dtype, mpi);
  switch (call.kind) {
    case plan::CollectiveKind::AllReduce:
      either(mpi.Iallreduce_c, mpi.Allreduce_init_c, source, result, count, type, operation);
      break;
    case plan::CollectiveKind::AllGather:
      // In MPICH 4.0, a request from MPI_Allgather_init gathers only the first time that it starts.
      request.counts.assign(world_.size(), count);
      request.starts.resize(world_.size());
      std::exclusive_scan(request.counts.begin(), request.counts.end(), request.starts.begin(),
                          std::int64_t{0});
      either(mpi.Iallgatherv_c, mpi.Allgatherv_init_c, source, count, type, result,
             request.counts.data(), request.starts.data(), type);
      break;
    case plan::CollectiveKind::ReduceScatter:
      either(mpi.Ireduce_scatter_block_c, mpi.Reduce_scatter_block_init_c, source, result, count,
             type, operation);
      break;
    case plan::CollectiveKind::Broadcast:
      either(mpi.Ibcast_c, mpi.Bcast_init_c, result, count, type, call.root);
      break;
  }
}

Collectives::~Collectives() {
  if (!world_.is_usable()) return;
  for (Request& request : requests_) {
    if (request.exists) world_.mpi().Request_free(&request.handle);
  }
}

void Collectives::start(const plan::CollectiveCallT& call, const void* operand, void* result,
                        std::int64_t count) {
  if (call.root >= world_.size())
    fail("{}: the root {} is not one of the {} ranks", call.node, call.root, world_.size());
  if (count == 0) return;
  // MPI's broadcast has one buffer.
  if (call.kind == plan::CollectiveKind::Broadcast && call.root == world_.rank() &&
      operand != result) {
    std::memcpy(result, operand, count * bytes_of(static_cast<DType>(call.dtype)));
  }
  Request& request = requests_[call.request];
  if (!request.exists) make(request, call, operand, result, count);
  if (call.binding != plan::AddressBinding::Plain) world_.mpi().Start(&request.handle);
  under_way_.push_back(call.request);
}

void Collectives::make_progress() {
  for (const int number : under_way_) {
    int is_done = 0;
    world_.mpi().Test(&requests_[number].handle, &is_done, MPI_STATUS_IGNORE);
  }
}

void Collectives::wait(int request) {
  if (std::erase(under_way_, request) == 0) return;
  auto& [handle, exists, binding, counts, starts] = requests_[request];
  world_.mpi().wait(handle);
  if (binding == plan::AddressBinding::Refreshed) world_.mpi().Request_free(&handle);
  exists = binding == plan::AddressBinding::Persistent;
}

void Collectives::wait_for_all() {
  while (!under_way_.empty()) wait(under_way_.front());
}

}  // namespace tenon
