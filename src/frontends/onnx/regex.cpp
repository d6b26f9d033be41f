#include "frontends/onnx/regex.h"

#include <algorithm>
#include <charconv>
#include <map>
#include <optional>

#include "support/error.h"
#include "support/text.h"
#include "support/utf8.h"
#include "tenon/support/shape.h"

namespace tenon::onnx {
namespace {

using Text = std::string_view;
using Position = AutomatonState::Position;
using enum AutomatonState::Kind;

constexpr int max_repeats = 1000;  // as in RE2
constexpr int max_depth = 200;
constexpr std::size_t max_states = 200'000;
constexpr std::size_t max_ranges = 1'000'000;
constexpr int unbounded = -1;

/// Part of an automaton, which is entered at its first state and left past its last. Its forks are
/// relative, so it can be copied anywhere.
using Fragment = std::vector<AutomatonState>;

int length(const Fragment& fragment) { return static_cast<int>(fragment.size()); }

void append(Fragment& whole, const Fragment& more) {
  if (whole.size() + more.size() > max_states) fail("it needs more than {} states", max_states);
  whole.insert(whole.end(), more.begin(), more.end());
}

void append_ranges(CodeSet& whole, const CodeSet& more) {
  whole.insert(whole.end(), more.begin(), more.end());
  if (whole.size() > max_ranges) fail("it needs more than {} ranges of characters", max_ranges);
}

Fragment repeated(const Fragment& once, int least, int most) {
  Fragment whole;
  for (int i = 0; i < least; ++i) append(whole, once);
  if (most == unbounded) {
    if (least == 0) append(whole, concatenated({{Fork, 1, length(once) + 2}}, once));
    append(whole, {{Fork, -length(once), 1}});
  }
  for (int left = most - least; left > 0; --left) {
    append(whole, concatenated({{Fork, 1, left * (length(once) + 1)}}, once));
  }
  return whole;
}

Fragment assertion(Position position) { return {{Assert, static_cast<int>(position)}}; }

/// The first and last character of each range, by the name of a POSIX or Perl class.
CodeSet ascii_class(Text name) {
  using namespace std::string_view_literals;
  static const std::map<Text, Text> classes = {
      {"alnum", "09AZaz"},   {"alpha", "AZaz"},    {"ascii", "\0\x7f"sv},
      {"blank", "\t\t  "},   {"digit", "09"},      {"cntrl", "\0\x1f\x7f\x7f"sv},
      {"graph", "!~"},       {"lower", "az"},      {"print", " ~"},
      {"punct", "!/:@[`{~"}, {"space", "\t\r  "},  {"upper", "AZ"},
      {"word", "09AZ__az"},  {"xdigit", "09AFaf"}, {"\\d", "09"},
      {"\\s", "\t\n\f\r  "}, {"\\w", "09AZ__az"}};
  const auto found = classes.find(name);
  if (found == classes.end()) fail("there is no class {}", quote(name));
  CodeSet set;
  for (Text ends = found->second; !ends.empty(); ends.remove_prefix(2)) {
    set.push_back({static_cast<unsigned char>(ends[0]), static_cast<unsigned char>(ends[1])});
  }
  return set;
}

class Parser {
 public:
  explicit Parser(Text pattern) : rest_(pattern) {}

  Automaton run() {
    Fragment states = alternatives(0);
    if (!rest_.empty()) fail("a ) has no (");
    states.push_back({Accept});
    for (int i = 0; i < length(states); ++i) {
      if (states[i].kind == Fork) states[i] = {Fork, i + states[i].a, i + states[i].b};
    }
    return {states, ranges_};
  }

 private:
  struct Flags {
    bool ignores_case = false;
    bool is_multiline = false;
    bool dot_matches_newline = false;
  };

  bool accept(Text text) {
    if (!rest_.starts_with(text)) return false;
    rest_.remove_prefix(text.size());
    return true;
  }

  std::int32_t character() {
    if (rest_.empty()) fail("it ends too early");
    const std::int32_t code = take_code_point(rest_);
    if (code == invalid_code_point) fail("it is not valid UTF-8");
    return code;
  }

  Text text_until(Text end) {
    const Text text = rest_.substr(0, rest_.find(end));
    rest_.remove_prefix(text.size());
    if (!accept(end)) fail("a {} is missing", end);
    return text;
  }

  /// Up to `digits` digits. A number that is too large for any use saturates.
  std::optional<int> number(int base, std::size_t digits = Text::npos) {
    const Text text = rest_.substr(0, digits);
    unsigned value = max_code_point + 1;
    const char* end = std::from_chars(text.begin(), text.end(), value, base).ptr;
    rest_.remove_prefix(end - text.begin());
    if (end == text.begin()) return std::nullopt;
    return std::min<unsigned>(value, max_code_point + 1);
  }

  Fragment alternatives(int depth) {
    if (depth > max_depth) fail("groups are nested more than {} deep", max_depth);
    Fragment whole;
    std::vector<int> exits;
    Fragment choice = sequence(depth);
    for (; accept("|"); choice = sequence(depth)) {
      append(whole, concatenated({{Fork, 1, length(choice) + 2}}, choice));
      exits.push_back(length(whole));
      whole.push_back({Fork});
    }
    append(whole, choice);
    for (const int exit : exits) whole[exit].a = whole[exit].b = length(whole) - exit;
    return whole;
  }

  Fragment sequence(int depth) {
    Fragment whole;
    while (!rest_.empty() && !rest_.starts_with('|') && !rest_.starts_with(')')) {
      if (repetition()) fail("a repetition has nothing to repeat");
      std::optional<Fragment> last = accept("\\Q") ? quotation(whole) : atom(depth);
      if (!last) continue;
      if (const auto counts = repetition()) last = repeated(*last, counts->first, counts->second);
      append(whole, *last);
    }
    return whole;
  }

  /// Returns the last character, since a repetition applies to that alone.
  std::optional<Fragment> quotation(Fragment& whole) {
    std::optional<Fragment> last;
    while (!rest_.empty() && !accept("\\E")) {
      if (last) append(whole, *last);
      last = literal(character());
    }
    return last;
  }

  std::optional<std::pair<int, int>> repetition() {
    const auto counts = accept("*")   ? std::pair(0, unbounded)
                        : accept("+") ? std::pair(1, unbounded)
                        : accept("?") ? std::pair(0, 1)
                                      : counts_in_braces();
    if (counts) accept("?");  // greed cannot change whether the whole text matches
    return counts;
  }

  /// A brace that starts no count stands for itself.
  std::optional<std::pair<int, int>> counts_in_braces() {
    const Text start = rest_;
    const std::optional<int> least = accept("{") ? number(10) : std::nullopt;
    const int most = least && accept(",") ? number(10).value_or(unbounded) : least.value_or(0);
    if (!least || !accept("}")) {
      rest_ = start;
      return std::nullopt;
    }
    if (std::max(*least, most) > max_repeats || (most != unbounded && most < *least)) {
      fail("the repetition {} is not valid", start.substr(0, start.size() - rest_.size()));
    }
    return std::pair(*least, most);
  }

  /// Nothing for a group that only sets flags.
  std::optional<Fragment> atom(int depth) {
    using enum Position;
    if (accept("(")) return group(depth);
    if (accept("[")) return reading(bracketed_class());
    if (accept(".")) {
      return reading(complement(flags_.dot_matches_newline ? CodeSet() : CodeSet{{'\n', '\n'}}));
    }
    if (accept("^")) return assertion(flags_.is_multiline ? LineStart : TextStart);
    if (accept("$")) return assertion(flags_.is_multiline ? LineEnd : TextEnd);
    if (accept("\\A")) return assertion(TextStart);
    if (accept("\\z")) return assertion(TextEnd);
    if (accept("\\b")) return assertion(WordEdge);
    if (accept("\\B")) return assertion(NoWordEdge);
    if (const std::optional<CodeSet> set = escaped_class()) return reading(*set);
    return literal(escaped_character());
  }

  std::optional<Fragment> group(int depth) {
    const Flags outer = flags_;
    if (rest_.starts_with("?<=") || rest_.starts_with("?<!")) fail("RE2 has no look-behind");
    if (accept("?P<") || accept("?<")) {
      text_until(">");
    } else if (accept("?")) {
      read_flags();
      if (accept(")")) return std::nullopt;
      if (!accept(":")) fail("RE2 has no such group, and no look-ahead");
    }
    const Fragment inner = alternatives(depth + 1);
    if (!accept(")")) fail("a ) is missing");
    flags_ = outer;
    return inner;
  }

  void read_flags() {
    for (bool value = true;;) {
      if (accept("i")) {
        flags_.ignores_case = value;
      } else if (accept("m")) {
        flags_.is_multiline = value;
      } else if (accept("s")) {
        flags_.dot_matches_newline = value;
      } else if (value && accept("-")) {
        value = false;
      } else if (!accept("U")) {
        return;
      }
    }
  }

  CodeSet bracketed_class() {
    const bool is_negated = accept("^");
    CodeSet set;
    do {
      if (rest_.empty()) fail("a ] is missing");
      append_ranges(set, class_member());
    } while (!accept("]"));
    return is_negated ? complement(set) : set;
  }

  CodeSet class_member() {
    if (rest_.starts_with("[:") && rest_.find(":]", 2) != Text::npos) {
      accept("[:");
      const bool is_negated = accept("^");
      return with_flags(ascii_class(text_until(":]")), is_negated);
    }
    if (std::optional<CodeSet> set = escaped_class()) return *std::move(set);
    const std::int32_t first = escaped_character();
    const std::int32_t last = !rest_.starts_with("-]") && accept("-") ? escaped_character() : first;
    if (last < first) fail("a range of characters runs backwards");
    return with_flags({{first, last}});
  }

  std::optional<CodeSet> escaped_class() {
    for (const auto& [plain, negated] : {std::pair{"\\d", "\\D"}, {"\\s", "\\S"}, {"\\w", "\\W"}}) {
      if (accept(plain)) return with_flags(ascii_class(plain));
      if (accept(negated)) return with_flags(ascii_class(plain), true);
    }
    bool is_negated = accept("\\P");
    if (!is_negated && !accept("\\p")) return std::nullopt;
    Text name = rest_.substr(0, 1);
    if (character() == '{') {
      is_negated = is_negated != accept("^");
      name = text_until("}");
    }
    const CodeSet set = name == "Any" ? complement({}) : category_named(name);
    if (set.empty()) fail("{} is not one of Unicode's general categories", quote(name));
    return with_flags(set, is_negated);
  }

  std::int32_t escaped_character() {
    if (!accept("\\")) return character();
    const Text start = rest_;
    // A single digit other than 0 would be a back-reference.
    if (const auto octal = number(8, 3);
        octal && (*octal == 0 || start.size() - rest_.size() > 1)) {
      return *octal;
    }
    rest_ = start;
    if (accept("x")) return hexadecimal();
    const std::int32_t code = character();
    const std::size_t control = Text("afnrtv").find(start[0]);
    if (control != Text::npos) return static_cast<unsigned char>("\a\f\n\r\t\v"[control]);
    const bool is_alphanumeric = std::ranges::any_of(ascii_class("alnum"), [&](CodeRange range) {
      return range.first <= code && code <= range.last;
    });
    if (code < 0x80 && !is_alphanumeric) return code;
    fail("the escape \\{} is not supported", start.substr(0, start.size() - rest_.size()));
  }

  std::int32_t hexadecimal() {
    const bool has_braces = accept("{");
    const std::size_t before = rest_.size();
    const std::optional<int> code = number(16, has_braces ? Text::npos : 2);
    const bool is_whole = has_braces ? accept("}") : before - rest_.size() == 2;
    if (!code || !is_whole || *code > max_code_point) fail("a \\x escape is not valid");
    return *code;
  }

  CodeSet with_flags(CodeSet set, bool is_negated = false) const {
    if (flags_.ignores_case) set = with_all_cases(set);
    return is_negated ? complement(set) : set;
  }

  Fragment literal(std::int32_t code) { return reading(with_flags({{code, code}})); }

  Fragment reading(const CodeSet& set) {
    const int first = static_cast<int>(ranges_.size());
    append_ranges(ranges_, normalised(set));
    return {{Read, first, static_cast<int>(ranges_.size())}};
  }

  Text rest_;
  Flags flags_;
  std::vector<CodeRange> ranges_;
};

}  // namespace

Automaton compile_regex(std::string_view pattern) {
  return in_context("the pattern", [&] { return Parser(pattern).run(); });
}

}  // namespace tenon::onnx
