#include "runtime/cpu/job_board.h"

namespace tenon {

void TileJob::run(int member, int owner, int first, int count) const {
  const auto tile_at = [&](int unit) {
    return tiles * (owner * units + unit) / (std::int64_t{members} * units);
  };
  const std::int64_t begin = tile_at(first);
  const std::int64_t end = tile_at(first + count);
  if (begin < end) task(context, member, begin, end);
}

JobBoard::JobNumber JobBoard::post(const TileJob& job) {
  job_ = job;
  unfinished_.store(job.members * TileJob::units, std::memory_order_relaxed);
  const Range whole{++number_, 0, TileJob::units, static_cast<std::uint16_t>(job.members)};
  for (int member = 0; member < job.members; ++member)
    ranges_[member].value.store(whole, std::memory_order_release);
  return number_;
}

// It looks 1, 2, 4... ranges ahead. So each range has helpers near and far, and no one reads all.
void JobBoard::help(JobNumber number, int member) {
  const int members = ranges_[member].value.load(std::memory_order_relaxed).members;
  int done = drain(number, member, member);
  for (int distance = 1; distance < members; distance *= 2)
    done += drain(number, member, (member + distance) % members);
  if (done != 0) unfinished_.fetch_sub(done, std::memory_order_release);
}

void JobBoard::lead() {
  int done = 0;
  for (int owner = 0; owner < job_.members; ++owner) done += drain(number_, 0, owner);
  unfinished_.fetch_sub(done, std::memory_order_release);
}

int JobBoard::drain(JobNumber number, int member, int owner) {
  std::atomic<Range>& shared = ranges_[owner].value;
  int done = 0;
  while (true) {
    Range range = shared.load(std::memory_order_relaxed);
    const int left = range.end - range.begin;
    if (range.job != number || left == 0) return done;
    const bool is_own = member == owner;
    const int count = is_own ? TileJob::owners_piece(left) : (left + 1) / 2;
    Range rest = range;
    if (is_own) {
      rest.begin += count;
    } else {
      rest.end -= count;
    }
    if (!shared.compare_exchange_strong(range, rest, std::memory_order_acquire)) continue;
    // The job stays as it is until these units are counted as finished.
    job_.run(member, owner, is_own ? range.begin : rest.end, count);
    done += count;
  }
}

}  // namespace tenon
