#include "runtime/cpu/thread_pool.h"

#include <pthread.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <chrono>
#include <csignal>
#include <exception>
#include <system_error>
#include <thread>

#include "runtime/float_mode.h"

namespace tenon {
namespace {

using std::int64_t;

#if defined(__x86_64__)
void relax() { __builtin_ia32_pause(); }
#else
void relax() { asm volatile("yield"); }
#endif

/// Long enough to span the gap between two runs of a busy server, and short against an idle second.
constexpr std::chrono::microseconds spin_time{500};
/// Each member's range is taken in pieces of at least one part in this many.
constexpr int units_per_member = 16;

/// Returns whether `is_done` came true in time. It yields, so a busy machine loses little to it.
template <class Done>
bool spin_until(Done is_done, std::chrono::nanoseconds limit) {
  constexpr int tries_between_yields = 256;
  if (is_done()) return true;
  const auto start = std::chrono::steady_clock::now();
  while (true) {
    for (int i = 0; i < tries_between_yields; ++i) {
      if (is_done()) return true;
      relax();
    }
    if (std::chrono::steady_clock::now() - start > limit) return false;
    std::this_thread::yield();
  }
}

}  // namespace

class ThreadPool {
 public:
  /// Never destroyed, since its threads outlive `main`. The child of a fork starts a new one.
  static ThreadPool& instance() {
    static ThreadPool* pool = [] {
      pthread_atfork(nullptr, nullptr, [] { pool = new ThreadPool; });
      return new ThreadPool;
    }();
    return *pool;
  }

  /// The pool that runs on this thread use instead, if any.
  static ThreadPool*& borrowed() {
    thread_local ThreadPool* pool = nullptr;
    return pool;
  }

  /// It starts no threads of its own: up to `members` - 1 others call `serve`.
  explicit ThreadPool(int members = 1) : members_(members) {}

  /// Takes part in every job until `dismiss`.
  void serve(int member) {
    const StandardFloatMode float_mode;
    for (std::uint32_t seen = 0; !is_dismissed_.load();) {
      const bool was_wanted =
          seen == 0 || member < ranges_[0].value.load(std::memory_order_relaxed).members;
      if (!was_wanted || !spin_until([&] { return generation_.load() != seen; }, spin_time)) {
        ++sleepers_;
        generation_.wait(seen);
        --sleepers_;
      }
      seen = generation_.load();
      take_part(member);
    }
  }

  void dismiss() {
    is_dismissed_.store(true);
    announce();
  }

  bool try_acquire() { return !is_taken_.exchange(true, std::memory_order_acquire); }
  void release() { is_taken_.store(false, std::memory_order_release); }

  /// Returns how many members there can be, which is fewer if the system refuses a thread.
  int grow(int members) {
    try {
      for (; members_ < members; ++members_)
        std::thread(&ThreadPool::work, this, members_).detach();
    } catch (const std::system_error&) {
      return members_;
    }
    return members;
  }

  void share(int members, int64_t tiles, Team::Task task, void* context) {
    job_ = {task, context, tiles, members};
    unfinished_.store(members * units_per_member, std::memory_order_relaxed);
    for (int member = 0; member < members; ++member) {
      ranges_[member].value.store({0, units_per_member, static_cast<std::uint16_t>(members)},
                                  std::memory_order_release);
    }
    announce();
    take_part(0);
    spin_until([&] { return unfinished_.load(std::memory_order_acquire) == 0; },
               std::chrono::nanoseconds::max());
  }

 private:
  struct Job {
    Team::Task task;
    void* context;
    int64_t tiles;
    int members;
  };
  /// The units of one member that are still to be taken. It repeats the size of the team, so that a
  /// worker that comes late cannot join a job that has no room for it.
  struct alignas(4) Range {
    std::uint8_t begin;
    std::uint8_t end;
    std::uint16_t members;
  };
  struct alignas(64) PaddedRange {
    std::atomic<Range> value;
  };

  void announce() {
    generation_.fetch_add(1);
    if (sleepers_.load() != 0) generation_.notify_all();
  }

  void work(int member) {
    sigset_t all;
    sigfillset(&all);
    sigdelset(&all, SIGBUS);  // blocked, a fault would end the process in spite of FaultGuard
    pthread_sigmask(SIG_BLOCK, &all, nullptr);
    serve(member);
  }

  void take_part(int member) {
    const int members = ranges_[0].value.load(std::memory_order_relaxed).members;
    for (int step = 0; member < members && step < members; ++step) {
      while (take(member, (member + step) % members)) {
      }
    }
  }

  /// Takes half of what is left: the front of its own range, or the back of another's.
  bool take(int member, int owner) {
    std::atomic<Range>& shared = ranges_[owner].value;
    Range range = shared.load(std::memory_order_relaxed);
    if (range.begin == range.end || member >= range.members) return false;
    const int count = (range.end - range.begin + 1) / 2;
    const int first = member == owner ? range.begin : range.end - count;
    Range rest = range;
    if (member == owner) {
      rest.begin += count;
    } else {
      rest.end -= count;
    }
    if (!shared.compare_exchange_strong(range, rest, std::memory_order_acquire)) return true;

    // The job stays as it is until these units are finished.
    const auto tile_at = [&](int unit) {
      return job_.tiles * (owner * units_per_member + unit) /
             (int64_t{job_.members} * units_per_member);
    };
    const int64_t begin = tile_at(first);
    const int64_t end = tile_at(first + count);
    if (begin < end) job_.task(job_.context, member, begin, end);
    unfinished_.fetch_sub(count, std::memory_order_release);
    return true;
  }

  std::atomic<bool> is_taken_ = false;
  std::atomic<bool> is_dismissed_ = false;
  int members_;
  alignas(64) std::atomic<std::uint32_t> generation_ = 0;
  std::atomic<int> sleepers_ = 0;
  Job job_{};
  alignas(64) std::atomic<int> unfinished_ = 0;
  std::array<PaddedRange, Team::max_size> ranges_{};
};

Team::Team(int threads) {
  if (threads < 2) return;
  ThreadPool& pool =
      ThreadPool::borrowed() != nullptr ? *ThreadPool::borrowed() : ThreadPool::instance();
  if (!pool.try_acquire()) return;
  pool_ = &pool;
  size_ = pool_->grow(std::min(threads, max_size));
}

Team::~Team() {
  if (pool_ != nullptr) pool_->release();
}

void Team::share(int64_t tiles, Task task, void* context) const {
  const auto members = static_cast<int>(std::min<int64_t>(size_, tiles));
  if (members < 2) return task(context, 0, 0, tiles);
  pool_->share(members, tiles, task, context);
}

void with_borrowed_threads(ForkJoin fork_join, int threads, const std::function<void()>& work) {
  if (threads < 2) return work();
  ThreadPool pool(Team::max_size);
  std::atomic<int> guests = 0;
  std::exception_ptr failure;
  auto body = [&, caller = std::this_thread::get_id()] {
    if (std::this_thread::get_id() != caller) return pool.serve(++guests);
    ThreadPool::borrowed() = &pool;
    try {
      work();
    } catch (...) {
      failure = std::current_exception();
    }
    ThreadPool::borrowed() = nullptr;
    pool.dismiss();
  };
  fork_join([](void* context) { (*static_cast<decltype(body)*>(context))(); }, &body, threads, 0);
  if (failure) std::rethrow_exception(failure);
}

}  // namespace tenon
