#include "runtime/cpu/thread_pool.h"

#include <pthread.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <chrono>
#include <csignal>
#include <exception>
#include <memory>
#include <mutex>
#include <system_error>
#include <thread>
#include <vector>

#include "runtime/float_mode.h"
#include "support/host.h"

namespace tenon {
namespace {

#if defined(__x86_64__)
void relax() { __builtin_ia32_pause(); }
#else
void relax() { asm volatile("yield"); }
#endif

/// Long enough to span the gap between two runs of a busy server, and short against an idle second.
constexpr std::chrono::microseconds spin_time{500};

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

/// Asks a worker to be a member of a job.
struct alignas(8) Call {
  JobBoard::JobNumber job = 0;
  std::uint16_t crew = 0;
  /// 0 before the first call.
  std::uint16_t member = 0;

  bool operator==(const Call&) const = default;
};
constexpr Call dismissal{.member = UINT16_MAX};

/// Each worker watches its own, so one that a job leaves out is not disturbed.
class alignas(64) Mailbox {
 public:
  void put(Call call) { call_.store(call, std::memory_order_release); }
  /// After `put` and a full fence.
  void wake() {
    if (is_asleep_.load() != 0 && is_asleep_.exchange(0) != 0) is_asleep_.notify_one();
  }

  Call next_after(Call seen) {
    const auto has_call = [&] { return call_.load() != seen; };
    while (!spin_until(has_call, spin_time)) {
      is_asleep_.store(1);
      if (!has_call()) is_asleep_.wait(1);
      is_asleep_.store(0);
    }
    return call_.load();
  }

 private:
  std::atomic<Call> call_;
  std::atomic<int> is_asleep_ = 0;  // the size that the system can wait on
};

}  // namespace

/// The workers that a run holds. The first is member 1 of its jobs.
struct Crew {
  explicit Crew(std::size_t number) : number(number) {}

  JobBoard board;
  std::uint16_t number;
  std::vector<Mailbox*> workers;
};

class ThreadPool {
 public:
  /// Never destroyed, since its threads outlive `main`. The child of a fork starts a new one.
  static ThreadPool& instance() {
    static ThreadPool* pool = [] {
      pthread_atfork(nullptr, nullptr, [] { pool = new ThreadPool(pool->cores_); });
      return new ThreadPool(available_cpus());
    }();
    return *pool;
  }

  /// The pool that runs on this thread use instead, if any.
  static ThreadPool*& borrowed() {
    thread_local ThreadPool* pool = nullptr;
    return pool;
  }

  explicit ThreadPool(int cores) : cores_(cores) {}

  /// The pool then starts no thread of its own: others call `serve`.
  void expect_guests(int count) {
    most_workers_ = workers_ = count;
    for (int worker = count; worker-- > 0;) idle_.push_back(&mailboxes_[worker]);
  }

  /// Answers calls until `dismiss`.
  void serve(int worker) {
    const StandardFloatMode float_mode;
    for (Call call; (call = mailboxes_[worker].next_after(call)) != dismissal;)
      crews_[call.crew]->board.help(call.job, call.member);
  }

  void dismiss() {
    for (int worker = 0; worker < workers_; ++worker) mailboxes_[worker].put(dismissal);
    std::atomic_thread_fence(std::memory_order_seq_cst);
    for (int worker = 0; worker < workers_; ++worker) mailboxes_[worker].wake();
  }

  void add_demand(int threads) { demand_.fetch_add(threads, std::memory_order_relaxed); }
  /// How many threads a run may use now, of those that it has asked for.
  int share_for(int threads) const {
    const int demand = demand_.load(std::memory_order_relaxed);
    const int supply = std::max(cores_, threads);
    return std::clamp((threads * supply + demand / 2) / demand, 1, threads);
  }

  /// Null if there are more crews than could have a worker.
  Crew* form_crew() {
    const std::lock_guard lock(mutex_);
    if (spare_crews_.empty()) {
      if (crew_count_ == crews_.size()) return nullptr;
      crews_[crew_count_] = std::make_unique<Crew>(crew_count_);
      return crews_[crew_count_++].get();
    }
    Crew* crew = spare_crews_.back();
    spare_crews_.pop_back();
    return crew;
  }

  void disband(Crew& crew) {
    resize(crew, 0, 0);
    const std::lock_guard lock(mutex_);
    spare_crews_.push_back(&crew);
  }

  /// The crew may get fewer `workers`, while others still hold them or if the system refuses a
  /// thread. They return in the opposite order, so the next run meets the same ones.
  void resize(Crew& crew, int workers, int team_size) {
    const std::lock_guard lock(mutex_);
    const auto move_last = [](std::vector<Mailbox*>& from, std::vector<Mailbox*>& to) {
      to.push_back(from.back());
      from.pop_back();
    };
    while (std::ssize(crew.workers) > workers) move_last(crew.workers, idle_);
    const int limit = std::min(std::max(cores_, team_size) - 1, most_workers_);
    while (std::ssize(crew.workers) < workers &&
           (!idle_.empty() || (workers_ < limit && start_worker()))) {
      move_last(idle_, crew.workers);
    }
  }

 private:
  bool start_worker() try {
    std::thread(&ThreadPool::work, this, workers_).detach();
    idle_.push_back(&mailboxes_[workers_++]);
    return true;
  } catch (const std::system_error&) {
    most_workers_ = workers_;
    return false;
  }

  void work(int worker) {
    sigset_t all;
    sigfillset(&all);
    sigdelset(&all, SIGBUS);  // blocked, a fault would end the process in spite of FaultGuard
    pthread_sigmask(SIG_BLOCK, &all, nullptr);
    serve(worker);
  }

  std::array<Mailbox, max_team_size - 1> mailboxes_;
  std::array<std::unique_ptr<Crew>, max_team_size> crews_;
  const int cores_;
  /// The threads that the runs under way have asked for.
  std::atomic<int> demand_ = 0;

  std::mutex mutex_;  // for all below
  int workers_ = 0;
  int most_workers_ = max_team_size - 1;
  std::size_t crew_count_ = 0;
  std::vector<Mailbox*> idle_;
  std::vector<Crew*> spare_crews_;
};

Team::Team(int threads) : size_(std::clamp(threads, 1, max_team_size)) {
  if (size_ == 1) return;
  pool_ = ThreadPool::borrowed() != nullptr ? ThreadPool::borrowed() : &ThreadPool::instance();
  pool_->add_demand(size_);
}

Team::~Team() {
  if (crew_ != nullptr) pool_->disband(*crew_);
  if (pool_ != nullptr) pool_->add_demand(-size_);
}

void Team::share(TileJob job) {
  const bool wants_help = job.members > 1 && pool_ != nullptr;
  if (wants_help && crew_ == nullptr) crew_ = pool_->form_crew();
  if (!wants_help || crew_ == nullptr) return job.task(job.context, 0, 0, job.tiles);

  const std::vector<Mailbox*>& workers = crew_->workers;
  const int due = pool_->share_for(size_) - 1;
  if (std::ssize(workers) != due) pool_->resize(*crew_, due, size_);
  job.members = std::min(job.members, static_cast<int>(workers.size()) + 1);
  if (job.members == 1) return job.task(job.context, 0, 0, job.tiles);

  JobBoard& board = crew_->board;
  const JobBoard::JobNumber number = board.post(job);
  for (int member = 1; member < job.members; ++member)
    workers[member - 1]->put({number, crew_->number, static_cast<std::uint16_t>(member)});
  std::atomic_thread_fence(std::memory_order_seq_cst);
  for (int member = 1; member < job.members; ++member) workers[member - 1]->wake();
  board.lead();
  spin_until([&] { return board.is_finished(); }, std::chrono::nanoseconds::max());
}

void with_borrowed_threads(ForkJoin fork_join, int threads, const std::function<void()>& work) {
  if (threads < 2) return work();
  threads = std::min(threads, max_team_size);
  ThreadPool pool(threads);
  pool.expect_guests(threads - 1);
  std::atomic<int> guests = 0;
  std::exception_ptr failure;
  auto body = [&, caller = std::this_thread::get_id()] {
    if (std::this_thread::get_id() != caller) return pool.serve(guests++);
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
