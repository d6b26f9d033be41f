#include "fuzz.h"
#include "ir/text_form.h"
#include "ops/builtin.h"

void tenon::fuzz::read(std::span<const std::byte> bytes) {
  static const Registry ops = builtin_ops();
  print(parse({reinterpret_cast<const char*>(bytes.data()), bytes.size()}, ops));
}
