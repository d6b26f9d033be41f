#include "runtime/mpi/join_watch.h"

#include <fmt/core.h>
#include <sys/socket.h>

#include <condition_variable>
#include <cstdlib>
#include <fstream>
#include <iterator>
#include <mutex>

#include "runtime/mpi/launcher.h"

namespace tenon {
namespace {

/// Long enough for the launcher to have started every rank of a host.
constexpr std::chrono::seconds interval{2};
constexpr std::chrono::minutes patience{10};

/// A host's ranks are the children of the process at the other end of their PMI sockets.
bool has_local_rank_exited() {
  ucred launcher{};
  socklen_t size = sizeof launcher;
  const auto socket = static_cast<int>(launcher_number("PMI_FD"));
  if (getsockopt(socket, SOL_SOCKET, SO_PEERCRED, &launcher, &size) != 0) return false;
  std::ifstream children(fmt::format("/proc/{0}/task/{0}/children", launcher.pid));
  return children && std::distance(std::istream_iterator<long>(children), {}) <
                         launcher_number("MPI_LOCALNRANKS");
}

[[noreturn]] void give_up(std::string_view reason) {
  fmt::print(stderr, "tenon: {}; every rank must make the same runs\n", reason);
  std::fflush(nullptr);
  std::_Exit(EXIT_FAILURE);
}

}  // namespace

std::jthread watch_for_absent_ranks() {
  return std::jthread([](const std::stop_token& stop) {
    std::mutex mutex;
    std::unique_lock lock(mutex);
    std::condition_variable_any sleeper;
    for (std::chrono::seconds waited{0}; waited < patience; waited += interval) {
      if (sleeper.wait_for(lock, stop, interval, [&] { return stop.stop_requested(); })) return;
      if (has_local_rank_exited()) give_up("a rank has exited before its first run");
    }
    give_up(fmt::format("a rank has not joined the job in {} minutes", patience.count()));
  });
}

}  // namespace tenon
