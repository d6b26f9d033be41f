// A compile gets past some errors: it does without a variant or a branch that cannot be imported.
// An interrupt, which may be a `tenon::Error` too, must not be taken for one of those.
#pragma once

#include <exception>

namespace tenon {

/// While one lives, what this thread's `InterruptCheck` throws is thrown again by each later poll.
class LastingInterrupt {
 public:
  LastingInterrupt();
  LastingInterrupt(const LastingInterrupt&) = delete;
  LastingInterrupt& operator=(const LastingInterrupt&) = delete;
  ~LastingInterrupt();

 private:
  std::exception_ptr thrown_;
  std::exception_ptr* outer_;
};

}  // namespace tenon
