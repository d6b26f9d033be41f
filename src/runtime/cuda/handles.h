// Owners of the driver's objects. Making one needs the GPU's context to be current, but it may be
// destroyed anywhere: on any thread, in a child of `fork`, or after the driver has shut down.
#pragma once

#include <memory>
#include <type_traits>

#include "runtime/cuda/driver.h"
#include "tenon/error.h"

namespace tenon::cuda {

/// Calls `work` in the GPU's context, for a destructor. Returns whether it went well. If it did
/// not, the driver is gone or the context is broken, and nothing is left to clean up.
template <class Work>
bool clean_up(const Gpu& gpu, const Work& work) noexcept try {
  if (Driver::is_inherited()) return false;
  const CurrentContext current(gpu);
  work();
  return true;
} catch (const std::exception&) {
  return false;
}

template <class Handle, Call<Handle> Driver::* Destroy>
struct Destroyer {
  const Gpu* gpu = nullptr;

  void operator()(Handle handle) const noexcept {
    clean_up(*gpu, [&] { (gpu->driver.*Destroy)(handle); });
  }
};

template <class Handle, Call<Handle> Driver::* Destroy>
using Owned = std::unique_ptr<std::remove_pointer_t<Handle>, Destroyer<Handle, Destroy>>;

using OwnedStream = Owned<StreamHandle, &Driver::destroy_stream>;
using OwnedEvent = Owned<EventHandle, &Driver::destroy_event>;
using OwnedModule = Owned<ModuleHandle, &Driver::unload_module>;
using OwnedGraph = Owned<GraphHandle, &Driver::destroy_graph>;
using OwnedExecutable = Owned<ExecutableHandle, &Driver::destroy_executable>;

/// Memory of the GPU, or pinned memory of the host, which both reach at the same address.
enum class MemoryKind : std::uint8_t { Device, Pinned };

struct Deallocator {
  const Gpu* gpu = nullptr;
  MemoryKind kind = MemoryKind::Device;

  void operator()(std::byte* address) const noexcept;
};
/// No work may be using it when it is destroyed.
using OwnedMemory = std::unique_ptr<std::byte, Deallocator>;

/// It does not wait for the legacy default stream.
OwnedStream new_stream(const Gpu& gpu);
OwnedEvent new_event(const Gpu& gpu, EventFlags flags);
/// Null if there is not enough.
OwnedMemory try_new_memory(const Gpu& gpu, MemoryKind kind, std::int64_t bytes);
OwnedMemory new_memory(const Gpu& gpu, MemoryKind kind, std::int64_t bytes);
/// Compiles PTX, which ends in a NUL, for the GPU.
OwnedModule new_module(const Gpu& gpu, const char* ptx);

}  // namespace tenon::cuda
