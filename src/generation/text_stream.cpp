#include "generation/text_stream.h"

#include <algorithm>
#include <utility>

namespace tenon {
namespace {

constexpr std::string_view replacement = "\xef\xbf\xbd";

// These two follow Unicode's table of well-formed UTF-8.

/// 0 for a byte that starts no character.
std::size_t character_length(unsigned char first) {
  if (first < 0x80) return 1;
  if (first < 0xc2 || first > 0xf4) return 0;
  return first < 0xe0 ? 2 : first < 0xf0 ? 3 : 4;
}

bool continues(std::string_view start, unsigned char byte) {
  const unsigned char only = start.size() == 1 ? start[0] : 0;
  const int least = only == 0xe0 ? 0xa0 : only == 0xf0 ? 0x90 : 0x80;
  const int most = only == 0xed ? 0x9f : only == 0xf4 ? 0x8f : 0xbf;
  return byte >= least && byte <= most;
}

}  // namespace

TextStream::Search::Search(std::string text) : text_(std::move(text)), borders_(text_.size() + 1) {
  for (std::size_t i = 1; i < text_.size(); ++i) borders_[i + 1] = after(borders_[i], text_[i]);
}

std::size_t TextStream::Search::after(std::size_t matched, char byte) const {
  while (matched == text_.size() || text_[matched] != byte) {
    if (matched == 0) return 0;
    matched = borders_[matched];
  }
  return matched + 1;
}

bool TextStream::Search::add(char byte) {
  matched_ = after(matched_, byte);
  return matched_ == text_.size();
}

TextStream::TextStream(const std::vector<std::string>& stops, bool drop_leading_space)
    : searches_(stops.begin(), stops.end()), drops_space_(drop_leading_space) {}

/// The start of a character that is cut short becomes one U+FFFD, as Unicode recommends.
void TextStream::decode(unsigned char byte) {
  if (!partial_.empty() && !continues(partial_, byte)) {
    held_ += replacement;
    partial_.clear();
  }
  partial_ += static_cast<char>(byte);
  const std::size_t length = character_length(partial_[0]);
  if (partial_.size() < length) return;
  held_ += length == 0 ? replacement : partial_;
  partial_.clear();
}

std::string TextStream::add(std::string_view bytes, bool is_last) {
  if (!bytes.empty() && std::exchange(drops_space_, false) && bytes[0] == ' ')
    bytes.remove_prefix(1);
  const std::size_t searched = held_.size();
  for (const char byte : bytes) decode(byte);
  if (is_last && !partial_.empty()) held_ += replacement;

  std::size_t first_match = held_.size();
  std::size_t undecided = 0;
  for (Search& search : searches_) {
    for (std::size_t i = searched; i < held_.size(); ++i) {
      if (search.add(held_[i])) first_match = std::min(first_match, i + 1 - search.matched());
    }
    undecided = std::max(undecided, search.matched());
  }
  has_stopped_ = first_match < held_.size();
  std::string text =
      held_.substr(0, has_stopped_ || is_last ? first_match : held_.size() - undecided);
  held_.erase(0, text.size());
  return text;
}

}  // namespace tenon
