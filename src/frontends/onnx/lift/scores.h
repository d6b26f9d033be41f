// What the classifiers and regressors of ai.onnx.ml share: rows of features go in, and rows of
// scores come out, which a transform finishes.
#pragma once

#include "frontends/onnx/call.h"

namespace tenon::onnx {

/// The position of a name among `names`, which is how newer opsets number it.
int64_t numbered(Text name, std::initializer_list<Text> names);

/// Input 0 as a matrix. A vector is one row.
Term feature_rows(Call& node);
/// An attribute that lists `count` rows of weights, each as long as a row of `x`.
Term weight_rows(Call& node, Text name, const Size& count, const Term& x);
/// The product of each row of `x` with each row of `weights`.
Term dot_products(const Term& x, const Term& weights);

/// The strings in `classlabels_strings`, or if there are none, the attribute `integers`.
Term class_labels(Call& node, Text integers);
/// Whether no weight is negative, which makes a lone score count as a probability.
bool are_shares(const std::vector<double>& weights);
/// The position of the first of the highest scores in each row.
Term best_positions(const Term& scores);

/// The attribute `post_transform`.
class Transform {
 public:
  explicit Transform(int64_t number);
  /// Older operators give its name.
  explicit Transform(Call& node);

  bool is_none() const { return kind_ == Kind::None; }
  /// Of [rows, scores]. A softmax leaves a lone score as it is.
  Term operator()(const Term& scores) const;
  /// Where a lone score speaks for the second of two labels, that of the first. Unless the
  /// transform tells, `is_share` says whether the score is a probability or a margin.
  Term opposite(const Term& score, bool is_share) const;
  /// The transformed scores of both such labels.
  Term of_two_labels(const Term& score, bool is_share) const;

 private:
  /// As ONNX numbers them.
  enum class Kind : std::uint8_t { None, Softmax, Logistic, SoftmaxZero, Probit };

  Kind kind_;
};

}  // namespace tenon::onnx
