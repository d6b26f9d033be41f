#include "support/parallel.h"

#include <gtest/gtest.h>

#include <stdexcept>
#include <thread>
#include <vector>

namespace tenon {
namespace {

TEST(Parallel, EachNumberIsTakenOnce) {
  for (const int count : {0, 1, 1000}) {
    std::vector<int> calls(count);
    for_each_in_parallel(count, 3, [&](std::size_t i) { ++calls[i]; });
    EXPECT_EQ(calls, std::vector(count, 1));
  }
}

TEST(Parallel, OneThreadIsTheCallers) {
  std::vector<std::thread::id> threads(100);
  for_each_in_parallel(100, 1, [&](std::size_t i) { threads[i] = std::this_thread::get_id(); });
  EXPECT_EQ(threads, std::vector(100, std::this_thread::get_id()));
}

TEST(Parallel, AnExceptionEndsTheWorkAndReachesTheCaller) {
  const auto fail_once = [](std::size_t i) {
    if (i == 1000) throw std::range_error("at 1000");
  };
  EXPECT_THROW(for_each_in_parallel(SIZE_MAX / 2, 3, fail_once), std::range_error);
}

}  // namespace
}  // namespace tenon
