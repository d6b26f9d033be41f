// The operators on text. A string is a number in the graph, so those that only move or compare
// strings need nothing here.
#include "frontends/onnx/lifters.h"
#include "frontends/onnx/regex.h"
#include "frontends/onnx/terms.h"
#include "support/error.h"
#include "support/text.h"

namespace tenon::onnx {
namespace {

/// A constant matrix with a row for each record, whose fields are all int32.
template <class Record>
Term table_of(Call& node, const std::vector<Record>& records) {
  constexpr int64_t width = sizeof(Record) / sizeof(std::int32_t);
  return node.constant(Tensor::copy_of(TensorView::of(
      reinterpret_cast<const std::int32_t*>(records.data()), {std::ssize(records), width})));
}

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

Term in_case(Call& node, const Term& x, std::int32_t Cases::* wanted) {
  std::vector<std::int32_t> from;
  std::vector<std::int32_t> to;
  for (const Cases& cases : cased_characters()) {
    if (cases.*wanted == cases.code) continue;
    from.push_back(cases.code);
    to.push_back(cases.*wanted);
  }
  return call("MapCharacters", {x, table_of(node, from), table_of(node, to)});
}

Term without_stop_words(Call& node, const Term& words, const Term& stop_words, bool is_exact) {
  const auto key = [&](const Term& x) {
    return along(is_exact ? x : in_case(node, x, &Cases::lower), 0, 2);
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
    words = in_case(node, words, action == "LOWER" ? &Cases::lower : &Cases::upper);
  // If nothing is left, the result is one empty string.
  return with_rank(pad_axis(words, 0, 0, max(1 - words.size(0), 0)), x.rank());
}

Term regex_full_match(Call& node) {
  const Automaton automaton = compile_regex(node.text("pattern", ""));
  return call("MatchStrings",
              {node.input(), table_of(node, automaton.states), table_of(node, automaton.ranges)});
}

}  // namespace

void add_string_lifters(Lifters& lifters) {
  lifters.add("StringConcat", string_concat);
  lifters.add("StringSplit", string_split);
  lifters.add("StringNormalizer", string_normalizer);
  lifters.add("RegexFullMatch", regex_full_match);
}

}  // namespace tenon::onnx
