// Support vector machines, in the layout of libsvm. Without support vectors they are linear models.
#include <algorithm>

#include "frontends/onnx/lift/classical.h"
#include "frontends/onnx/lift/distances.h"
#include "frontends/onnx/lift/scores.h"
#include "frontends/onnx/terms.h"
#include "support/error.h"

namespace tenon::onnx {
namespace {

/// The first `count` numbers of an attribute. Converters write spare ones.
Term leading_numbers(Call& node, Text name, const Size& count) {
  const Term list = list_of(node, DType::F64, node.numbers(name));
  node.require(at_most(count, list.size(0)), "{} has {} values; it needs {}", name, list.size(0),
               count);
  return slice(list, 0, 0, count);
}

/// The kernel function of each row with each support vector. The result is in f64, since the
/// weighted sums that follow are far smaller than their terms.
Term similarities(Call& node, const Term& x, const Size& vector_count) {
  const Term vectors = weight_rows(node, "support_vectors", vector_count, x);
  std::vector<double> parameters = node.numbers("kernel_params", std::vector<double>());
  if (parameters.empty()) parameters.resize(3);
  if (parameters.size() != 3) fail("kernel_params should be gamma, coef0 and degree");
  const double gamma = parameters[0];
  const Text kernel = node.choice("kernel_type", {"LINEAR", "POLY", "RBF", "SIGMOID"});
  Term y = kernel == "RBF" ? call("Exp", squared_distances(node, x, vectors) * -gamma)
                           : dot_products(x, vectors);
  if (kernel == "POLY") y = call("Pow", {y * gamma + parameters[1], y.scalar(parameters[2])});
  if (kernel == "SIGMOID") y = call("Tanh", y * gamma + parameters[1]);
  return cast(y, DType::F64);
}

Term linear_margins(Call& node, const Term& x, const Size& columns) {
  node.ignore({"kernel_type", "kernel_params", "support_vectors", "prob_a", "prob_b"});
  return dot_products(x, weight_rows(node, "coefficients", columns, x)) +
         cast(leading_numbers(node, "rho", 1), DType::F32);
}

Term regression(Call& node, const Term& x) {
  const int64_t count = node.integer("n_supports", 0);
  if (count < 0) fail("n_supports is negative");
  if (count == 0) return linear_margins(node, x, 1);
  const Term terms = similarities(node, x, count) * leading_numbers(node, "coefficients", count);
  return cast(total(terms, {1}) + leading_numbers(node, "rho", 1), DType::F32);
}

Term svm_regressor(Call& node) {
  const Term y = regression(node, cast(feature_rows(node), DType::F32));
  const Transform transform(node);
  if (!node.flag("one_class")) return transform(y);
  return transform(where(less(y.scalar(0), y), y.scalar(1), y.scalar(-1)));
}

/// Each two classes fight a duel, in the order (0, 1), (0, 2) and so on to (1, 2). A positive
/// margin means that the first has won. A class has a side in a duel with each of its rivals, and
/// the sides are numbered as the elements of [classes, rivals] are.
class Duels {
 public:
  Duels(Call& node, int64_t classes)
      : node_(node),
        classes_(classes),
        offsets_(leading_numbers(node, "rho", classes * rivals() / 2)) {
    if (classes < 2) fail("needs two labels or more");
    duel_of_side_.resize(classes * rivals());
    for (int64_t first = 0; first < classes; ++first) {
      for (int64_t second = first + 1; second < classes; ++second) {
        first_sides_.push_back(first * rivals() + second - 1);
        second_sides_.push_back(second * rivals() + first);
        duel_of_side_[first_sides_.back()] = duel_of_side_[second_sides_.back()] = count() - 1;
      }
    }
  }

  int64_t count() const { return std::ssize(first_sides_); }

  /// As [rows, duels].
  Term margins(const Term& x, const Ints& vectors_per_class) const {
    const Term sides = reshape(side_sums(x, vectors_per_class), {x.size(0), 2 * count()});
    return gather(sides, list_of(node_, first_sides_), 1) +
           gather(sides, list_of(node_, second_sides_), 1) + offsets_;
  }

  /// For each row, the class with the most wins.
  Term winners(const Term& margins) const {
    const Term duels = reshape(list_of(node_, duel_of_side_), {classes_, rivals()});
    const Term is_first = less_equal(positions(node_, classes_, 0, 2), positions(node_, rivals()));
    const Term has_won = equal(less(margins.scalar(0), gather(margins, duels, 1)), is_first);
    return best_positions(squeeze(total(cast(has_won, DType::F32), {2}), {2}));
  }

  /// Platt's sigmoid gives the odds in each duel, which are then reconciled.
  Term probabilities(const Term& margins) const {
    constexpr double least = 1e-7;
    const Term logits = margins * leading_numbers(node_, "prob_a", count()) +
                        leading_numbers(node_, "prob_b", count());
    const Term chances = cast(call("Sigmoid", -cast(logits, DType::F32)), DType::F64);
    return call("CouplePairs", {clamp(chances, chances.scalar(least), chances.scalar(1 - least))},
                {{"classes", Size(classes_)}});
  }

 private:
  int64_t rivals() const { return classes_ - 1; }

  /// What the vectors of each class add to its duels, as [rows, classes, rivals]. All classes are
  /// padded to the largest, so that this is one batch of products.
  Term side_sums(const Term& x, const Ints& vectors_per_class) const {
    Shape starts{0};
    for (const int64_t size : vectors_per_class) starts.push_back(starts.back() + size);
    const Size vectors = starts.back();
    starts.pop_back();
    const Term values = similarities(node_, x, vectors);
    const Term weights =
        reshape(leading_numbers(node_, "coefficients", vectors * rivals()), {rivals(), vectors});
    const Term places = positions(node_, std::ranges::max(vectors_per_class));
    const Term is_real = less(places, along(list_of(node_, vectors_per_class), 0, 2));
    const Term members = masked(is_real, along(node_.list(starts), 0, 2) + places);
    const auto by_class = [&](const Term& matrix) {
      return masked(is_real, gather(matrix, members, 1));
    };
    const Term sums =
        matmul(transpose(by_class(values), {1, 0, 2}), transpose(by_class(weights), {1, 2, 0}));
    return transpose(sums, {1, 0, 2});
  }

  Call& node_;
  int64_t classes_;
  Term offsets_;
  Ints first_sides_, second_sides_, duel_of_side_;
};

bool has_probabilities(Call& node) {
  const std::vector<double> none;
  return node.numbers("prob_a", none).size() + node.numbers("prob_b", none).size() > 0;
}

Terms classify_linearly(Call& node, const Term& x, const Term& labels) {
  const Term scores = linear_margins(node, x, labels.size(0));
  Term best = best_positions(scores);
  if (labels.size(0) == 2 && !has_probabilities(node)) {
    // ONNX Runtime and onnx.reference both take any score that is high enough for the second label.
    const Term top = flat(reduce("ReduceMax", scores, {1}));
    const bool is_share = are_shares(node.numbers("coefficients"));
    best = where(is_share ? less_equal(top.scalar(0.5), top) : less(top.scalar(0), top),
                 best.scalar(1), best);
  }
  return {gather(labels, best), Transform(node)(scores)};
}

Terms svm_classifier(Call& node) {
  const Term x = cast(feature_rows(node), DType::F32);
  const Term labels = class_labels(node, "classlabels_ints");
  const Ints sizes = node.integers("vectors_per_class", Ints());
  if (std::ranges::all_of(sizes, std::logical_not())) return classify_linearly(node, x, labels);
  if (labels.size(0) != std::ssize(sizes) || std::ranges::min(sizes) < 0 ||
      std::ranges::max(sizes) > max_dimension)
    fail("vectors_per_class should have a count for each label");
  const Duels duels(node, std::ssize(sizes));
  const Term margins = duels.margins(x, sizes);
  const Transform transform(node);
  const Term scores = has_probabilities(node) ? transform(duels.probabilities(margins))
                      : duels.count() > 1     ? transform(margins)
                                          : transform.of_two_labels(margins, !transform.is_none());
  return {gather(labels, duels.winners(margins)), cast(scores, DType::F32)};
}

}  // namespace

void add_support_vector_lifters(Lifters& lifters) {
  lifters.add("ai.onnx.ml.SVMClassifier", svm_classifier);
  lifters.add("ai.onnx.ml.SVMRegressor", svm_regressor);
}

}  // namespace tenon::onnx
