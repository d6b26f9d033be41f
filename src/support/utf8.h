// Reading and writing UTF-8.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

namespace tenon {

inline constexpr std::int32_t max_code_point = 0x10ffff;
inline constexpr std::int32_t invalid_code_point = -1;

/// Removes the first character of `text`, which must not be empty. A byte that starts no valid
/// character is removed alone, and gives `invalid_code_point`.
std::int32_t take_code_point(std::string_view& text);
void append_code_point(std::string& text, std::int32_t code);

}  // namespace tenon
