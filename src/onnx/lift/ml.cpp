// Classical machine learning: features and look-up tables, on numbers.
#include <algorithm>
#include <cmath>

#include "onnx/lifters.h"
#include "onnx/terms.h"
#include "support/error.h"

namespace tenon::onnx {
namespace {

/// Each combination of length and skip is a pass over the text.
constexpr int64_t max_ngram_passes = 256;

/// For each row of `queries`, the entry of `values` whose row of `keys` equals it, or `otherwise`.
Term look_up(const Term& queries, const Term& keys, const Term& values, const Term& otherwise) {
  const Term order = call("RowOrder", as_sortable(keys));
  const Term found = call("FindRows", {as_sortable(queries), gather(as_sortable(keys), order)});
  return gather(concat({gather(values, order), reshape(otherwise, {1})}, 0), found);
}

/// The list in whichever attribute is `stem` with the name of a type after it.
Term typed_list(Call& node, const std::string& stem) {
  if (node.has(stem + "strings")) fail("strings are not supported");
  if (node.has(stem + "int64s")) return list_of(node, node.integers(stem + "int64s"));
  if (node.has(stem + "floats")) return list_of(node, DType::F32, node.numbers(stem + "floats"));
  return flat(node.constant(node.tensor(stem + "tensor")));
}

Term label_encoder(Call& node) {
  const Term x = node.input();
  const Term keys = typed_list(node, "keys_");
  const Term values = with_shape(node, "the values", typed_list(node, "values_"), keys.shape());
  node.ignore({"default_float", "default_int64", "default_string"});
  const Term otherwise = node.has("default_tensor") ? node.constant(node.tensor("default_tensor"))
                         : is_float(values.dtype())
                             ? values.scalar(node.number("default_float", -0.0))
                             : values.scalar(Size(node.integer("default_int64", -1)));
  return reshape(look_up(along(x, 0, 2), along(keys, 0, 2), values, otherwise), x.shape());
}

/// Counts the n-grams of `length` in each row of `text`. `slots` has one spare column at the end,
/// for those that are not in the pool.
Term count_ngrams(Call& node, Term slots, const Term& text, const Term& pool, const Term& columns) {
  const int64_t length = pool.size(1).constant();
  const int64_t skips = length == 1 ? 0 : node.integer("max_skip_count");
  if (skips > max_ngram_passes / length) fail("max_skip_count is too large");
  for (int64_t step = 1; step <= skips + 1; ++step) {
    const Size count = max(text.size(1) - (length - 1) * step, 0);
    const Term grams = gather(
        text, positions(node, count, 0, 2) + positions(node, length) * static_cast<double>(step),
        1);
    const Term found = look_up(reshape(grams, {text.size(0) * count, length}), pool, columns,
                               columns.scalar(slots.size(1) - 1));
    const Shape shape{text.size(0), count};
    slots = scatter(slots, reshape(found, shape), expand(slots.scalar(1), shape), 1, "add");
  }
  return slots;
}

Term tf_idf(Call& node) {
  const Term x = node.input();
  const Term text = cast(x.rank() == 1 ? unsqueeze(x, {0}) : input_of_rank(node, 0, 2), DType::I64);
  const Term pool = typed_list(node, "pool_");
  const Ints columns = node.integers("ngram_indexes");
  if (columns.empty() || std::ranges::min(columns) < 0) fail("ngram_indexes are not columns");
  const Size width = Size(std::ranges::max(columns)) + 1;
  const Ints starts = concatenated(node.integers("ngram_counts"), {pool.size(0).constant()});
  const Range lengths{positive(node, "min_gram_length"), positive(node, "max_gram_length")};
  node.ignore({"max_skip_count"});

  Term slots = expand(node.scalar(DType::F32, 0), {text.size(0), width + 1});
  const Term all_columns = list_of(node, columns);
  Size seen = 0;
  for (int64_t length = 1; length < std::ssize(starts); ++length) {
    const Size items = Size(starts[length]) - starts[length - 1];
    const Size count = floor_div(items, length);
    if (lengths.contains(length) && count != 0) {
      const Term grams = reshape(slice(pool, 0, starts[length - 1], items), {count, length});
      slots = count_ngrams(node, slots, text, grams, slice(all_columns, 0, seen, count));
    }
    seen += count;
  }
  Term y = slice(slots, 1, 0, width);
  const Text mode = node.choice("mode", {"TF", "IDF", "TFIDF"});
  if (mode == "IDF") y = min(y, y.scalar(1));
  const std::vector<double> weights = node.numbers("weights", std::vector<double>());
  if (mode != "TF" && !weights.empty()) {
    y = y * with_shape(node, "weights", list_of(node, DType::F32, weights), {width});
  }
  return x.rank() == 1 ? flat(y) : y;
}

Term array_feature_extractor(Call& node) {
  const Term x = node.input();
  return gather(x.rank() == 1 ? unsqueeze(x, {0}) : x, flat(node.input(1)), -1);
}

Term binarizer(Call& node) {
  const Term x = as_float(node.input());
  return cast(less(x.scalar(node.number("threshold", 0)), x), node.input().dtype());
}

Term scaler(Call& node) {
  const Term x = cast(node.input(), DType::F32);
  const auto list = [&](Text name) { return list_of(node, DType::F32, node.numbers(name)); };
  return reshape((x - list("offset")) * list("scale"), x.shape());
}

Term imputer(Call& node) {
  const Term x = node.input();
  node.ignore({"replaced_value_float", "replaced_value_int64"});
  const Term values = cast(typed_list(node, "imputed_value_"), x.dtype());
  const double replaced = node.number("replaced_value_float", 0);
  const Term is_missing = !is_float(x.dtype())
                              ? equal(x, x.scalar(Size(node.integer("replaced_value_int64", 0))))
                          : std::isnan(replaced) ? call("IsNaN", x)
                                                 : equal(x, x.scalar(replaced));
  return reshape(where(is_missing, values, x), x.shape());
}

}  // namespace

void add_ml_lifters(Lifters& lifters) {
  lifters.add("TfIdfVectorizer", tf_idf);
  lifters.add("ai.onnx.ml.LabelEncoder", label_encoder);
  lifters.add("ai.onnx.ml.Imputer", imputer);
  lifters.add("ai.onnx.ml.ArrayFeatureExtractor", array_feature_extractor);
  lifters.add("ai.onnx.ml.Binarizer", binarizer);
  lifters.add("ai.onnx.ml.Scaler", scaler);
}

}  // namespace tenon::onnx
