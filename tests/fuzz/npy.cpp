#include "cli/npy.h"

#include "fuzz.h"

void tenon::fuzz::read(std::span<const std::byte> bytes) { parse_npy(bytes); }
