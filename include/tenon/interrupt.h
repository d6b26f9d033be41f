// Stopping a long compile or run from outside.
#pragma once

#include <cstdint>
#include <functional>

namespace tenon {

/// While one lives, a compile or a run on its thread calls `check` about ten times a second,
/// between steps. Whatever `check` throws ends the work as any failure would, and reaches the
/// caller.
class InterruptCheck {
 public:
  explicit InterruptCheck(std::function<void()> check);
  InterruptCheck(const InterruptCheck&) = delete;
  InterruptCheck& operator=(const InterruptCheck&) = delete;
  ~InterruptCheck();

  /// Calls this thread's check, if it has one and it is due. Cheap enough for any loop.
  static void poll();

 private:
  std::function<void()> check_;
  InterruptCheck* outer_;
  std::int64_t due_milliseconds_ = 0;
};

}  // namespace tenon
