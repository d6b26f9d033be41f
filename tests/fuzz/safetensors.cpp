// An input is a config.json, a zero byte, and a safetensors file.
#include "frontends/language/safetensors.h"

#include <nlohmann/json.hpp>

#include <algorithm>

#include "frontends/language/config.h"
#include "fuzz.h"
#include "weights.h"

void tenon::fuzz::read(std::span<const std::byte> bytes) {
  const auto zero = std::ranges::find(bytes, std::byte{0});
  if (zero == bytes.end()) return;
  language::Weights weights = read_all(language::read_safetensors({{zero + 1, bytes.end()}}));
  language::Settings config(language::parse_object({bytes.begin(), zero}));
  read_all(language::decoder_of_config(std::move(config), weights));
}
