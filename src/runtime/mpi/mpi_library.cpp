#include "runtime/mpi/mpi_library.h"

#include <dlfcn.h>
#include <sched.h>

#include <csignal>
#include <string>
#include <vector>

#include "support/error.h"
#include "support/text.h"

namespace tenon {
namespace {

/// Every library with MPICH's ABI has this function, since MPICH's `mpi.h` refers to it. Open MPI
/// lacks it, and has used the name libmpi.so.12 too, for handles of another size.
constexpr const char* mark_of_mpich = "MPIR_Dup_fn";

/// MPICH may bring in UCX, which would take SIGBUS from FaultGuard and end the process.
void* open_keeping_signal(const char* name, int flags) {
  struct sigaction action{};
  sigaction(SIGBUS, nullptr, &action);
  void* library = dlopen(name, flags);
  sigaction(SIGBUS, &action, nullptr);
  return library;
}

void* open_library() {
  std::vector<std::string> failures;
  // One that the program has loaded comes first, since two copies of MPI cannot share a process.
  for (const int if_loaded : {RTLD_NOLOAD, 0}) {
    failures.clear();
    // Debian's name, and the one that MPICH and its derivatives have everywhere else.
    for (const char* name : {"libmpich.so.12", "libmpi.so.12"}) {
      void* library = open_keeping_signal(name, RTLD_NOW | if_loaded);
      if (library == nullptr) {
        const char* failure = dlerror();
        failures.emplace_back(failure != nullptr ? failure : name);
      } else if (dlsym(library, mark_of_mpich) == nullptr) {
        failures.push_back(fmt::format("{} is another kind of MPI", name));
        dlclose(library);
      } else {
        return dlopen(name, RTLD_NOW | RTLD_NOLOAD | RTLD_GLOBAL);  // for MPICH's own plugins
      }
    }
  }
  fail("this model runs over MPI, and MPICH cannot be loaded ({}); install MPICH 4 or later",
       join(failures, "; "));
}

}  // namespace

Mpi::Mpi() : library_(open_library()) {}

void* Mpi::find(const char* name) const {
  void* function = dlsym(library_, name);
  if (function == nullptr) fail("this MPICH lacks {}; install MPICH 4 or later", name);
  return function;
}

void Mpi::wait(MPI_Request& request) const {
  for (int is_done = 0;; sched_yield()) {
    Test(&request, &is_done, MPI_STATUS_IGNORE);
    if (is_done != 0) return;
  }
}

bool Mpi::is_finalized() const {
  int is_finalized = 0;
  Finalized(&is_finalized);
  return is_finalized != 0;
}

}  // namespace tenon
