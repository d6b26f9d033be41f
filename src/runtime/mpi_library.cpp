#include "runtime/mpi_library.h"

#include <dlfcn.h>
#include <sched.h>

#include "support/error.h"

namespace tenon {
namespace {

void* open_library() {
  void* library = dlopen("libmpich.so.12", RTLD_NOW | RTLD_GLOBAL);
  if (library == nullptr) {
    fail("this model runs over MPI, and MPICH cannot be loaded ({}); install MPICH 4 or later",
         dlerror());
  }
  return library;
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
