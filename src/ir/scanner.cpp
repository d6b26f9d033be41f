#include "ir/scanner.h"

#include <algorithm>
#include <cctype>
#include <charconv>

#include "support/error.h"
#include "support/text.h"

namespace tenon {
namespace {

bool is_word_letter(char letter) {
  return std::isalnum(static_cast<unsigned char>(letter)) != 0 || letter == '_';
}

}  // namespace

Scanner::Scanner(std::string_view text) : text_(text) {
  constexpr std::string_view byte_order_mark = "\xef\xbb\xbf";
  if (text_.starts_with(byte_order_mark)) text_.remove_prefix(byte_order_mark.size());
}

char Scanner::peek() {
  while (position_ < text_.size()) {
    if (text_.substr(position_).starts_with("//")) {
      position_ = std::min(text_.find('\n', position_), text_.size());
    } else if (std::isspace(static_cast<unsigned char>(text_[position_])) != 0) {
      ++position_;
    } else {
      return text_[position_];
    }
  }
  return 0;
}

bool Scanner::at_end() { return peek() == 0 && position_ == text_.size(); }

bool Scanner::on_same_line() {
  return !at_end() &&
         text_.substr(token_end_, position_ - token_end_).find('\n') == std::string_view::npos;
}

bool Scanner::accept(std::string_view token) {
  peek();
  const std::string_view rest = text_.substr(position_);
  if (!rest.starts_with(token)) return false;
  if (is_word_letter(token.back()) && rest.size() > token.size() &&
      is_word_letter(rest[token.size()])) {
    return false;
  }
  token_end_ = position_ += token.size();
  return true;
}

void Scanner::expect(std::string_view token) {
  if (!accept(token)) expected(quote(token));
}

std::string Scanner::word() {
  if (!is_word_letter(peek())) expected("a name");
  const std::size_t start = position_;
  while (position_ < text_.size() && is_word_letter(text_[position_])) ++position_;
  token_end_ = position_;
  return std::string(text_.substr(start, position_ - start));
}

std::string Scanner::quoted() {
  expect("\"");
  std::string result;
  while (position_ < text_.size() && text_[position_] != '"') {
    const std::string_view rest = text_.substr(position_);
    unsigned code = 0;
    if (rest.starts_with("\\x") && rest.size() >= 4 &&
        std::from_chars(&rest[2], &rest[2] + 2, code, 16).ec == std::errc()) {
      result += static_cast<char>(code);
      position_ += 4;
    } else {
      if (rest[0] == '\\' && rest.size() > 1) ++position_;
      result += text_[position_++];
    }
  }
  expect("\"");
  return result;
}

template <class T>
T Scanner::parse_number(std::string_view what) {
  peek();
  T value{};
  const char* start = text_.data() + position_;
  const auto [end, error] = std::from_chars(start, text_.data() + text_.size(), value);
  if (error != std::errc()) expected(what);
  token_end_ = position_ += end - start;
  return value;
}

std::int64_t Scanner::integer() { return parse_number<std::int64_t>("an integer"); }
double Scanner::number() { return parse_number<double>("a number"); }

int Scanner::line() const {
  return 1 + static_cast<int>(std::ranges::count(text_.substr(0, token_end_), '\n'));
}

void Scanner::expected(std::string_view what) {
  if (at_end()) fail("expected {}, found the end of the text", what);
  token_end_ = position_;
  const std::string_view rest = text_.substr(position_, 20);
  fail("expected {}, found {}", what, quote(rest.substr(0, rest.find_first_of("\r\n"))));
}

}  // namespace tenon
