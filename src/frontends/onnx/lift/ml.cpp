// Classical machine learning: features and look-up tables.
#include <algorithm>
#include <cmath>

#include "frontends/onnx/lift/classical.h"
#include "frontends/onnx/lift/scores.h"
#include "frontends/onnx/terms.h"
#include "support/error.h"

namespace tenon::onnx {
namespace {

/// Each skip of each length is a pass over the text, which reads that many items at each position.
constexpr int64_t max_ngram_reads = 256;

/// The list in whichever attribute is `stem` with the name of a type after it. Some converters
/// write the others too, empty.
Term typed_list(Call& node, const std::string& stem) {
  Terms lists;
  if (node.has(stem + "strings")) lists.push_back(list_of(node, node.texts(stem + "strings")));
  if (node.has(stem + "int64s")) lists.push_back(list_of(node, node.integers(stem + "int64s")));
  if (node.has(stem + "floats"))
    lists.push_back(list_of(node, DType::F32, node.numbers(stem + "floats")));
  if (node.has(stem + "tensor")) lists.push_back(flat(node.constant(node.tensor(stem + "tensor"))));
  if (lists.empty()) fail("needs an attribute whose name starts with {}", stem);
  const Term first = lists[0];
  std::erase_if(lists, [](const Term& list) { return list.size(0) == 0; });
  if (lists.size() > 1) fail("several attributes have names that start with {}", stem);
  return lists.empty() ? first : lists[0];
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
  Term found = look_up(along(queries, 0, 2), along(categories, 0, 2), columns, columns.scalar(-1));
  if (is_float(x.dtype())) found = where(flat(call("IsNaN", x)), found.scalar(-1), found);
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

/// For each skip, the n-gram that starts at each position of each row of `text`: the entry of
/// `numbers` for its row of `pool`, or else `missing`.
Terms find_ngrams(Call& node, const Term& text, const Term& pool, const Term& numbers,
                  const Size& missing) {
  const int64_t length = pool.size(1).constant();
  const int64_t skips = length == 1 ? 0 : node.integer("max_skip_count");
  if (skips < 0 || skips > max_ngram_reads / length) fail("max_skip_count is out of range");
  Terms found;
  for (int64_t step = 1; step <= skips + 1; ++step) {
    const Size count = max(text.size(1) - (length - 1) * step, 0);
    const Term grams = gather(
        text, positions(node, count, 0, 2) + positions(node, length) * static_cast<double>(step),
        1);
    const Term list = look_up(reshape(grams, {text.size(0) * count, length}), pool, numbers,
                              numbers.scalar(missing));
    found.push_back(reshape(list, {text.size(0), count}));
  }
  return found;
}

/// The same for all lengths, where the n-grams of the pool are numbered up to `missing`.
Terms find_all_ngrams(Call& node, const Term& text, const Size& missing) {
  const Term pool = typed_list(node, "pool_");
  const Ints starts = concatenated(node.integers("ngram_counts"), {pool.size(0).constant()});
  const Range lengths{positive(node, "min_gram_length"), positive(node, "max_gram_length")};
  node.ignore({"max_skip_count"});
  Terms found;
  Size seen = 0;
  for (int64_t length = 1; length < std::ssize(starts); ++length) {
    const Size items = Size(starts[length]) - starts[length - 1];
    const Size count = floor_div(items, length);
    if (lengths.contains(length) && count != 0) {
      const Term grams = reshape(slice(pool, 0, starts[length - 1], items), {count, length});
      const Term numbers = slice(positions(node, missing), 0, seen, count);
      found = concatenated(std::move(found), find_ngrams(node, text, grams, numbers, missing));
    }
    seen += count;
  }
  return found;
}

/// Each n-gram of the pool has a column and a weight. Any other adds zero to the first column.
Term tf_idf(Call& node) {
  const Term text = feature_rows(node);
  const Ints indexes = node.integers("ngram_indexes");
  if (indexes.empty() || std::ranges::min(indexes) < 0) fail("ngram_indexes are not columns");
  const Size width = Size(std::ranges::max(indexes)) + 1;
  const Term columns = list_of(node, indexes);
  const Text mode = node.choice("mode", {"TF", "IDF", "TFIDF"});
  std::vector<double> given = node.numbers("weights", std::vector<double>());
  if (mode == "TF" || given.empty()) given.assign(indexes.size(), 1);
  if (given.size() != indexes.size()) fail("needs as many weights as ngram_indexes");
  const Term weights = list_of(node, DType::F32, given);

  // For IDF an n-gram counts once, so its weight comes last.
  const bool is_once = mode == "IDF";
  const Term amounts = is_once ? expand(weights.scalar(1), weights.shape()) : weights;
  Term y = expand(weights.scalar(0), {text.size(0), width});
  for (const Term& found : find_all_ngrams(node, text, columns.size(0))) {
    const auto entries = [&](const Term& list) { return gather(pad_axis(list, 0, 0, 1), found); };
    y = scatter(y, entries(columns), entries(amounts), 1, is_once ? "max" : "add");
  }
  if (is_once) y = y * scatter(expand(weights.scalar(0), {width}), columns, weights);
  return node.input().rank() == 1 ? flat(y) : y;
}

/// Each input gives a fixed number of columns, to which it is cut or filled up with zeros.
Term feature_vectorizer(Call& node) {
  const Shape widths = per_axis(node, "inputdimensions", node.input_count());
  Terms parts;
  for (const Term& x : node.inputs()) {
    const Size& width = widths[parts.size()];
    if (width.constant() < 0) fail("inputdimensions are negative");
    const Term batch = with_rank(cast(x, DType::F32), std::max<int64_t>(x.rank(), 2));
    const Term rows = reshape(batch, {batch.size(0), product(part(batch.shape(), 1))});
    parts.push_back(pad_axis(rows, 1, 0, width - rows.size(1)));
  }
  return concat(parts, 1);
}

Term array_feature_extractor(Call& node) {
  const Term x = node.input();
  return gather(x.rank() == 1 ? unsqueeze(x, {0}) : x, flat(node.input(1)), -1);
}

Term binarizer(Call& node) {
  const Term x = as_float(node.input());
  return cast(less(x.scalar(node.number("threshold", 0)), x), node.input().dtype());
}

/// `x`, shaped so that a list with an entry for each feature broadcasts to it. The features are the
/// last axis. If axis 1 has their number, ONNX Runtime goes round the list whatever the other axes
/// are.
Term by_features(Call& node, const Term& x, const Term& list) {
  const Size& count = list.size(0);
  if (count == 1) return x;
  if (x.rank() > 2 && x.size(1) == count)
    return reshape(x, {x.size(0) * product(part(x.shape(), 2)), count});
  const Size features = x.rank() == 0 ? 1 : x.size(-1);
  node.require(equals(features, count), "the input has {} features, and the model {}", features,
               count);
  return x;
}

Term scaler(Call& node) {
  const Term x = as_float(node.input());
  const Term offsets = list_of(node, x.dtype(), node.numbers("offset"));
  const Term scales = list_of(node, x.dtype(), node.numbers("scale"));
  const Term y = by_features(node, by_features(node, x, offsets) - offsets, scales) * scales;
  return cast(reshape(y, x.shape()), DType::F32);
}

Term imputer(Call& node) {
  node.ignore({"replaced_value_float", "replaced_value_int64"});
  const Term values = cast(typed_list(node, "imputed_value_"), node.input().dtype());
  const Term x = by_features(node, node.input(), values);
  const double replaced = node.number("replaced_value_float", 0);
  const Term is_missing = !is_float(x.dtype())
                              ? equal(x, x.scalar(Size(node.integer("replaced_value_int64", 0))))
                          : std::isnan(replaced) ? call("IsNaN", x)
                                                 : equal(x, x.scalar(replaced));
  return reshape(where(is_missing, values, x), node.input().shape());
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
  lifters.add("ai.onnx.ml.FeatureVectorizer", feature_vectorizer);
  add_support_vector_lifters(lifters);
  add_microsoft_classical_lifters(lifters);
}

}  // namespace tenon::onnx
