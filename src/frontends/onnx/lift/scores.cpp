#include "frontends/onnx/lift/scores.h"

#include <algorithm>
#include <cmath>
#include <numbers>

#include "frontends/onnx/terms.h"
#include "support/error.h"
#include "support/text.h"

namespace tenon::onnx {
namespace {

/// Scores that are zero, or nearly, take no part and become zero.
Term softmax_of_non_zeros(const Term& scores) {
  const Term is_absent = less_equal(magnitude(scores), scores.scalar(1e-7F));
  return reduce("Softmax", where(is_absent, scores.scalar(-INFINITY), scores), {1});
}

/// The normal distribution's quantile, by Winitzki's approximation of the inverse of erf. It is
/// good to three digits only, but both ONNX Runtime and onnx.reference define the transform by it.
Term probit(const Term& probabilities) {
  constexpr double a = 0.147;
  // The last subtraction cancels near one half.
  const Term x = cast(probabilities, DType::F64) * 2 - 1;
  const Term logarithm = call("Log1p", -(x * x));
  const Term middle = logarithm * 0.5 + 2 / (std::numbers::pi * a);
  const Term size = call("Sqrt", (call("Sqrt", middle * middle - logarithm / a) - middle) * 2);
  return cast(where(below_zero(x), -size, size), probabilities.dtype());
}

}  // namespace

int64_t numbered(Text name, std::initializer_list<Text> names) {
  const auto* found = std::ranges::find(names, name);
  if (found == names.end()) fail("{} is not supported", quote(name));
  return found - names.begin();
}

Term feature_rows(Call& node) {
  return node.input().rank() == 1 ? unsqueeze(node.input(), {0}) : input_of_rank(node, 0, 2);
}

Term weight_rows(Call& node, Text name, const Size& count, const Term& x) {
  const Term list = list_of(node, DType::F32, node.numbers(name));
  if (count == 0) fail("{} would have no rows", name);
  const Size width = floor_div(list.size(0), count);
  if (width * count != list.size(0)) fail("{} does not make {} equal rows", name, count.str());
  node.require(equals(x.size(1), width), "the input has {} features, and the model {}", x.size(1),
               width);
  return reshape(list, {count, width});
}

Term dot_products(const Term& x, const Term& weights) {
  return matmul(x, transpose(weights, {1, 0}));
}

Term class_labels(Call& node, Text integers) {
  const Ints numbers = node.integers(integers, Ints());
  const std::vector<Text> names = node.texts("classlabels_strings", std::vector<Text>());
  return names.empty() ? list_of(node, numbers) : list_of(node, names);
}

bool are_shares(const std::vector<double>& weights) {
  return std::ranges::all_of(weights, [](double weight) { return weight >= 0; });
}

Term best_positions(const Term& scores) {
  return flat(call("TopPositions", {scores}, {{"count", Size(1)}, {"largest", Size(1)}}));
}

Transform::Transform(int64_t number) : kind_(static_cast<Kind>(number)) {
  if (!Range{0, static_cast<int64_t>(Kind::Probit)}.contains(number))
    fail("post_transform {} is not supported", number);
}

Transform::Transform(Call& node)
    : Transform(numbered(node.text("post_transform", "NONE"),
                         {"NONE", "SOFTMAX", "LOGISTIC", "SOFTMAX_ZERO", "PROBIT"})) {}

Term Transform::operator()(const Term& scores) const {
  if (kind_ == Kind::Logistic) return call("Sigmoid", scores);
  if (kind_ == Kind::Probit) return probit(scores);
  if (is_none() || scores.size(1) == 1) return scores;
  return kind_ == Kind::Softmax ? reduce("Softmax", scores, {1}) : softmax_of_non_zeros(scores);
}

Term Transform::opposite(const Term& score, bool is_share) const {
  return kind_ == Kind::Probit || (is_share && kind_ != Kind::Logistic) ? 1 - score : -score;
}

Term Transform::of_two_labels(const Term& score, bool is_share) const {
  return concat({(*this)(opposite(score, is_share)), (*this)(score)}, 1);
}

}  // namespace tenon::onnx
