// The tokens of the text form. White space and `//` comments between them are skipped.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

namespace tenon {

class Scanner {
 public:
  explicit Scanner(std::string_view text);

  /// The next character, or 0 at the end.
  char peek();
  bool at_end();
  /// Whether the next token is on the line of the last one.
  bool on_same_line();
  /// Takes the given punctuation or whole word if it comes next.
  bool accept(std::string_view token);
  void expect(std::string_view token);

  /// Letters, digits and underscores.
  std::string word();
  std::string quoted();
  std::int64_t integer();
  double number();

  int line() const;
  [[noreturn]] void expected(std::string_view what);

 private:
  template <class T>
  T parse_number(std::string_view what);

  std::string_view text_;
  std::size_t position_ = 0;
  std::size_t token_end_ = 0;
};

}  // namespace tenon
