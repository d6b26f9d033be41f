// From the metadata and the tensors of a GGUF file, as llama.cpp's converter writes them, to a
// description.
#pragma once

#include "frontends/language/decoder.h"
#include "frontends/language/settings.h"

namespace tenon::language {

/// Refuses an architecture, a setting or a tensor that it does not know.
Decoder decoder_of_gguf(const Json& metadata, Weights& weights);

}  // namespace tenon::language
