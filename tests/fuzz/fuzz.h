// What the fuzzers share. A reader may refuse its input, but only with an error meant for the user.
#pragma once

#include <cstdint>
#include <span>

#include "support/error.h"

namespace tenon::fuzz {

void read(std::span<const std::byte> bytes);

}  // namespace tenon::fuzz

// NOLINTNEXTLINE(readability-identifier-naming)
extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) try {
  tenon::fuzz::read(std::as_bytes(std::span(data, size)));
  return 0;
} catch (const tenon::InternalError&) {
  throw;
} catch (const tenon::Error&) {
  return 0;
}
