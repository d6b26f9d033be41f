#include "runtime/cuda/handles.h"

#include "support/error.h"

namespace tenon::cuda {

void Deallocator::operator()(std::byte* address) const noexcept {
  const Driver& driver = gpu->driver;
  clean_up(*gpu, [&] { (kind == MemoryKind::Device ? driver.free : driver.free_pinned)(address); });
}

OwnedStream new_stream(const Gpu& gpu) {
  StreamHandle stream = nullptr;
  gpu.driver.create_stream(&stream, StreamFlags::NonBlocking);
  return {stream, {&gpu}};
}

OwnedEvent new_event(const Gpu& gpu, EventFlags flags) {
  EventHandle event = nullptr;
  gpu.driver.create_event(&event, flags);
  return {event, {&gpu}};
}

OwnedMemory try_new_memory(const Gpu& gpu, MemoryKind kind, std::int64_t bytes) {
  std::byte* address = nullptr;
  const auto allocate = [&](const auto& call, auto... flags) -> OwnedMemory {
    const Result result = call.attempt(&address, std::max<std::int64_t>(bytes, 1), flags...);
    if (result == Result::OutOfMemory) return nullptr;
    call.check(result);
    return {address, {&gpu, kind}};
  };
  if (kind == MemoryKind::Device) return allocate(gpu.driver.allocate);
  return allocate(gpu.driver.allocate_pinned, HostMemoryFlags::Mapped);
}

OwnedMemory new_memory(const Gpu& gpu, MemoryKind kind, std::int64_t bytes) {
  OwnedMemory memory = try_new_memory(gpu, kind, bytes);
  if (memory) return memory;
  if (kind == MemoryKind::Pinned) fail("out of memory: the host cannot pin {} more bytes", bytes);
  fail("out of GPU memory: GPU {} ({}) has no room for {} more bytes", gpu.ordinal, gpu.name,
       bytes);
}

OwnedModule new_module(const Gpu& gpu, const char* ptx) {
  std::array<char, 2048> log{};
  std::array options{JitOption::ErrorLog, JitOption::ErrorLogBytes};
  std::array<void*, 2> values{log.data(), reinterpret_cast<void*>(log.size() - 1)};
  ModuleHandle module = nullptr;
  const Result result =
      gpu.driver.load_module.attempt(&module, ptx, options.size(), options.data(), values.data());
  if (result == Result::UnsupportedPtxVersion)
    fail("NVIDIA's driver is too old for the model's kernels; update the driver");
  in_context(log.data(), [&] { gpu.driver.load_module.check(result); });
  return {module, {&gpu}};
}

}  // namespace tenon::cuda
