// A GGUF file has typed metadata, a list of tensors, and then their bytes. It is untrusted.
#pragma once

#include <nlohmann/json.hpp>

#include "frontends/language/settings.h"
#include "frontends/language/weights.h"

namespace tenon::language {

inline constexpr std::string_view gguf_magic = "GGUF";

struct GgufFile {
  /// Its keys are flat, dots and all. Its strings need not be UTF-8.
  Json metadata = Json::object();
  /// They point into the file.
  std::vector<Weight> weights;
};

/// Of version 2 or 3.
GgufFile read_gguf(const HeldBytes& file);

}  // namespace tenon::language
