#include "runtime/mpi/exit_watch.h"

#include <fcntl.h>
#include <spawn.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <string>

#include "runtime/mpi/launcher.h"

namespace tenon {
namespace {

constexpr int lifeline_fd = 3;
constexpr int launcher_fd = 4;

/// A shell, since a `fork` would hold on to all of the rank's memory. It goes to the background so
/// as not to be the rank's child. $1 is the process, and $2 its rank.
///
/// The last field of `stat` is the exit status; `mpiexec` reports any but 0 by itself. The pause
/// lets it read the message, and the abort is in the PMI-1 wire protocol.
constexpr const char* script = R"sh((
  read -r dismissal <&3 && exit
  read -r stat 2>/dev/null <"/proc/$1/stat" && [ "${stat##* }" != 0 ] && exit
  echo "tenon: rank $2 has exited without telling the others, as _exit does" >&2
  sleep 0.2
  echo "cmd=abort exitcode=1" >&4
  read -r reply <&4
) &)sh";

void start_watch(int rank, int lifeline, int launcher) {
  // Above the numbers that they will have, so that neither takes the other's place.
  const int high_lifeline = fcntl(lifeline, F_DUPFD_CLOEXEC, launcher_fd + 1);
  const int high_launcher = fcntl(launcher, F_DUPFD_CLOEXEC, launcher_fd + 1);
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  posix_spawn_file_actions_adddup2(&actions, high_lifeline, lifeline_fd);
  posix_spawn_file_actions_adddup2(&actions, high_launcher, launcher_fd);
  posix_spawn_file_actions_addclosefrom_np(&actions, launcher_fd + 1);

  const std::string process = std::to_string(getpid());
  const std::string number = std::to_string(rank);
  const auto arguments = std::to_array<const char*>(
      {"sh", "-c", script, "tenon", process.c_str(), number.c_str(), nullptr});
  pid_t shell = 0;
  if (posix_spawn(&shell, "/bin/sh", &actions, nullptr, const_cast<char* const*>(arguments.data()),
                  environ) == 0) {
    waitpid(shell, nullptr, 0);
  }
  posix_spawn_file_actions_destroy(&actions);
  close(high_lifeline);
  close(high_launcher);
}

}  // namespace

ExitWatch::ExitWatch(int rank) {
  const auto launcher = static_cast<int>(launcher_number("PMI_FD"));
  std::array<int, 2> ends{};
  if (fcntl(launcher, F_GETFD) < 0) return;
  if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends.data()) != 0) return;
  start_watch(rank, ends[0], launcher);
  close(ends[0]);
  lifeline_ = ends[1];
}

void ExitWatch::dismiss() const { send(lifeline_, "\n", 1, MSG_NOSIGNAL); }

}  // namespace tenon
