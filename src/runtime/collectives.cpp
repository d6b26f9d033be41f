#include "runtime/collectives.h"

#include <algorithm>
#include <cstring>

#include "runtime/mpi_library.h"
#include "support/error.h"
#include "tenon/tensor.h"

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

MPI_Op operation_of(plan::Reduction reduction) {
  switch (reduction) {
    case plan::Reduction::Max: return MPI_MAX;
    case plan::Reduction::Min: return MPI_MIN;
    case plan::Reduction::Prod: return MPI_PROD;
    default: return MPI_SUM;
  }
}

/// Starts a plain request, or sets up one that MPI_Start will start.
MPI_Request make_request(const World& world, const plan::CollectiveCallT& call, const void* operand,
                         void* result, MPI_Count count) {
  MPI_Request request = MPI_REQUEST_NULL;
  const auto either = [&](auto plain, auto set_up, auto... arguments) {
    if (call.binding == plan::AddressBinding::Plain) {
      plain(arguments..., world.communicator(), &request);
    } else {
      set_up(arguments..., world.communicator(), MPI_INFO_NULL, &request);
    }
  };
  const Mpi& mpi = world.mpi();
  const void* source = operand == result ? MPI_IN_PLACE : operand;
  const MPI_Datatype type = datatype_of(static_cast<DType>(call.dtype));
  const MPI_Op operation = operation_of(call.reduction);
  switch (call.kind) {
    case plan::CollectiveKind::AllReduce:
      either(mpi.Iallreduce_c, mpi.Allreduce_init_c, source, result, count, type, operation);
      break;
    case plan::CollectiveKind::AllGather:
      either(mpi.Iallgather_c, mpi.Allgather_init_c, source, count, type, result, count, type);
      break;
    case plan::CollectiveKind::ReduceScatter:
      either(mpi.Ireduce_scatter_block_c, mpi.Reduce_scatter_block_init_c, source, result, count,
             type, operation);
      break;
    case plan::CollectiveKind::Broadcast:
      either(mpi.Ibcast_c, mpi.Bcast_init_c, result, count, type, call.root);
      break;
  }
  return request;
}

}  // namespace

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
  if (!request.exists)
    request = {make_request(world_, call, operand, result, count), true, call.binding};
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
  auto& [handle, exists, binding] = requests_[request];
  world_.mpi().wait(handle);
  if (binding == plan::AddressBinding::Refreshed) world_.mpi().Request_free(&handle);
  exists = binding == plan::AddressBinding::Persistent;
}

void Collectives::wait_for_all() {
  while (!under_way_.empty()) wait(under_way_.front());
}

}  // namespace tenon
