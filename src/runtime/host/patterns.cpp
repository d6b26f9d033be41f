// Regular expressions, which RE2 matches. A runtime may be built without it.
#ifdef TENON_HAS_RE2

#include <re2/re2.h>

#include <algorithm>
#include <array>
#include <map>
#include <memory>
#include <optional>

#include "runtime/host/distinct_strings.h"
#include "support/error.h"
#include "support/text.h"
#include "support/utf8.h"

namespace tenon::host {
namespace {

using Text = std::string_view;

/// Of the matches that start first, the longest counts.
class Pattern {
 public:
  explicit Pattern(Text source) : automaton_(source, options()) {
    if (!automaton_.ok()) fail("this machine's RE2 refuses the pattern: {}", automaton_.error());
    // Text is mostly cut by such as `[a-z0-9]+` or ` `, for which a table is many times quicker.
    static const RE2 simple(R"((\[[\w ,.;:!?'-]+\]|\\[[:punct:]wds]|[\w ,;:!'-])\+?)");
    if (!RE2::FullMatch(source, simple)) return;
    is_table_ = true;
    repeats_ = source.ends_with('+') && source != "\\+";
    for (int code = 0; code < 0x80; ++code)
      members_[code] = matches(std::string(1, static_cast<char>(code)));
  }

  bool matches(Text text) const { return RE2::FullMatch(text, automaton_); }

  std::optional<Text> search(Text text, std::size_t from) const {
    if (from > text.size()) return std::nullopt;
    if (is_table_) return search_table(text.substr(from));
    re2::StringPiece match;
    if (!automaton_.Match(text, from, text.size(), RE2::UNANCHORED, &match, 1)) return std::nullopt;
    return Text(match.data(), match.size());
  }

 private:
  static RE2::Options options() {
    RE2::Options result(RE2::Quiet);
    result.set_longest_match(true);
    return result;
  }

  std::optional<Text> search_table(Text text) const {
    const auto is_member = [&](unsigned char byte) { return members_[byte]; };
    const auto* start = std::ranges::find_if(text, is_member);
    if (start == text.end()) return std::nullopt;
    return Text(start, repeats_ ? std::find_if_not(start, text.end(), is_member) : start + 1);
  }

  RE2 automaton_;
  bool is_table_ = false;
  bool repeats_ = false;
  std::array<bool, 256> members_{};
};

/// Compiling a pattern can take far longer than matching, so each thread keeps some.
std::shared_ptr<const Pattern> compiled(Text source) {
  constexpr std::size_t most_kept = 64;
  thread_local std::map<std::string, std::shared_ptr<const Pattern>, std::less<>> kept;
  if (const auto found = kept.find(source); found != kept.end()) return found->second;
  if (kept.size() > most_kept) kept.clear();
  return kept.emplace(source, std::make_shared<const Pattern>(source)).first->second;
}

/// Of valid UTF-8.
bool starts_character(char byte) { return (byte & 0xc0) != 0x80; }

/// Where the next character starts. From the end of the text, that is beyond it.
std::size_t after_character(Text text, std::size_t at) {
  for (++at; at < text.size() && !starts_character(text[at]);) ++at;
  return at;
}

void require_utf8(Text text) {
  if (std::ranges::all_of(text, [](unsigned char byte) { return byte < 0x80; })) return;
  for (Text rest = text; !rest.empty();) {
    if (take_code_point(rest) == invalid_code_point)
      fail("string {} is not valid UTF-8", quote(text));
  }
}

class Tokenizer {
 public:
  explicit Tokenizer(const HostCall& call)
      : separates_(integer(call, "separates") != 0), least_(integer(call, "least_length")) {
    for (const int64_t id : elements<const int64_t>(call.inputs[1]))
      patterns_.push_back(compiled(call.strings->text(id)));
  }

  /// The list lasts until the next call.
  std::span<const Text> tokens_of(Text text) {
    require_utf8(text);
    tokens_.assign(patterns_.empty() ? 0 : 1, text);
    if (patterns_.empty()) add_characters(text);
    for (const auto& pattern : patterns_) {
      pieces_.swap(tokens_);
      tokens_.clear();
      for (const Text piece : pieces_)
        separates_ ? add_gaps(*pattern, piece) : add_matches(*pattern, piece);
    }
    return tokens_;
  }

 private:
  /// Returns whether it was long enough.
  bool add(Text token) {
    const bool is_kept = std::ranges::count_if(token, starts_character) >= least_;
    if (is_kept) tokens_.push_back(token);
    return is_kept;
  }

  void add_characters(Text text) {
    for (; !text.empty(); text.remove_prefix(tokens_.back().size()))
      tokens_.push_back(text.substr(0, after_character(text, 0)));
  }

  void add_matches(const Pattern& pattern, Text text) {
    for (std::size_t at = 0; const std::optional<Text> match = pattern.search(text, at);) {
      const std::size_t start = match->data() - text.data();
      at = add(*match) ? start + match->size() : after_character(text, start);
    }
  }

  /// An empty match takes the next character with it, as in ONNX Runtime.
  void add_gaps(const Pattern& pattern, Text text) {
    std::size_t at = 0;
    while (const std::optional<Text> match = pattern.search(text, at)) {
      const std::size_t start = match->data() - text.data();
      add(text.substr(at, start - at));
      at = match->empty() ? after_character(text, start) : start + match->size();
    }
    if (at < text.size()) add(text.substr(at));
  }

  bool separates_;
  int64_t least_;
  std::vector<std::shared_ptr<const Pattern>> patterns_;
  std::vector<Text> tokens_, pieces_;
};

}  // namespace

void match_pattern(const HostCall& call) {
  const auto pattern = compiled(call.attribute("pattern").text);
  map_distinct<bool>(call, [&](Text text) { return pattern->matches(text); });
}

void find_tokens(const HostCall& call) {
  const auto texts = elements<const int64_t>(call.inputs[0]);
  const Text terminator = call.attribute("terminator").text;
  int64_t bytes = 0;
  for (const int64_t id : texts) bytes += std::ssize(call.strings->text(id));
  // Threads may read the pool together, but not add to it.
  std::vector<std::string> lists(texts.size());
  const int64_t cost = 64 * (1 + bytes / std::ssize(texts));
  call.share(std::ssize(texts), cost, [&](int64_t begin, int64_t end) {
    Tokenizer tokenizer(call);
    for (int64_t i = begin; i < end; ++i) {
      for (const Text token : tokenizer.tokens_of(call.strings->text(texts[i])))
        lists[i].append(token).append(terminator);
    }
  });
  std::ranges::transform(lists, elements<int64_t>(call.result).begin(),
                         [&](Text list) { return call.strings->intern(list); });
}

}  // namespace tenon::host

#endif
