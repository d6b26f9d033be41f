// A guard for what serves one thread at a time. A second thread is refused, not made to wait.
#pragma once

#include <atomic>

#include "tenon/error.h"

namespace tenon {

class [[nodiscard]] Turn {
 public:
  Turn(std::atomic<bool>& is_busy, const char* refusal) : is_busy_(is_busy) {
    if (is_busy_.exchange(true)) throw Error(refusal);
  }
  Turn(const Turn&) = delete;
  Turn& operator=(const Turn&) = delete;
  ~Turn() { is_busy_.store(false); }

 private:
  std::atomic<bool>& is_busy_;
};

}  // namespace tenon
