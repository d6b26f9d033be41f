// The runtime under many threads. It needs no compiler, and also runs under ThreadSanitizer.
#include <gtest/gtest.h>

#include <atomic>
#include <latch>
#include <thread>

#include "runtime/cpu/rehearsal.h"
#include "runtime/cpu/thread_pool.h"
#include "support/tensor_data.h"
#include "tenon/runtime.h"

namespace tenon::testing {
namespace {

/// Counts the visits to each tile. A member that is in two places at once spoils the count.
struct Visits {
  Visits(int tiles, int members) : by_tile(tiles), is_busy(members) {}

  TileJob job() { return {visit, this, std::ssize(by_tile), static_cast<int>(is_busy.size())}; }
  static void visit(void* context, int member, int64_t begin, int64_t end) {
    Visits& visits = *static_cast<Visits*>(context);
    const bool was_busy = visits.is_busy.at(member).exchange(true);
    for (int64_t tile = begin; tile < end; ++tile) visits.by_tile[tile] += was_busy ? 100 : 1;
    visits.is_busy[member] = false;
  }

  std::vector<int> by_tile;
  std::vector<std::atomic<bool>> is_busy;
};

void cover_tiles(int rounds, int largest_team) {
  for (int round = 0; round < rounds; ++round) {
    Team team(largest_team - round % largest_team);
    for (int step = 0; step < 3; ++step) {
      Visits visits(1 + (round * 31 + step) % 997, team.size() - step * round % team.size());
      team.share(visits.job());
      for (const int count : visits.by_tile) ASSERT_EQ(count, 1);
    }
  }
}

TEST(ThreadPool, CoversEachTileOnceWithTeamsOfAnySize) {
  const std::jthread rival(cover_tiles, 1000, 5);
  cover_tiles(1000, 5);
}

TEST(ThreadPool, PassesSixtyFourThreadsAmongCallersThatComeAndGo) {
  const std::jthread first(cover_tiles, 100, 64);
  const std::jthread second(cover_tiles, 200, 7);
  cover_tiles(100, 64);
}

/// Its tiles end only when each has a thread of its own.
void meet(Team& team, int members) {
  std::latch everyone(members);
  const auto arrive = [](void* latch, int, int64_t, int64_t) {
    static_cast<std::latch*>(latch)->arrive_and_wait();
  };
  team.share({arrive, &everyone, members, members});
}

TEST(ThreadPool, GivesASecondCallerItsPartOfTheWorkers) {
  Team first(64);
  meet(first, 64);
  Team second(64);
  meet(first, 32);
  meet(second, 32);
}

TEST(Rehearsal, PlaysEveryTileInThreePiecesForEachMember) {
  Visits visits(1000, 16);
  Rehearsal(16).play(visits.job());
  for (const int count : visits.by_tile) ASSERT_EQ(count, 1);

  int calls = 0;
  const auto count = [](void* total, int, int64_t, int64_t) { ++*static_cast<int*>(total); };
  Rehearsal(16).play({count, &calls, 1000, 16});
  EXPECT_EQ(calls, 3 * 16);
}

/// Enough rows for the product to be shared among threads.
Outputs run_twice(const Model& model, int64_t rows) {
  const Tensor x(DType::F32, {rows, 24});
  for (int64_t i = 0; i < x.size(); ++i) set_number(x, i, static_cast<double>(i * 7 % 13 - 6) / 8);
  Session session = model.session();
  session.run({{"x", x.view()}});
  return session.run({{"x", x.view()}});
}

TEST(Threads, ShareOneModelAndGetTheSameBits) {
  const Model model = load(STORED_FILE, 3);
  const Model alone = load(STORED_FILE, 1);
  const auto caller = [&](int number) {
    for (int round = 0; round < 10; ++round) {
      const int64_t rows = 300 + 97 * ((number + round) % 4);
      const Outputs got = run_twice(model, rows);
      const Outputs expected = run_twice(alone, rows);
      for (int i = 0; i < std::ssize(got); ++i) ASSERT_TRUE(identical(got[i], expected[i]));
    }
  };
  std::vector<std::jthread> callers;
  callers.reserve(4);
  for (int i = 0; i < 4; ++i) callers.emplace_back(caller, i);
}

TEST(Threads, ASessionRefusesASecondThreadOrServesItWhole) {
  Session session = load(STORED_FILE, 2).session();
  const std::vector<float> x(24, 0.5);
  std::atomic<int> served = 0;
  const auto caller = [&] {
    for (int round = 0; round < 200; ++round) {
      try {
        session.run({{"x", TensorView::of(x.data(), {1, 24})}});
        ++served;
      } catch (const Error& error) {
        ASSERT_STREQ(error.what(), "a session serves one thread at a time");
      }
    }
  };
  std::jthread rival(caller);
  caller();
  rival.join();
  EXPECT_EQ(session.state("past").shape()[0], served);
}

}  // namespace
}  // namespace tenon::testing
