// `mpiexec` ends a job when a rank dies after MPI_Init. One that exits before it goes unnoticed,
// and the others would wait there for ever.
#pragma once

#include <thread>

namespace tenon {

/// Until the thread is destroyed, it ends this process, and so the job, if a rank on this host has
/// exited, or if those elsewhere take unreasonably long.
std::jthread watch_for_absent_ranks();

}  // namespace tenon
