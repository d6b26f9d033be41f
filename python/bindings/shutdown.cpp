#include "shutdown.h"

#include <pthread.h>

#include <atomic>
#include <stdexcept>

namespace tenon {
namespace {

/// Work that takes longer to stop is inside one kernel or waits for another rank, and neither uses
/// a static object.
constexpr int patience_milliseconds = 5000;

std::atomic<int> workers = 0;
std::atomic<bool> is_exiting = false;

/// It runs when no thread can get the GIL any more, so no new work starts.
void stop_workers() {
  is_exiting = true;
  for (int waited = 0; workers > 0 && waited < patience_milliseconds; ++waited) usleep(1000);
}

bool register_handlers() {
  pthread_atfork(nullptr, nullptr, [] { workers = 0; });
  return Py_AtExit(stop_workers) == 0;
}

}  // namespace

UnlockedWork::UnlockedWork() {
  [[maybe_unused]] static const bool is_registered = register_handlers();
  ++workers;
  thread_ = PyEval_SaveThread();
}

UnlockedWork::~UnlockedWork() {
  --workers;
  or_sleep_at_exit([&] {
    PyEval_RestoreThread(thread_);
    return true;
  });
}

void UnlockedWork::stop_if_exiting() {
  if (is_exiting) throw std::runtime_error("the interpreter has ended");
}

}  // namespace tenon
