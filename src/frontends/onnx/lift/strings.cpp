// The operators on text. A string is a number in the graph, so those that only move or compare
// strings need nothing here.
#include <re2/re2.h>
#include <utf8proc.h>

#include "frontends/onnx/lifters.h"
#include "frontends/onnx/terms.h"
#include "support/error.h"
#include "support/text.h"
#include "support/utf8.h"

namespace tenon::onnx {
namespace {

Term string_concat(Call& node) {
  const Term x = node.input(0);
  const Term y = node.input(1);
  const Shape shape = broadcast_shape(node, x.type(), y.type());
  return call("JoinStrings", {expand(x, shape), expand(y, shape)});
}

Terms string_split(Call& node) {
  const Term x = node.input();
  Attributes attributes{{"delimiter", std::string(node.text("delimiter", ""))},
                        {"max_splits", Size(node.integer("maxsplit", -1))}};
  const Term pieces = call("CountPieces", {x}, attributes);
  const Term most = reduce("ReduceMax", flat(pieces), {0});
  const Size width = node.size(max(most, most.scalar(0)), counts);
  attributes.set("width", width);
  return {reshape(call("SplitStrings", {x}, attributes), concatenated(x.shape(), {width})), pieces};
}

/// utf8proc makes "ß" a capital, which Unicode's simple mapping does not.
std::int32_t to_upper(std::int32_t code) { return code == U'ß' ? code : utf8proc_toupper(code); }

/// The model carries the mapping as two constants, so the runtime needs no tables.
Term in_case(Call& node, const Term& x, std::int32_t (*change)(std::int32_t)) {
  std::vector<double> from;
  std::vector<double> to;
  for (std::int32_t code = 0; code <= max_code_point; ++code) {
    if (change(code) == code) continue;
    from.push_back(code);
    to.push_back(change(code));
  }
  return call("MapCharacters", {x, list_of(node, DType::I32, from), list_of(node, DType::I32, to)});
}

Term without_stop_words(Call& node, const Term& words, const Term& stop_words, bool is_exact) {
  const auto key = [&](const Term& x) {
    return along(is_exact ? x : in_case(node, x, utf8proc_tolower), 0, 2);
  };
  const Term is_kept =
      look_up(key(words), key(stop_words), expand(node.scalar(DType::Bool, 0), stop_words.shape()),
              node.scalar(DType::Bool, 1));
  return gather(words, true_positions(node, is_kept));
}

Term string_normalizer(Call& node) {
  const Term x = node.input();
  const Text locale = node.text("locale", "");
  if (locale.starts_with("tr") || locale.starts_with("az")) {
    fail("the locale {} has case rules of its own, which are not supported", quote(locale));
  }
  Term words = x.rank() == 1 ? x : flat(with_shape(node, "X", x, {1, x.type().count()}));
  const Term stop_words = list_of(node, node.texts("stopwords", std::vector<Text>()));
  const bool is_exact = node.flag("is_case_sensitive");
  if (stop_words.size(0) != 0) words = without_stop_words(node, words, stop_words, is_exact);
  const Text action = node.choice("case_change_action", {"NONE", "LOWER", "UPPER"});
  if (action != "NONE")
    words = in_case(node, words, action == "LOWER" ? utf8proc_tolower : to_upper);
  // If nothing is left, the result is one empty string.
  return with_rank(pad_axis(words, 0, 0, max(1 - words.size(0), 0)), x.rank());
}

Term regex_full_match(Call& node) {
  const std::string pattern(node.text("pattern", ""));
  constexpr std::size_t most_shown = 200;  // RE2's message quotes the pattern
  if (const RE2 trial(pattern, RE2::Quiet); !trial.ok())
    fail("the pattern: {}", trial.error().substr(0, most_shown));
  return call("MatchStrings", {node.input()}, {{"pattern", pattern}});
}

}  // namespace

void add_string_lifters(Lifters& lifters) {
  lifters.add("StringConcat", string_concat);
  lifters.add("StringSplit", string_split);
  lifters.add("StringNormalizer", string_normalizer);
  lifters.add("RegexFullMatch", regex_full_match);
}

}  // namespace tenon::onnx
