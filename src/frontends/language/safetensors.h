// A safetensors file has the length of its header in 8 bytes, the header in JSON, and then the
// tensors' bytes. It is untrusted.
#pragma once

#include "frontends/language/weights.h"

namespace tenon::language {

/// The weights point into the file.
std::vector<Weight> read_safetensors(const HeldBytes& file);

}  // namespace tenon::language
