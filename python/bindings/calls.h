// Long calls that run without the GIL: passing them text and objects, and stopping them.
#pragma once

#include <nanobind/nanobind.h>
#include <unistd.h>

#include <atomic>
#include <memory>
#include <span>
#include <string>

#include "shutdown.h"
#include "tenon/error.h"
#include "tenon/interrupt.h"

namespace tenon {

namespace nb = nanobind;

inline std::span<const std::byte> bytes_in(const nb::bytes& bytes) {
  return std::as_bytes(std::span(bytes.c_str(), bytes.size()));
}

inline std::string text_in(const nb::bytes& bytes) { return {bytes.c_str(), bytes.size()}; }

/// Names in a model are bytes, which may not be valid UTF-8.
inline nb::object to_str(std::string_view text) {
  PyObject* decoded = PyUnicode_DecodeUTF8(text.data(), std::ssize(text), "backslashreplace");
  if (decoded == nullptr) throw nb::python_error();
  return nb::steal(decoded);
}

/// For an object that holds Python's, and whose last owner may not have the GIL.
template <class Holder, class... Arguments>
std::shared_ptr<Holder> shared_with_gil(const Arguments&... arguments) {
  return {new Holder(arguments...), [](Holder* held) {
            const nb::gil_scoped_acquire locked;
            delete held;
          }};
}

/// Any thread may raise it, to stop the calls of the threads that watch it.
struct StopFlag {
  std::atomic<bool> is_raised = false;
};

/// Each extension module has its own, which its `watch` sets. The caller keeps the flag alive.
inline thread_local const StopFlag* watched_flag = nullptr;

inline void bind_watch(nb::module_& module) {
  module.def("watch", [](const StopFlag* flag) { watched_flag = flag; }, nb::arg().none());
}

/// Raises what a signal's handler raises, such as KeyboardInterrupt. Only the main thread runs
/// them.
inline void handle_signals() {
  if (gettid() != getpid()) return;
  const nb::gil_scoped_acquire locked;
  if (PyErr_CheckSignals() != 0) throw nb::python_error();
}

template <class Work>
auto without_gil(const Work& work) {
  const InterruptCheck interruptible([] {
    UnlockedWork::stop_if_exiting();
    if (watched_flag != nullptr && watched_flag->is_raised) throw Error("the call was stopped");
    handle_signals();
  });
  const UnlockedWork unlocked;
  return work();
}

}  // namespace tenon
