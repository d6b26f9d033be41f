#include "runtime/mpi/world.h"

#include <sched.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cstdio>
#include <cstdlib>

#include "runtime/mpi/join_watch.h"
#include "runtime/mpi/launcher.h"
#include "runtime/mpi/mpi_library.h"
#include "support/error.h"
#include "support/tensor_data.h"
#include "support/text.h"

namespace tenon {
namespace {

/// Equal for two processes that compete for the same CPUs.
std::uint64_t hash_of_cpus() {
  struct {
    std::array<char, 256> host;
    cpu_set_t allowed;
  } place{};
  gethostname(place.host.data(), place.host.size());
  sched_getaffinity(0, sizeof place.allowed, &place.allowed);
  return hash_bytes(std::as_bytes(std::span(&place, 1)));
}

/// `mpiexec` drops whatever is still in a rank's pipes when the job is aborted.
void let_launcher_read_output() {
  std::fflush(nullptr);
  constexpr int most_milliseconds = 500;
  for (const int pipe : {STDERR_FILENO, STDOUT_FILENO}) {
    for (int waited = 0, unread = 0; waited < most_milliseconds; ++waited) {
      if (ioctl(pipe, FIONREAD, &unread) != 0 || unread == 0) break;
      usleep(1000);
    }
  }
}

}  // namespace

World& World::join() {
  // Never destroyed, since models may outlive any static object.
  static World& world = *new World;
  if (world.size() == 1) require_started_alone();
  return world;
}

bool World::has_other_ranks() { return launcher_number("PMI_SIZE") > 1; }

World::World() : mpi_(std::make_shared<Mpi>()), process_(getpid()) {
  if (mpi_->is_finalized()) fail("MPI has been finalized");
  int is_initialized = 0;
  mpi_->Initialized(&is_initialized);
  owns_mpi_ = is_initialized == 0;
  if (owns_mpi_) {
    const std::jthread watch = watch_for_absent_ranks();
    // A session may be destroyed, and free its requests, while another thread runs.
    int provided = 0;
    mpi_->Init_thread(nullptr, nullptr, MPI_THREAD_MULTIPLE, &provided);
  }
  mpi_->Comm_dup(MPI_COMM_WORLD, &communicator_);
  mpi_->Comm_set_errhandler(communicator_, MPI_ERRORS_ARE_FATAL);
  mpi_->Comm_rank(communicator_, &rank_);
  mpi_->Comm_size(communicator_, &size_);
  // Whoever else started MPI may also end it, and then exit as it likes.
  if (owns_mpi_ && size_ > 1) exit_watch_.emplace(rank_);
  const std::uint64_t cpus = hash_of_cpus();
  cpu_sharers_ = static_cast<int>(std::ranges::count(gather(cpus), cpus));
  on_exit([](int status, void* world) { static_cast<World*>(world)->leave(status); }, this);
}

bool World::is_usable() const { return getpid() == process_ && !mpi_->is_finalized(); }

void World::leave(int exit_status) const {
  if (exit_watch_ && getpid() == process_) exit_watch_->dismiss();
  if (!is_usable()) return;
  // MPI_Finalize would wait for ranks that are waiting for this one.
  if ((exit_status != 0 || is_busy_) && size_ > 1)
    end_job(exit_status != 0 ? exit_status : EXIT_FAILURE);
  const auto goes_on = [](const Intent& other) { return other.status != Intent::Status::Exiting; };
  const bool is_early =
      exited_rank_ < 0 && std::ranges::any_of(gather(Intent{Intent::Status::Exiting}), goes_on);
  if (is_early) fmt::print(stderr, "tenon: rank {} has left while others still run\n", rank_);
  if (owns_mpi_) mpi_->Finalize();
  if (!is_early) return;
  // The others have had their error, but may have caught it.
  std::fflush(nullptr);
  std::_Exit(EXIT_FAILURE);
}

void World::end_job(int exit_status) const {
  if (exit_watch_) exit_watch_->dismiss();
  let_launcher_read_output();
  mpi_->Abort(MPI_COMM_WORLD, exit_status);
  std::_Exit(exit_status);
}

Turn World::take_turn() {
  if (!is_usable()) fail("MPI has been finalized, or this process is the child of a fork");
  return {is_busy_, "models that run over MPI serve one thread at a time"};
}

template <class T>
std::vector<T> World::gather(const T& own) const {
  std::vector<T> all(size_);
  MPI_Request request = MPI_REQUEST_NULL;
  mpi_->Iallgather_c(&own, sizeof own, MPI_BYTE, all.data(), sizeof own, MPI_BYTE, communicator_,
                     &request);
  mpi_->wait(request);
  return all;
}

std::string World::text_from(int rank, const std::function<std::string()>& describe) const {
  std::string text = rank == rank_ ? describe() : "";
  text.resize(gather(text.size())[rank]);
  MPI_Request request = MPI_REQUEST_NULL;
  mpi_->Ibcast_c(text.data(), std::ssize(text), MPI_BYTE, rank, communicator_, &request);
  mpi_->wait(request);
  return text;
}

bool World::agree(const Intent& intent, const std::function<std::string()>& describe) {
  const std::vector<Intent> all = exited_rank_ < 0 ? gather(intent) : std::vector<Intent>();
  const auto first_that = [&](const auto& test) {
    const auto found = std::ranges::find_if(all, test);
    return found == all.end() ? -1 : static_cast<int>(found - all.begin());
  };
  const auto first_with = [&](Intent::Status status) {
    return first_that([&](const Intent& other) { return other.status == status; });
  };
  const auto first_other = [&](std::uint64_t Intent::* field) {
    return first_that([&](const Intent& other) { return other.*field != all[0].*field; });
  };

  if (exited_rank_ < 0) exited_rank_ = first_with(Intent::Status::Exiting);
  if (exited_rank_ >= 0)
    fail("rank {} has exited; every rank must make the same runs", exited_rank_);
  if (const int rank = first_other(&Intent::file); rank >= 0) {
    fail("ranks 0 and {} have different model files; compile once, and give all the same file",
         rank);
  }
  if (const int rank = first_with(Intent::Status::Failed); rank >= 0) {
    fail("rank {}: {}", rank, text_from(rank, describe));
  }
  if (const int rank = first_other(&Intent::runs); rank >= 0) {
    fail("ranks 0 and {} are running different sessions of the model", rank);
  }
  if (const int rank = first_other(&Intent::state); rank >= 0) {
    fail("ranks 0 and {} have different state; call reset() on every rank", rank);
  }
  if (const int rank = first_other(&Intent::sizes); rank >= 0) {
    const std::string first = text_from(0, describe);
    fail("the ranks have different shapes: rank 0 has {}; rank {} has {}", first, rank,
         text_from(rank, describe));
  }
  return first_other(&Intent::values) < 0;
}

void World::fail_together(std::uint64_t file, const std::string& reason) {
  agree({Intent::Status::Failed, file}, [&] { return reason; });
  throw InternalError("the ranks agreed in spite of a failure");
}

int World::first_to_differ(std::uint64_t number) const {
  const std::vector<std::uint64_t> all = gather(number);
  const auto found =
      std::ranges::find_if(all, [&](std::uint64_t other) { return other != all[0]; });
  return found == all.end() ? -1 : static_cast<int>(found - all.begin());
}

bool World::choice_of_first(bool choice) const { return gather(choice ? 1 : 0)[0] != 0; }

void World::abort(std::string_view message) const {
  fmt::print(stderr, "tenon: rank {}: {}\n", rank_, printable(message));
  end_job(EXIT_FAILURE);
}

void require_ranks(int compiled_for, int started) {
  if (compiled_for == 0 || compiled_for == started) return;
  fail(
      "the model was compiled for {0} rank{1}, and this job has {2}; start it with `mpiexec -n "
      "{0}`, or compile it with `--shards {2}`",
      compiled_for, compiled_for == 1 ? "" : "s", started);
}

}  // namespace tenon
