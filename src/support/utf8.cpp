#include "support/utf8.h"

#include <array>
#include <bit>

namespace tenon {
namespace {

/// The least code point that needs 2, 3 and 4 bytes.
constexpr std::array<std::int32_t, 3> least_code{0x80, 0x800, 0x10000};

}  // namespace

std::int32_t take_code_point(std::string_view& text) {
  const auto lead = static_cast<unsigned char>(text.front());
  text.remove_prefix(1);
  if (lead < 0x80) return lead;
  const int following = std::countl_one(lead) - 1;
  if (following < 1 || following > 3 || following > std::ssize(text)) return invalid_code_point;
  std::int32_t code = lead & (0x3f >> following);
  for (const char byte : text.substr(0, following)) {
    if ((byte & 0xc0) != 0x80) return invalid_code_point;
    code = code << 6 | (byte & 0x3f);
  }
  if (code < least_code[following - 1] || code > max_code_point) return invalid_code_point;
  text.remove_prefix(following);
  return code;
}

void append_code_point(std::string& text, std::int32_t code) {
  int following = 0;
  while (following < 3 && code >= least_code[following]) ++following;
  const int marker = following == 0 ? 0 : 0xff80 >> following;
  text += static_cast<char>(marker | code >> (6 * following));
  while (following-- > 0) text += static_cast<char>(0x80 | (code >> (6 * following) & 0x3f));
}

}  // namespace tenon
