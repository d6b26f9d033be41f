// Passing bytes to a long call that runs without the GIL.
#pragma once

#include <nanobind/nanobind.h>
#include <unistd.h>

#include <span>
#include <string>

#include "shutdown.h"
#include "tenon/interrupt.h"

namespace tenon {

namespace nb = nanobind;

inline std::span<const std::byte> bytes_in(const nb::bytes& bytes) {
  return std::as_bytes(std::span(bytes.c_str(), bytes.size()));
}

inline std::string text_in(const nb::bytes& bytes) { return {bytes.c_str(), bytes.size()}; }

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
    handle_signals();
  });
  const UnlockedWork unlocked;
  return work();
}

}  // namespace tenon
