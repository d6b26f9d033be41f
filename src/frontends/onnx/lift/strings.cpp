// The operators on text. A string is a number in the graph, so those that only move or compare
// strings need nothing here.
#include <re2/re2.h>
#include <utf8proc.h>

#include <algorithm>

#include "frontends/onnx/lifters.h"
#include "frontends/onnx/terms.h"
#include "support/error.h"
#include "support/utf8.h"

namespace tenon::onnx {
namespace {

Term string_concat(Call& node) {
  const Term x = node.input(0);
  const Term y = node.input(1);
  const Shape shape = broadcast_shape(node, x.type(), y.type());
  return call("JoinStrings", {expand(x, shape), expand(y, shape)});
}

/// The pieces of each string along a new last axis, and how many they are.
Terms split_strings(Call& node, const Term& x, Text delimiter, int64_t max_splits) {
  Attributes attributes{{"delimiter", std::string(delimiter)}, {"max_splits", Size(max_splits)}};
  const Term pieces = call("CountPieces", {x}, attributes);
  const Term most = reduce("ReduceMax", flat(pieces), {0});
  const Size width = node.size(max(most, most.scalar(0)), counts);
  attributes.set("width", width);
  return {reshape(call("SplitStrings", {x}, attributes), concatenated(x.shape(), {width})), pieces};
}

Terms string_split(Call& node) {
  return split_strings(node, node.input(), node.text("delimiter", ""),
                       node.integer("maxsplit", -1));
}

/// utf8proc makes "ß" a capital, which Unicode's simple mapping does not.
std::int32_t to_upper(std::int32_t code) { return code == U'ß' ? code : utf8proc_toupper(code); }

using CaseMapping = std::int32_t (*)(std::int32_t);
struct CaseRules {
  CaseMapping lower, upper;
};

CaseRules case_rules(Text locale) {
  using Code = std::int32_t;
  if (locale == "C" || locale == "POSIX") {
    return {[](Code code) { return code < 0x80 ? utf8proc_tolower(code) : code; },
            [](Code code) { return code < 0x80 ? to_upper(code) : code; }};
  }
  const Text language = locale.substr(0, locale.find_first_of("_-."));
  if (language != "tr" && language != "az") return {utf8proc_tolower, to_upper};
  return {[](Code code) { return code == 'I' ? Code{U'ı'} : utf8proc_tolower(code); },
          [](Code code) { return code == 'i' ? Code{U'İ'} : to_upper(code); }};
}

/// The model carries the mapping as two constants, so the runtime needs no tables.
Term in_case(Call& node, const Term& x, CaseMapping change) {
  std::vector<double> from;
  std::vector<double> to;
  for (std::int32_t code = 0; code <= max_code_point; ++code) {
    if (change(code) == code) continue;
    from.push_back(code);
    to.push_back(change(code));
  }
  return call("MapCharacters", {x, list_of(node, DType::I32, from), list_of(node, DType::I32, to)});
}

Term without_stop_words(Call& node, const Term& words, const Term& stop_words,
                        const CaseRules& rules) {
  const bool is_exact = node.flag("is_case_sensitive");
  const auto key = [&](const Term& x) {
    return along(is_exact ? x : in_case(node, x, rules.lower), 0, 2);
  };
  const Term is_kept =
      look_up(key(words), key(stop_words), expand(node.scalar(DType::Bool, 0), stop_words.shape()),
              node.scalar(DType::Bool, 1));
  return gather(words, true_positions(node, is_kept));
}

Term string_normalizer(Call& node) {
  const Term x = node.input();
  const CaseRules rules = case_rules(node.text("locale", ""));
  Term words = x.rank() == 1 ? x : flat(with_shape(node, "X", x, {1, x.type().count()}));
  const Term stop_words = list_of(node, node.texts("stopwords", std::vector<Text>()));
  node.ignore({"is_case_sensitive"});
  if (stop_words.size(0) != 0) words = without_stop_words(node, words, stop_words, rules);
  const Text action = node.choice("case_change_action", {"NONE", "LOWER", "UPPER"});
  if (action != "NONE") words = in_case(node, words, action == "LOWER" ? rules.lower : rules.upper);
  // If nothing is left, the result is one empty string.
  return with_rank(pad_axis(words, 0, 0, max(1 - words.size(0), 0)), x.rank());
}

void check_pattern(Text pattern) {
  constexpr std::size_t most_shown = 200;  // RE2's message quotes the pattern
  if (const RE2 trial(pattern, RE2::Quiet); !trial.ok())
    fail("the pattern: {}", trial.error().substr(0, most_shown));
}

Term regex_full_match(Call& node) {
  const std::string pattern(node.text("pattern", ""));
  check_pattern(pattern);
  return call("MatchStrings", {node.input()}, {{"pattern", pattern}});
}

/// The tokens of each string as one string, with `terminator` after each.
Term token_lists(Call& node, Text terminator) {
  const bool separates = node.has("separators");
  node.ignore({"tokenexp"});
  std::vector<Text> patterns =
      separates ? node.texts("separators") : std::vector{node.text("tokenexp")};
  if (patterns.empty() || (!separates && patterns[0].empty()))
    fail("needs separators or a tokenexp");
  const int64_t least_length = positive(node, "mincharnum");
  if (patterns.size() == 1 && patterns[0] == (separates ? "" : ".")) {
    if (least_length > 1) fail("tokens are single characters, so mincharnum must be 1");
    patterns.clear();
  }
  std::ranges::for_each(patterns, check_pattern);
  return call("FindTokens", {node.input(), list_of(node, patterns)},
              {{"separates", Size(separates ? 1 : 0)},
               {"least_length", Size(least_length)},
               {"terminator", std::string(terminator)}});
}

/// The result's shape depends on the tokens. So that the patterns run only once, the tokens are
/// first joined by a byte that UTF-8 never has, and then counted and split as any text is.
Term tokenizer(Call& node) {
  constexpr Text terminator = "\xff";
  const Terms split = split_strings(node, token_lists(node, terminator), terminator, -1);
  const Size most = max(split[0].size(-1) - 1, 0);
  Term tokens = slice(split[0], -1, 0, most);
  const Term end = unsqueeze(split[1], {-1}) - 1;
  const auto text = [&](Text value) { return list_of(node, std::vector{value}); };
  const Term padding = text(node.text("pad_value"));
  if (!node.flag("mark")) return where(less(positions(node, most), end), tokens, padding);

  // Where there is no token at all, there are no marks either.
  const Size extra = min(most, 1);
  tokens = pad_axis(tokens, -1, extra, extra);
  const Term place = positions(node, tokens.size(-1)) - 1;
  const Term rest = where(equal(place, end), text("\x03"), padding);
  return where(below_zero(place), text("\x02"), where(less(place, end), tokens, rest));
}

}  // namespace

void add_string_lifters(Lifters& lifters) {
  lifters.add("StringConcat", string_concat);
  lifters.add("StringSplit", string_split);
  lifters.add("StringNormalizer", string_normalizer);
  lifters.add("RegexFullMatch", regex_full_match);
  lifters.add("com.microsoft.Tokenizer", tokenizer);
}

}  // namespace tenon::onnx
