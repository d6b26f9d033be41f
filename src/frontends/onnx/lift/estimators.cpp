// Classical machine learning: forests of decision trees, and linear models.
#include <algorithm>
#include <cmath>

#include "frontends/onnx/lifters.h"
#include "frontends/onnx/terms.h"
#include "support/error.h"
#include "support/tensor_data.h"
#include "support/text.h"

namespace tenon::onnx {
namespace {

/// The width of a row of `branches`, as WalkTrees defines it.
constexpr int64_t branch_columns = 7;

/// The `branches` and `thresholds` of WalkTrees.
std::pair<Term, Term> read_branches(Call& node) {
  constexpr int64_t is_member = 6;
  const Ints features = node.integers("nodes_featureids");
  const auto count = std::ssize(features);
  const auto list = [&](Text name) { return per_axis(node, name, count); };
  const auto sides = [&](Text targets, Text are_leaves) {
    Shape result = list(targets);
    const Shape is_leaf = list(are_leaves);
    for (int64_t i = 0; i < count; ++i) result[i] = if_zero(is_leaf[i], result[i], -1 - result[i]);
    return result;
  };
  const Shape if_true = sides("nodes_truenodeids", "nodes_trueleafs");
  const Shape if_false = sides("nodes_falsenodeids", "nodes_falseleafs");
  const Shape nan_is_true = per_axis(node, "nodes_missing_value_tracks_true", count, 0);
  const Tensor tests = node.tensor("nodes_modes");
  const Tensor splits = node.tensor("nodes_splits");
  const Tensor members =
      node.has("membership_values") ? node.tensor("membership_values") : Tensor(DType::F32, {0});
  if (tests.dtype() != DType::U8 || tests.size() != count || splits.size() != count) {
    fail("needs a mode and a split for each node");
  }
  Shape rows;
  std::vector<double> thresholds;
  for (int64_t i = 0, member = 0; i < count; ++i) {
    const int64_t test = integer_at(tests, i);
    const int64_t first = std::ssize(thresholds);
    if (test > is_member) fail("the mode {} is not supported", test);
    if (test != is_member) thresholds.push_back(number_at(splits, i));
    // Each set of members ends with a NaN.
    while (test == is_member && member < members.size()) {
      const double value = number_at(members, member++);
      if (std::isnan(value)) break;
      thresholds.push_back(value);
    }
    rows.insert(rows.end(), {features[i], test, if_zero(nan_is_true[i], if_false[i], if_true[i]),
                             if_true[i], if_false[i], first, std::ssize(thresholds)});
  }
  return {reshape(node.list(rows), {count, branch_columns}), list_of(node, DType::F64, thresholds)};
}

/// The position of a name among `names`, which is how newer opsets number it.
int64_t numbered(Text name, std::initializer_list<Text> names) {
  const auto* found = std::ranges::find(names, name);
  if (found == names.end()) fail("{} is not supported", quote(name));
  return found - names.begin();
}

Term post_transform(const Term& y, int64_t transform) {
  if (!Range{0, 2}.contains(transform)) fail("post_transform {} is not supported", transform);
  return transform == 0 ? y : transform == 1 ? reduce("Softmax", y, {1}) : call("Sigmoid", y);
}

Term named_post_transform(Call& node, const Term& y) {
  const Text name = node.text("post_transform", "NONE");
  return post_transform(y, numbered(name, {"NONE", "SOFTMAX", "LOGISTIC"}));
}

/// Combines each row's votes by mean, sum, minimum or maximum. A target without any is zero.
Term aggregate_votes(const Term& targets, const Term& weights, const Size& columns,
                     const Size& trees, int64_t aggregate) {
  if (!Range{0, 3}.contains(aggregate)) fail("aggregate_function {} is not supported", aggregate);
  const auto combine = [&](double start, const Term& values, const char* reduction) {
    return scatter(expand(weights.scalar(start), {targets.size(0), columns}), targets, values, 1,
                   reduction);
  };
  if (aggregate == 0) return combine(0, weights, "add") / weights.scalar(trees);
  if (aggregate == 1) return combine(0, weights, "add");
  const Term votes = combine(0, expand(weights.scalar(1), weights.shape()), "add");
  return masked(!is_zero(votes), aggregate == 2 ? combine(INFINITY, weights, "min")
                                                : combine(-INFINITY, weights, "max"));
}

Term tree_ensemble(Call& node) {
  node.ignore({"nodes_hitrates"});
  const Term x = input_of_rank(node, 0, 2);
  const auto [branches, thresholds] = read_branches(node);
  const Term roots = list_of(node, node.integers("tree_roots"));
  const Term leaves = call("WalkTrees", {cast(x, DType::F64), roots, branches, thresholds});
  const Term y = aggregate_votes(
      gather(list_of(node, node.integers("leaf_targetids")), leaves),
      gather(cast(flat(node.constant(node.tensor("leaf_weights"))), DType::F64), leaves),
      positive(node, "n_targets"), roots.size(0), node.integer("aggregate_function", 1));
  return cast(post_transform(y, node.integer("post_transform", 0)), x.dtype());
}

/// A list of floats in f64, which may instead be a tensor in the attribute's twin.
Term precise_list(Call& node, const std::string& name) {
  const std::string twin = name + "_as_tensor";
  return node.has(twin) ? flat(cast(node.constant(node.tensor(twin)), DType::F64))
                        : list_of(node, DType::F64, node.numbers(name, std::vector<double>()));
}

/// The older form of a forest, in which leaves are nodes and a node is known by tree and id. Its
/// position in the lists serves as the number of the branch or leaf.
class NamedNodes {
 public:
  explicit NamedNodes(Call& node)
      : node_(node), modes_(node.texts("nodes_modes")), trees_(list("nodes_treeids")) {
    const Shape ids = list("nodes_nodeids");
    for (int64_t i = 0; i < count(); ++i) positions_[{trees_[i], ids[i]}] = i;
    if (positions_.size() != ids.size()) fail("two nodes of a tree have one id");
  }

  int64_t count() const { return std::ssize(modes_); }
  int64_t position(const Size& tree, const Size& id) const {
    const auto found = positions_.find({tree, id});
    if (found == positions_.end()) fail("tree {} has no node {}", tree.str(), id.str());
    return found->second;
  }

  /// For each row of `x` and each tree, the position of its leaf. A tree's first node is its root.
  Term leaves(const Term& x) const {
    const Shape features = list("nodes_featureids");
    const Shape true_ids = list("nodes_truenodeids");
    const Shape false_ids = list("nodes_falsenodeids");
    const Shape nan_is_true = per_axis(node_, "nodes_missing_value_tracks_true", count(), 0);
    std::set<Size> seen;
    Shape roots;
    Shape rows;
    for (int64_t i = 0; i < count(); ++i) {
      if (seen.insert(trees_[i]).second) roots.emplace_back(side(i));
      const bool is_leaf = side(i) < 0;
      const int64_t test = is_leaf ? 0
                                   : numbered(modes_[i], {"BRANCH_LEQ", "BRANCH_LT", "BRANCH_GTE",
                                                          "BRANCH_GT", "BRANCH_EQ", "BRANCH_NEQ"});
      const Size yes = is_leaf ? 0 : side(position(trees_[i], true_ids[i]));
      const Size no = is_leaf ? 0 : side(position(trees_[i], false_ids[i]));
      rows.insert(rows.end(),
                  {features[i], test, if_zero(nan_is_true[i], no, yes), yes, no, i, i + 1});
    }
    return call("WalkTrees", {cast(x, DType::F64), node_.list(roots),
                              reshape(node_.list(rows), {count(), branch_columns}),
                              precise_list(node_, "nodes_values")});
  }

 private:
  Shape list(Text name) const { return per_axis(node_, name, modes_.size()); }
  int64_t side(int64_t i) const { return modes_[i] == "LEAF" ? ~i : i; }

  Call& node_;
  std::vector<Text> modes_;
  Shape trees_;
  std::map<std::pair<Size, Size>, int64_t> positions_;
};

/// A leaf may vote for several targets. Each gets as many votes as the busiest, and the spare ones
/// go to an extra target.
Term forest_scores(Call& node, const std::string& stem, int64_t columns, int64_t aggregate) {
  node.ignore({"nodes_hitrates", "nodes_hitrates_as_tensor"});
  const NamedNodes nodes(node);
  const Ints targets = node.integers(stem + "ids");
  const Shape trees = per_axis(node, stem + "treeids", targets.size());
  const Shape ids = per_axis(node, stem + "nodeids", targets.size());
  std::vector<Ints> votes_of(nodes.count());
  std::size_t most = 0;
  for (int64_t i = 0; i < std::ssize(targets); ++i) {
    if (!Range{0, columns - 1}.contains(targets[i])) fail("there is no target {}", targets[i]);
    Ints& votes = votes_of[nodes.position(trees[i], ids[i])];
    votes.push_back(i);
    most = std::max(most, votes.size());
  }
  Ints table;
  for (Ints votes : votes_of) {
    votes.resize(most, std::ssize(targets));
    table.insert(table.end(), votes.begin(), votes.end());
  }
  const Term leaves = nodes.leaves(input_of_rank(node, 0, 2));
  const Size width = static_cast<int64_t>(most);
  const Term votes = reshape(gather(reshape(list_of(node, table), {nodes.count(), width}), leaves),
                             {leaves.size(0), leaves.size(1) * width});
  const Term weights = with_shape(node, stem + "weights", precise_list(node, stem + "weights"),
                                  {std::ssize(targets)});
  const Term all = aggregate_votes(gather(list_of(node, concatenated(targets, {columns})), votes),
                                   gather(pad_axis(weights, 0, 0, 1), votes), Size(columns) + 1,
                                   leaves.size(1), aggregate);
  return slice(all, 1, 0, columns);
}

Term with_base_values(Call& node, const Term& scores) {
  const Term base = precise_list(node, "base_values");
  return base.size(0) == 0 ? scores : reshape(scores + base, scores.shape());
}

Term tree_ensemble_regressor(Call& node) {
  const Text aggregate = node.text("aggregate_function", "SUM");
  const Term y = forest_scores(node, "target_", positive(node, "n_targets"),
                               numbered(aggregate, {"AVERAGE", "SUM", "MIN", "MAX"}));
  return cast(named_post_transform(node, with_base_values(node, y)), DType::F32);
}

Term class_labels(Call& node, Text integers) {
  if (!node.has("classlabels_strings")) return list_of(node, node.integers(integers));
  return list_of(node, node.texts("classlabels_strings"));
}

/// The label with the best score in each row, and the transformed scores.
Terms classify(Call& node, const Term& labels, const Term& scores) {
  const Term best = call("TopPositions", {scores}, {{"count", Size(1)}, {"largest", Size(1)}});
  return {gather(labels, flat(best)), cast(named_post_transform(node, scores), DType::F32)};
}

Terms tree_ensemble_classifier(Call& node) {
  constexpr int64_t sum = 1;
  const Term labels = class_labels(node, "classlabels_int64s");
  const Term scores =
      with_base_values(node, forest_scores(node, "class_", labels.size(0).constant(), sum));
  const Ints classes = node.integers("class_ids");
  if (labels.size(0) != 2 || std::set(classes.begin(), classes.end()).size() != 1) {
    return classify(node, labels, scores);
  }
  // With two labels, all votes may go to one class. Their sum then speaks for the second label: as
  // a probability if none is negative and nothing transforms it, and otherwise as a margin.
  const Term score = slice(scores, 1, classes[0], 1);
  const Term least = reduce("ReduceMin", precise_list(node, "class_weights"), {0});
  const Term other = node.text("post_transform", "NONE") == "NONE"
                         ? where(below_zero(least), -score, 1 - score)
                         : -score;
  return classify(node, labels, concat({other, score}, 1));
}

Term linear_scores(Call& node, const Size& columns) {
  const Term given = cast(node.input(), DType::F32);
  const Term x = given.rank() == 1 ? unsqueeze(given, {0}) : given;
  const Term weights =
      reshape(list_of(node, DType::F32, node.numbers("coefficients")), {columns, x.size(-1)});
  const Term y = matmul(x, transpose(weights, {1, 0}));
  return node.has("intercepts") ? y + list_of(node, DType::F32, node.numbers("intercepts")) : y;
}

Term linear_regressor(Call& node) {
  return named_post_transform(node, linear_scores(node, positive(node, "targets", 1)));
}

Terms linear_classifier(Call& node) {
  node.ignore({"multi_class"});
  const Term labels = class_labels(node, "classlabels_ints");
  if (node.has("intercepts") && labels.size(0) != std::ssize(node.numbers("intercepts"))) {
    fail("needs an intercept and a row of coefficients for each label");
  }
  return classify(node, labels, linear_scores(node, labels.size(0)));
}

}  // namespace

void add_estimator_lifters(Lifters& lifters) {
  lifters.add("ai.onnx.ml.TreeEnsemble", tree_ensemble);
  lifters.add("ai.onnx.ml.TreeEnsembleRegressor", tree_ensemble_regressor);
  lifters.add("ai.onnx.ml.TreeEnsembleClassifier", tree_ensemble_classifier);
  lifters.add("ai.onnx.ml.LinearClassifier", linear_classifier);
  lifters.add("ai.onnx.ml.LinearRegressor", linear_regressor);
}

}  // namespace tenon::onnx
