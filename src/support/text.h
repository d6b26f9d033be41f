// Small helpers for building messages.
#pragma once

#include <string>
#include <string_view>

namespace tenon {

template <class Items, class Show>
std::string join(const Items& items, std::string_view separator, Show show) {
  std::string text;
  std::string_view before;
  for (const auto& item : items) {
    text.append(before).append(show(item));
    before = separator;
  }
  return text;
}

template <class Strings>
std::string join(const Strings& strings, std::string_view separator) {
  return join(strings, separator, [](std::string_view text) { return text; });
}

/// With control characters escaped, so that a name from a model cannot drive the terminal.
std::string printable(std::string_view text);
/// In double quotes, with quotes, backslashes and control characters escaped.
std::string quote(std::string_view text);

}  // namespace tenon
