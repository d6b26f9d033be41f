#include "runtime/mpi/launcher.h"

#include <cstdlib>
#include <string>

#include "support/error.h"

namespace tenon {
namespace {

[[noreturn]] void refuse_launcher(const char* variable) {
  fail(
      "this process is one of several ({}={}), but MPICH cannot reach the others through the "
      "launcher that started them; use MPICH's own `mpiexec`, or `srun --mpi=pmi2`",
      variable, std::getenv(variable));
}

}  // namespace

long launcher_number(const char* variable) {
  const char* text = std::getenv(variable);
  return text == nullptr ? -1 : std::strtol(text, nullptr, 10);
}

void require_started_alone() {
  // The first that is set counts, since an `mpiexec` may itself run in a step of Slurm's.
  // SLURM_NTASKS would not do: a batch script has it too, for the tasks that it may start.
  for (const char* size :
       {"PMI_SIZE", "OMPI_COMM_WORLD_SIZE", "MV2_COMM_WORLD_SIZE", "SLURM_STEP_NUM_TASKS"}) {
    if (launcher_number(size) > 1) refuse_launcher(size);
    if (launcher_number(size) == 1) return;
  }
  // PMIx gives no size, and rank 0 must not go on alone.
  if (launcher_number("PMIX_RANK") >= 0) refuse_launcher("PMIX_RANK");
}

}  // namespace tenon
