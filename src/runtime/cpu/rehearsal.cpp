#include "runtime/cpu/rehearsal.h"

#include <algorithm>

namespace tenon {
namespace {

/// Assumed, to start a team and to hear that it has finished: about twenty moves of a cache line.
constexpr std::chrono::microseconds meeting_time{2};

}  // namespace

void Rehearsal::play(const TileJob& job) {
  if (job.members == 1) return job.task(job.context, 0, 0, job.tiles);
  const Clock::time_point start = Clock::now();
  Clock::time_point last = start;
  Clock::duration slowest{};
  for (int owner = 0; owner < job.members; ++owner) {
    for (int first = 0, count = 0; first < TileJob::units; first += count) {
      count = TileJob::owners_piece(TileJob::units - first);
      job.run(0, owner, first, count);
    }
    const Clock::time_point now = Clock::now();
    slowest = std::max(slowest, now - last);
    last = now;
  }
  time_saved_ += last - start - slowest - meeting_time;
}

}  // namespace tenon
