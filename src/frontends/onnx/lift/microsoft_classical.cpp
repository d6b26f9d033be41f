// ONNX Runtime's operators for distances, hashes and words, and its forerunners of standard ones.
#include <cmath>

#include "frontends/onnx/lift/classical.h"
#include "frontends/onnx/lift/distances.h"
#include "frontends/onnx/lift/scores.h"
#include "frontends/onnx/terms.h"

namespace tenon::onnx {
namespace {

Term distances(Call& node) {
  const Term a = input_of_rank(node, 0, 2);
  const Term b = input_of_rank(node, 1, 2);
  const Term squares = squared_distances(node, a, with_shape(node, "B", b, {b.size(0), a.size(1)}));
  const Text metric = node.choice("metric", {"sqeuclidean", "euclidean"});
  return metric == "euclidean" ? call("Sqrt", squares) : squares;
}

Term murmur_hash(Call& node) {
  const Term hash = call("MurmurHash", {node.input()}, {{"seed", Size(node.integer("seed", 0))}});
  return node.flag("positive", true) ? hash : cast(hash, DType::I32);
}

Term inverse(Call& node) {
  return cast(call("Invert", widened(node.input())), node.input().dtype());
}

/// Convolves the embedded characters of each word, and keeps each filter's best response. A word's
/// length is its number of positive characters, and one that starts with padding gives zeros.
Term word_conv_embedding(Call& node) {
  const Term words = cast(input_of_rank(node, 0, 2), DType::I64);
  const Term table = input_of_rank(node, 3, 2);
  const Term given = input_of_rank(node, 1, 4);
  const auto stated = [&](Text name, const Size& size) {
    return node.integer(name, -1) == -1 ? size : Size(node.integer(name));
  };
  const Size filters = stated("embedding_size", given.size(0));
  const Size taps = stated("conv_window_size", given.size(2));
  const Size depth = stated("char_embedding_size", table.size(1));
  const Term weights = with_shape(node, "W", given, {filters, 1, taps, depth});
  node.require(at_most(taps, words.size(1)), "words of {} are shorter than the window of {}",
               words.size(1), taps);

  const Size count = words.size(1) - taps + 1;
  const Term starts = positions(node, count, 0, 2);
  const Term windows = gather(with_shape(node, "C", table, {table.size(0), depth}),
                              gather(words, starts + positions(node, taps), 1));
  const Term responses = dot_products(reshape(windows, {words.size(0), count, taps * depth}),
                                      reshape(weights, {filters, taps * depth}));
  const Term is_character = less(words.scalar(0), words);
  const Term lengths = unsqueeze(total(cast(is_character, DType::I64), {1}), {2});
  const Term is_inside = is_zero(starts) | less_equal(starts + starts.scalar(taps), lengths);
  const Term best = reduce("ReduceMax", where(is_inside, responses, table.scalar(-INFINITY)), {1});
  const Term bias = with_shape(node, "B", flat(node.input(2)), {filters});
  return masked(slice(is_character, 1, 0, 1), call("Tanh", squeeze(best, {1}) + bias));
}

Term range_in_steps_of_one(Call& node) {
  const Term start = reshape(node.input(0), {});
  const Term limit = reshape(node.input(1), {});
  const Size count = is_float(start.dtype())
                         ? node.size(cast(call("Ceil", limit - start), DType::I64))
                         : node.size(limit) - node.size(start);
  return cast(positions(node, max(count, 0)), start.dtype()) + start;
}

/// The distinct values in the order of their arrival, the number of each element's, and their
/// counts.
Terms unique(Call& node) {
  const Term x = input_of_rank(node, 0, 1);
  const Term numbers = call("NumberDistinct", x);
  const Term last = reduce("ReduceMax", numbers, {0});
  const Shape shape{node.size(max(last, last.scalar(-1)) + 1, counts)};
  const auto by_number = [&](const Term& values, const char* reduction) {
    return scatter(expand(values.scalar(0), shape), numbers, values, 0, reduction);
  };
  return {by_number(x, "none"), numbers, by_number(expand(numbers.scalar(1), x.shape()), "add")};
}

}  // namespace

void add_microsoft_classical_lifters(Lifters& lifters) {
  lifters.add("com.microsoft.CDist", distances);
  lifters.add("com.microsoft.MurmurHash3", murmur_hash);
  lifters.add("com.microsoft.Inverse", inverse);
  lifters.add("com.microsoft.WordConvEmbedding", word_conv_embedding);
  lifters.add("com.microsoft.ExpandDims", lifters.table().at("Unsqueeze"));
  lifters.add("com.microsoft.Range", [range = lifters.table().at("Range")](Call& node) {
    return node.optional_input(2) ? range(node)[0] : range_in_steps_of_one(node);
  });
  lifters.add("com.microsoft.Unique", unique);
}

}  // namespace tenon::onnx
