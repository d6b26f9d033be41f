// Predicts a run on more threads than this machine has. One thread plays each member of a job in
// turn, with the pieces that the member would take, and the job counts as long as the slowest.
//
// That shows idle members, uneven ranges and work that each piece repeats. It does not show what
// cores cost one another in memory bandwidth and shared caches, or what they gain by stealing.
#pragma once

#include <chrono>

#include "runtime/cpu/job_board.h"

namespace tenon {

class Rehearsal {
 public:
  using Clock = std::chrono::steady_clock;

  explicit Rehearsal(int threads) : threads_(threads) {}

  int threads() const { return threads_; }
  /// Every call of the task is as member 0.
  void play(const TileJob& job);
  /// How much sooner the jobs so far would have ended.
  Clock::duration time_saved() const { return time_saved_; }

 private:
  int threads_;
  Clock::duration time_saved_{};
};

}  // namespace tenon
