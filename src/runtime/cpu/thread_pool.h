// The process's one pool of worker threads, which the runs that are under way share.
#pragma once

#include <cstdint>
#include <functional>

#include "runtime/cpu/job_board.h"

namespace tenon {

class ThreadPool;
struct Crew;

/// The use of the pool for one run. Where runs together ask for more threads than there are cores,
/// each gets its part of them, which is settled again at every job.
class Team {
 public:
  explicit Team(int threads);
  Team(const Team&) = delete;
  Team& operator=(const Team&) = delete;
  ~Team();

  /// The most members that a job may have.
  int size() const { return size_; }
  /// Returns when the task has been called on ranges that cover the tiles exactly once. The job may
  /// get fewer members than it asks for.
  void share(TileJob job);

 private:
  int size_;
  ThreadPool* pool_ = nullptr;
  Crew* crew_ = nullptr;  // from the first job that is shared
};

/// Calls `body` on each of up to `threads` threads, the caller's among them, and waits for all.
/// OpenMP runtimes export such a function as `GOMP_parallel`.
using ForkJoin = void (*)(void (*body)(void*), void* context, unsigned threads, unsigned flags);

/// Calls `work`, whose runs use the threads of `fork_join` in place of the pool's. Another
/// library's workers spin between its operations, and would take the cores from ours.
void with_borrowed_threads(ForkJoin fork_join, int threads, const std::function<void()>& work);

}  // namespace tenon
