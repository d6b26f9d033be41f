// Turns the bytes of tokens into text that can be shown at once: whole characters, and nothing of a
// stop string.
#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace tenon {

class TextStream {
 public:
  TextStream(const std::vector<std::string>& stops, bool drop_leading_space);

  /// The text that these bytes settle. After the last, nothing is held back.
  std::string add(std::string_view bytes, bool is_last);
  bool has_stopped() const { return has_stopped_; }

 private:
  /// Knuth, Morris and Pratt's search, so that a long stop string costs no more than a short one.
  class Search {
   public:
    explicit Search(std::string text);
    /// Takes the next byte, and says whether it ends a match.
    bool add(char byte);
    std::size_t matched() const { return matched_; }

   private:
    std::size_t after(std::size_t matched, char byte) const;

    std::string text_;
    /// For each length of a prefix, that of its longest proper suffix which is a prefix too.
    std::vector<std::size_t> borders_;
    std::size_t matched_ = 0;
  };

  void decode(unsigned char byte);

  std::vector<Search> searches_;
  /// The start of a character.
  std::string partial_;
  /// Whole characters that are not yet given out.
  std::string held_;
  bool drops_space_;
  bool has_stopped_ = false;
};

}  // namespace tenon
