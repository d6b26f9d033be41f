// This process among those that `mpiexec` started. MPI allows one start and one end in a process,
// so there is one World, which lasts until the process exits.
//
// Ranks meet before each run. A rank that cannot go on, or is exiting, says so there, and all raise
// the same error. Once steps run there is no such chance, and a rank that fails ends the job.
#pragma once

#include <algorithm>
#include <atomic>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "runtime/mpi/exit_watch.h"
#include "runtime/turn.h"

namespace tenon {

class Mpi;

/// What a rank is about to do.
struct Intent {
  enum class Status : std::uint64_t { Ready, Failed, Exiting };

  Status status = Status::Ready;
  std::uint64_t file = 0;
  /// A hash of the sizes that must be the same everywhere.
  std::uint64_t sizes = 0;
  /// How many runs the session has begun.
  std::uint64_t runs = 0;
  /// For a split model: digests of what has gone into the state, and of the inputs.
  std::uint64_t state = 0;
  std::uint64_t values = 0;
};

class World {
 public:
  /// The first call loads MPI, and waits for the other ranks.
  static World& join();
  /// Whether `mpiexec` started this process and others. It needs no MPI.
  static bool has_other_ranks();

  int rank() const { return rank_; }
  int size() const { return size_; }
  /// This rank's part of its CPUs, which the ranks that may use the same ones divide.
  int share_of(int cpus) const { return std::max(cpus / cpu_sharers_, 1); }
  const Mpi& mpi() const { return *mpi_; }
  int communicator() const { return communicator_; }

  /// False once MPI has been finalized, and in the child of a `fork`.
  bool is_usable() const;

  /// Refuses a second thread, since two would not take their turns in one order on every rank.
  Turn take_turn();

  /// Returns if all ranks are ready with the same intent, and otherwise raises one error on all.
  /// `describe` gives this rank's failure, or else its sizes. The result says whether `values` are
  /// equal too, since only the caller can tell which of them are not.
  bool agree(const Intent& intent, const std::function<std::string()>& describe);
  /// Meets the other ranks with a failure, which all of them then raise.
  [[noreturn]] void fail_together(std::uint64_t file, const std::string& reason);
  /// The first rank whose number is not that of rank 0, or -1.
  int first_to_differ(std::uint64_t number) const;
  /// Every rank gives its own choice, and gets that of rank 0.
  bool choice_of_first(bool choice) const;
  /// Prints the message, and ends every rank.
  [[noreturn]] void abort(std::string_view message) const;

 private:
  World();
  template <class T>
  std::vector<T> gather(const T& own) const;
  std::string text_from(int rank, const std::function<std::string()>& describe) const;
  void leave(int exit_status) const;
  [[noreturn]] void end_job(int exit_status) const;

  std::shared_ptr<const Mpi> mpi_;
  int process_;
  bool owns_mpi_ = false;
  std::optional<ExitWatch> exit_watch_;
  int communicator_ = 0;
  int rank_ = 0;
  int size_ = 1;
  int cpu_sharers_ = 1;
  int exited_rank_ = -1;
  std::atomic<bool> is_busy_ = false;
};

/// Refuses a job of another size than the model's, unless that is 0.
void require_ranks(int compiled_for, int started);

}  // namespace tenon
