// Daemon threads that are inside Tenon when the interpreter ends. There are two dangers.
//
// Before 3.14, CPython ends a thread that then asks for the GIL with `pthread_exit`. That unwinds
// the stack, which aborts the process at the first C++ frame that may not throw. And a thread that
// needs no GIL works on while `exit` destroys the static objects that it uses, LLVM's among them.
#pragma once

#include <Python.h>
#include <unistd.h>

namespace tenon {

/// For a call into CPython's C interface that may ask for the GIL. Where CPython would end the
/// thread, it sleeps for ever instead, as it does from 3.14 on.
/// It is not inlined, since a compiler may drop the clean-ups of a caller that is `noexcept`.
template <class Call>
[[gnu::noinline]] auto or_sleep_at_exit(const Call& call) {
  // A destructor, since a `catch` cannot take that unwinding while another exception is handled.
  struct Sleeper {
    bool is_thread_ending = true;
    ~Sleeper() {
      while (is_thread_ending) pause();
    }
  } sleeper;
  const auto result = call();
  sleeper.is_thread_ending = false;
  return result;
}

/// Work that goes on without the GIL. At exit, the interpreter waits a few seconds for it to stop.
class UnlockedWork {
 public:
  /// It needs the GIL.
  UnlockedWork();
  UnlockedWork(const UnlockedWork&) = delete;
  UnlockedWork& operator=(const UnlockedWork&) = delete;
  /// Returns with the GIL, or never.
  ~UnlockedWork();

  /// Throws once the interpreter has ended.
  static void stop_if_exiting();

 private:
  PyThreadState* thread_;
};

}  // namespace tenon
