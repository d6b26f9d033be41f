// The runtime under many threads. It needs no compiler, and also runs under ThreadSanitizer.
#include <gtest/gtest.h>

#include <atomic>
#include <thread>

#include "runtime/cpu/thread_pool.h"
#include "support/tensor_data.h"
#include "tenon/runtime.h"

namespace tenon::testing {
namespace {

TEST(ThreadPool, CoversEachTileOnceWithTeamsOfAnySize) {
  struct Job {
    std::vector<std::atomic<int>> visits;
    int members;
  };
  const auto visit = [](void* context, int member, int64_t begin, int64_t end) {
    Job& job = *static_cast<Job*>(context);
    for (int64_t tile = begin; tile < end; ++tile)
      job.visits[tile] += member < job.members ? 1 : 100;
  };
  const auto caller = [&] {
    for (int round = 0; round < 2000; ++round) {
      const Team team(1 + round % 5);
      Job job{std::vector<std::atomic<int>>(1 + round % 97), team.size()};
      team.share(std::ssize(job.visits), visit, &job);
      for (const std::atomic<int>& count : job.visits) ASSERT_EQ(count, 1);
    }
  };
  const std::jthread rival(caller);
  caller();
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
