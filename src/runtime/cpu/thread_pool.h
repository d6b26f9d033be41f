// The process's one pool of worker threads.
//
// A job's tiles are dealt out in equal, stable ranges, so that a thread meets the same rows from
// step to step. A thread that finishes early takes from the far end of another's range, so a worker
// that is slow or asleep delays nothing.
#pragma once

#include <cstdint>
#include <functional>

namespace tenon {

class ThreadPool;

/// The use of the pool for one run. If another run has it, this one goes alone.
class Team {
 public:
  /// `member` is below `size()`, and 0 for the calling thread.
  using Task = void (*)(void* context, int member, std::int64_t begin, std::int64_t end);

  static constexpr int max_size = 255;

  explicit Team(int threads);
  Team(const Team&) = delete;
  Team& operator=(const Team&) = delete;
  ~Team();

  int size() const { return size_; }
  /// Returns when `task` has been called on ranges that cover the tiles exactly once.
  void share(std::int64_t tiles, Task task, void* context) const;

 private:
  ThreadPool* pool_ = nullptr;
  int size_ = 1;
};

/// Calls `body` on each of up to `threads` threads, the caller's among them, and waits for all.
/// OpenMP runtimes export such a function as `GOMP_parallel`.
using ForkJoin = void (*)(void (*body)(void*), void* context, unsigned threads, unsigned flags);

/// Calls `work`, whose runs use the threads of `fork_join` in place of the pool's. Another
/// library's workers spin between its operations, and would take the cores from ours.
void with_borrowed_threads(ForkJoin fork_join, int threads, const std::function<void()>& work);

}  // namespace tenon
