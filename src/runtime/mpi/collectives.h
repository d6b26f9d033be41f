// The MPI requests of one variant. They are bound as the plan says: nothing here decides.
#pragma once

#include "format/plan_generated.h"
#include "runtime/mpi/world.h"

namespace tenon {

class Collectives {
 public:
  Collectives(const World& world, int count) : world_(world), requests_(count) {}
  Collectives(const Collectives&) = delete;
  Collectives& operator=(const Collectives&) = delete;
  ~Collectives();

  void start(const plan::CollectiveCallT& call, const void* operand, void* result,
             std::int64_t count);
  /// MPI moves data only while it is being called, so this is called between steps.
  void make_progress();
  void wait(int request);
  void wait_for_all();

 private:
  struct Request {
    /// It exists between runs only if it is persistent.
    int handle = 0;
    bool exists = false;
    plan::AddressBinding binding = plan::AddressBinding::Plain;
    /// Of an AllGather, by rank. MPI may read them for as long as the request exists.
    std::vector<std::int64_t> counts;
    std::vector<std::int64_t> starts;
  };

  /// Starts a plain request, or sets up one that MPI_Start will start.
  void make(Request& request, const plan::CollectiveCallT& call, const void* operand, void* result,
            std::int64_t count) const;

  const World& world_;
  std::vector<Request> requests_;
  std::vector<int> under_way_;
};

}  // namespace tenon
