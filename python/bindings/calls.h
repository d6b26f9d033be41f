// Passing bytes to a long call that runs without the GIL.
#pragma once

#include <nanobind/nanobind.h>

#include <span>
#include <string>

namespace tenon {

namespace nb = nanobind;

inline std::span<const std::byte> bytes_in(const nb::bytes& bytes) {
  return std::as_bytes(std::span(bytes.c_str(), bytes.size()));
}

inline std::string text_in(const nb::bytes& bytes) { return {bytes.c_str(), bytes.size()}; }

template <class Work>
auto without_gil(const Work& work) {
  const nb::gil_scoped_release unlocked;
  return work();
}

}  // namespace tenon
