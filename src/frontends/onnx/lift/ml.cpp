// Classical machine learning: features and look-up tables.
#include <algorithm>
#include <cmath>

#include "frontends/onnx/lifters.h"
#include "frontends/onnx/terms.h"
#include "support/error.h"

namespace tenon::onnx {
namespace {

/// Each skip of each length is a pass over the text, which reads that many items at each position.
constexpr int64_t max_ngram_reads = 256;

/// The list in whichever attribute is `stem` with the name of a type after it.
Term typed_list(Call& node, const std::string& stem) {
  if (node.has(stem + "strings")) return list_of(node, node.texts(stem + "strings"));
  if (node.has(stem + "int64s")) return list_of(node, node.integers(stem + "int64s"));
  if (node.has(stem + "floats")) return list_of(node, DType::F32, node.numbers(stem + "floats"));
  return flat(node.constant(node.tensor(stem + "tensor")));
}

/// What a key that is not listed maps to.
Term default_like(Call& node, const Term& values) {
  node.ignore({"default_float", "default_int64", "default_string"});
  if (node.has("default_tensor")) return node.constant(node.tensor("default_tensor"));
  if (values.dtype() == DType::StringId)
    return list_of(node, std::vector{node.text("default_string", "_Unused")});
  return is_float(values.dtype()) ? values.scalar(node.number("default_float", -0.0))
                                  : values.scalar(Size(node.integer("default_int64", -1)));
}

Term translate(Call& node, const Term& keys, const Term& values) {
  const Term x = node.input();
  const Term found =
      look_up(along(x, 0, 2), along(keys, 0, 2),
              with_shape(node, "the values", values, keys.shape()), default_like(node, values));
  return reshape(found, x.shape());
}

/// From strings to numbers or back, whichever the input is.
Term translate_either_way(Call& node, const Term& strings, const Term& numbers) {
  return node.input().dtype() == DType::StringId ? translate(node, strings, numbers)
                                                 : translate(node, numbers, strings);
}

Term label_encoder(Call& node) {
  if (!node.has("classes_strings"))
    return translate(node, typed_list(node, "keys_"), typed_list(node, "values_"));
  const Term classes = typed_list(node, "classes_");
  return translate_either_way(node, classes, positions(node, classes.size(0)));
}

Term category_mapper(Call& node) {
  return translate_either_way(node, list_of(node, node.texts("cats_strings")),
                              list_of(node, node.integers("cats_int64s")));
}

Term one_hot_encoder(Call& node) {
  const Term x = node.input();
  const Term categories = typed_list(node, "cats_");
  const Term columns = positions(node, categories.size(0));
  const Term queries = x.dtype() == DType::StringId ? x : cast(x, DType::I64);
  const Term found =
      look_up(along(queries, 0, 2), along(categories, 0, 2), columns, columns.scalar(-1));
  if (!node.flag("zeros", true)) {
    const Size unknown = count_true(node, below_zero(found));
    node.require(equals(unknown, 0), "{} of the values are in no category", unknown);
  }
  return cast(equal(unsqueeze(reshape(found, x.shape()), {-1}), columns), DType::F32);
}

/// A row whose norm is zero stays as it is.
Term normalizer(Call& node) {
  const Term x = cast(node.input(), DType::F32);
  const Text kind = node.choice("norm", {"MAX", "L1", "L2"});
  const Term norm = kind == "MAX"  ? reduce("ReduceMax", x, {-1})
                    : kind == "L1" ? total(call("Abs", x), {-1})
                                   : call("Sqrt", total(x * x, {-1}));
  return where(is_zero(norm), x, x / norm);
}

Term zip_map(Call& node) {
  const Term x =
      with_rank(cast(node.input(), DType::F32), std::max<int64_t>(node.input().rank(), 2));
  const Term keys = typed_list(node, "classlabels_");
  return call("Maps", {with_shape(node, "X", x, {x.size(0), keys.size(0)}), keys});
}

/// Counts the n-grams of `length` in each row of `text`. `slots` has one spare column at the end,
/// for those that are not in the pool.
Term count_ngrams(Call& node, Term slots, const Term& text, const Term& pool, const Term& columns) {
  const int64_t length = pool.size(1).constant();
  const int64_t skips = length == 1 ? 0 : node.integer("max_skip_count");
  if (skips < 0 || skips > max_ngram_reads / length) fail("max_skip_count is out of range");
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
  const Term text = x.rank() == 1 ? unsqueeze(x, {0}) : input_of_rank(node, 0, 2);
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
  lifters.add("ai.onnx.ml.CategoryMapper", category_mapper);
  lifters.add("ai.onnx.ml.OneHotEncoder", one_hot_encoder);
  lifters.add("ai.onnx.ml.Normalizer", normalizer);
  lifters.add("ai.onnx.ml.ZipMap", zip_map);
  lifters.add("ai.onnx.ml.Imputer", imputer);
  lifters.add("ai.onnx.ml.ArrayFeatureExtractor", array_feature_extractor);
  lifters.add("ai.onnx.ml.Binarizer", binarizer);
  lifters.add("ai.onnx.ml.Scaler", scaler);
}

}  // namespace tenon::onnx
