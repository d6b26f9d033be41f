#include "runtime/cuda/transfers.h"

#include <algorithm>

namespace tenon::cuda {
namespace {

/// Up to this size, the driver sends the bytes along with its commands and does not wait, which is
/// quicker than to start a copy engine.
constexpr std::size_t most_bytes_inline = 64 << 10;
/// Large enough for the bus to reach its full speed.
constexpr std::size_t buffer_bytes = 1 << 20;
constexpr std::size_t cache_line_bytes = 64;

}  // namespace

void Transfers::upload(std::span<const std::byte> from, Address to, StreamHandle stream) {
  if (from.empty()) return;
  if (from.size() <= most_bytes_inline)
    return gpu_.driver.upload(to, from.data(), from.size(), stream);
  for (std::size_t done = 0; done < from.size();) {
    const std::span<std::byte> room = take_room(from.size() - done, stream);
    std::ranges::copy(from.subspan(done, room.size()), room.data());
    gpu_.driver.upload(to + done, room.data(), room.size(), stream);
    done += room.size();
  }
}

void Transfers::download(const std::byte* from, std::span<std::byte> to, StreamHandle stream) {
  for (std::size_t done = 0; done < to.size();) {
    const std::span<std::byte> room = take_room(to.size() - done, stream);
    gpu_.driver.download(room.data(), from + done, room.size(), stream);
    current_.deliveries.push_back({room.data(), to.subspan(done, room.size())});
    done += room.size();
  }
}

std::span<std::byte> Transfers::take_room(std::size_t bytes, StreamHandle stream) {
  if (current_.used == buffer_bytes) change_buffers(stream);
  if (!current_.memory) current_.memory = new_memory(gpu_, MemoryKind::Pinned, buffer_bytes);
  const std::span room(current_.memory.get() + current_.used,
                       std::min(bytes, buffer_bytes - current_.used));
  current_.used += (room.size() + cache_line_bytes - 1) / cache_line_bytes * cache_line_bytes;
  return room;
}

void Transfers::change_buffers(StreamHandle stream) {
  if (!current_.done) current_.done = new_event(gpu_, EventFlags::Untimed);
  gpu_.driver.record_event(current_.done.get(), stream);
  if (other_.used > 0) gpu_.driver.synchronize_event(other_.done.get());
  other_.deliver();
  std::swap(current_, other_);
}

void Transfers::Buffer::deliver() {
  for (const auto& [from, to] : deliveries) std::copy_n(from, to.size(), to.data());
  deliveries.clear();
  used = 0;
}

void Transfers::deliver() {
  other_.deliver();
  current_.deliver();
}

void Transfers::abandon() noexcept {
  current_.deliveries.clear();
  other_.deliveries.clear();
}

}  // namespace tenon::cuda
