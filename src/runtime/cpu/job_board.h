// How the tiles of one step are shared among the members of a team.
//
// They are dealt out in equal, stable ranges, so that a thread meets the same rows from step to
// step. A member that finishes early takes from the far end of another's range, so one that is slow
// or asleep delays nothing.
#pragma once

#include <array>
#include <atomic>
#include <cstdint>

namespace tenon {

constexpr int max_team_size = 255;

struct TileJob {
  /// `member` is below `members`, and 0 for the calling thread.
  using Task = void (*)(void* context, int member, std::int64_t begin, std::int64_t end);

  /// Each member's range has this many parts, which are the least that can be taken.
  static constexpr int units = 16;
  /// How many of the units that are `left` their owner takes at once. Each piece is a call of the
  /// kernel, which may have to pack an operand again, so there are only three.
  static constexpr int owners_piece(int left) { return left - (left + 1) / 4; }

  /// Runs `count` units of the range of `owner`, from `first`.
  void run(int member, int owner, int first, int count) const;

  Task task;
  void* context;
  std::int64_t tiles;
  int members;
};

/// Holds one job at a time. A worker may come to it however late, so it must outlive them all.
class JobBoard {
 public:
  using JobNumber = std::uint32_t;

  /// The previous job must be finished.
  JobNumber post(const TileJob& job);
  /// For a worker, which has been told the job's number. It does nothing if that job is over.
  void help(JobNumber number, int member);
  /// For the caller, which takes whatever no one else has.
  void lead();
  bool is_finished() const { return unfinished_.load(std::memory_order_acquire) == 0; }

 private:
  /// The units of one member that are still to be taken.
  struct alignas(8) Range {
    JobNumber job;
    std::uint8_t begin;
    std::uint8_t end;
    std::uint16_t members;
  };
  struct alignas(64) PaddedRange {
    std::atomic<Range> value;
  };

  /// Takes from the range of `owner` until it is empty. Returns how many units that was.
  int drain(JobNumber number, int member, int owner);

  TileJob job_{};
  JobNumber number_ = 0;
  alignas(64) std::atomic<int> unfinished_ = 0;
  std::array<PaddedRange, max_team_size> ranges_{};
};

}  // namespace tenon
