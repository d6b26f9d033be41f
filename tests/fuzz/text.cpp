#include "backends/backend.h"
#include "fuzz.h"
#include "ir/text_form.h"

void tenon::fuzz::read(std::span<const std::byte> bytes) {
  static const Registry ops = all_ops();
  print(parse({reinterpret_cast<const char*>(bytes.data()), bytes.size()}, ops));
}
