#include "support/parallel.h"

#include <algorithm>
#include <atomic>
#include <future>
#include <vector>

#include "support/host.h"

namespace tenon {

void for_each_in_parallel(std::size_t count, int threads,
                          const std::function<void(std::size_t)>& work) {
  if (threads == 0 && count > 1) threads = available_cpus();  // which reads several files
  std::atomic<std::size_t> next = 0;
  const auto take_some = [&] {
    try {
      for (std::size_t i = next++; i < count; i = next++) work(i);
    } catch (...) {
      next = count;
      throw;
    }
  };
  // Where the system has no thread to give, the default policy leaves the work to `get`.
  std::vector<std::future<void>> helpers;
  for (std::size_t i = 1; i < std::min<std::size_t>(count, threads); ++i)
    helpers.push_back(std::async(take_some));
  take_some();
  for (std::future<void>& helper : helpers) helper.get();
}

}  // namespace tenon
