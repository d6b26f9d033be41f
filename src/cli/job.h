// The command as one of several processes that `mpiexec` started, or alone.
#pragma once

#include "runtime/mpi/world.h"
#include "tenon/runtime.h"

namespace tenon {

class Job {
 public:
  /// Made before anything can fail, so that from then on a failure ends the other ranks too.
  Job() : world_(World::has_other_ranks() ? &World::join() : nullptr) {}

  /// Joins the other ranks if the model needs them, whichever launcher started them. Under
  /// `mpiexec`, it refuses a model that every rank would run alone.
  void admit(const Model& model);
  /// Only one rank writes files and prints results.
  bool is_first() const { return world_ == nullptr || world_->rank() == 0; }
  /// This rank's part of the CPUs that it may use.
  int share_of(int cpus) const { return world_ == nullptr ? cpus : world_->share_of(cpus); }
  /// For a choice that the ranks must make alike.
  bool as_first_decides(bool choice) const {
    return world_ == nullptr ? choice : world_->choice_of_first(choice);
  }

 private:
  World* world_;
};

}  // namespace tenon
