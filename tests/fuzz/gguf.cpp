#include "frontends/language/gguf.h"

#include "frontends/language/gguf_decoder.h"
#include "fuzz.h"
#include "weights.h"

void tenon::fuzz::read(std::span<const std::byte> bytes) {
  language::GgufFile file = language::read_gguf({bytes});
  language::Weights weights = read_all(std::move(file.weights));
  read_all(language::decoder_of_gguf(file.metadata, weights));
}
