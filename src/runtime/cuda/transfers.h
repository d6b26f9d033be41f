// Copies between the caller's host memory and the GPU's. They go through two pinned buffers in
// turn, so that the host fills or empties one while the GPU works on the other.
#pragma once

#include <span>
#include <vector>

#include "runtime/cuda/handles.h"

namespace tenon::cuda {

/// Each copy must be on a stream that is ordered after the earlier copies.
class Transfers {
 public:
  explicit Transfers(const Gpu& gpu) : gpu_(gpu) {}

  /// `from` may change as soon as this returns.
  void upload(std::span<const std::byte> from, Address to, StreamHandle stream);
  /// `to` is not complete until `deliver`.
  void download(const std::byte* from, std::span<std::byte> to, StreamHandle stream);

  bool has_deliveries() const { return !current_.deliveries.empty() || !other_.deliveries.empty(); }
  /// Ends the downloads. Their stream has been waited for.
  void deliver();
  /// Forgets them, since the memory that they were meant for may be gone.
  void abandon() noexcept;

 private:
  struct Delivery {
    const std::byte* from;
    std::span<std::byte> to;
  };
  struct Buffer {
    OwnedMemory memory;
    std::size_t used = 0;
    /// Recorded as it stops being the current one.
    OwnedEvent done;
    std::vector<Delivery> deliveries;

    void deliver();
  };

  /// For up to `bytes`, and at least one.
  std::span<std::byte> take_room(std::size_t bytes, StreamHandle stream);
  void change_buffers(StreamHandle stream);

  const Gpu& gpu_;
  Buffer current_;
  Buffer other_;
};

}  // namespace tenon::cuda
