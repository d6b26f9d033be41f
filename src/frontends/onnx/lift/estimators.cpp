// Classical machine learning: forests of decision trees, and linear models.
#include <algorithm>
#include <cmath>

#include "frontends/onnx/lift/forest.h"
#include "frontends/onnx/lift/scores.h"
#include "frontends/onnx/lifters.h"
#include "frontends/onnx/terms.h"
#include "support/error.h"
#include "support/tensor_data.h"

namespace tenon::onnx {
namespace {

/// An attribute with an integer for each of `count` things.
Ints list_for(Call& node, Text name, int64_t count, std::optional<int64_t> fallback = {}) {
  return constants_in(per_axis(node, name, count, fallback)).value();
}

std::vector<Branch> read_branches(Call& node) {
  const Ints features = node.integers("nodes_featureids");
  const auto count = std::ssize(features);
  const auto sides = [&](Text targets, Text are_leaves) {
    Ints result = list_for(node, targets, count);
    const Ints is_leaf = list_for(node, are_leaves, count);
    for (int64_t i = 0; i < count; ++i) {
      if (result[i] < 0) fail("there is no node {}", result[i]);
      if (is_leaf[i] != 0) result[i] = ~result[i];
    }
    return result;
  };
  const Ints if_true = sides("nodes_truenodeids", "nodes_trueleafs");
  const Ints if_false = sides("nodes_falsenodeids", "nodes_falseleafs");
  const Ints nan_passes = list_for(node, "nodes_missing_value_tracks_true", count, 0);
  const Tensor tests = node.tensor("nodes_modes");
  const Tensor splits = node.tensor("nodes_splits");
  const Tensor members =
      node.has("membership_values") ? node.tensor("membership_values") : Tensor(DType::F32, {0});
  if (tests.dtype() != DType::U8 || tests.size() != count || splits.size() != count) {
    fail("needs a mode and a split for each node");
  }
  std::vector<Branch> branches;
  for (int64_t i = 0, member = 0; i < count; ++i) {
    const auto test = static_cast<Branch::Test>(integer_at(tests, i));
    if (test > Branch::Test::Member) fail("the mode {} is not supported", integer_at(tests, i));
    std::vector<double> thresholds;
    if (test != Branch::Test::Member) thresholds.push_back(number_at(splits, i));
    // Each set of members ends with a NaN.
    while (test == Branch::Test::Member && member < members.size()) {
      const double value = number_at(members, member++);
      if (std::isnan(value)) break;
      thresholds.push_back(value);
    }
    branches.push_back(
        {features[i], test, std::move(thresholds), nan_passes[i] != 0, if_true[i], if_false[i]});
  }
  return branches;
}

Term tree_ensemble(Call& node) {
  node.ignore({"nodes_hitrates"});
  const Term x = feature_rows(node);
  Trees trees{read_branches(node), node.integers("tree_roots")};
  const Tensor weights = node.tensor("leaf_weights");
  for (const int64_t target : list_for(node, "leaf_targetids", weights.size()))
    trees.leaves.push_back({{target, number_at(weights, std::ssize(trees.leaves))}});
  const Term y = score_trees(node, x, trees, positive(node, "n_targets"),
                             node.integer("aggregate_function", 1));
  return cast(Transform(node.integer("post_transform", 0))(y), x.dtype());
}

/// A list of floats, which may instead be a tensor in the attribute's twin.
std::vector<double> precise_numbers(Call& node, const std::string& name) {
  const std::string twin = name + "_as_tensor";
  if (!node.has(twin)) return node.numbers(name, std::vector<double>());
  const Tensor tensor = node.tensor(twin);
  if (!numeric.contains(tensor.dtype())) fail("{} holds no numbers", twin);
  std::vector<double> numbers(tensor.size());
  for (int64_t i = 0; i < tensor.size(); ++i) numbers[i] = number_at(tensor, i);
  return numbers;
}

Term precise_list(Call& node, const std::string& name) {
  return list_of(node, DType::F64, precise_numbers(node, name));
}

/// The older form of a forest, in which leaves are nodes and a node is known by tree and id. Its
/// position in the lists serves as the number of the branch or leaf. A tree's first node is its
/// root.
Trees read_named_nodes(Call& node, const std::string& stem) {
  const std::vector<Text> modes = node.texts("nodes_modes");
  const int64_t count = std::ssize(modes);
  const Ints tree_ids = list_for(node, "nodes_treeids", count);
  const Ints ids = list_for(node, "nodes_nodeids", count);
  std::map<std::pair<int64_t, int64_t>, int64_t> positions;
  for (int64_t i = 0; i < count; ++i)
    positions.insert_or_assign(positions.end(), {tree_ids[i], ids[i]}, i);
  if (positions.size() != ids.size()) fail("two nodes of a tree have one id");
  const auto position = [&](int64_t tree, int64_t id) {
    const auto found = positions.find({tree, id});
    if (found == positions.end()) fail("tree {} has no node {}", tree, id);
    return found->second;
  };
  const auto side = [&](int64_t i) { return modes[i] == "LEAF" ? ~i : i; };

  const Ints features = list_for(node, "nodes_featureids", count);
  const Ints true_ids = list_for(node, "nodes_truenodeids", count);
  const Ints false_ids = list_for(node, "nodes_falsenodeids", count);
  const Ints nan_passes = list_for(node, "nodes_missing_value_tracks_true", count, 0);
  const std::vector<double> thresholds = precise_numbers(node, "nodes_values");
  Trees trees{std::vector<Branch>(count), {}, std::vector<std::vector<forest::Vote>>(count)};
  std::set<int64_t> seen;
  for (int64_t i = 0; i < count; ++i) {
    if (seen.insert(tree_ids[i]).second) trees.roots.push_back(side(i));
    if (side(i) < 0) continue;
    if (i >= std::ssize(thresholds)) fail("branch {} has no threshold", i);
    const int64_t test = numbered(modes[i], {"BRANCH_LEQ", "BRANCH_LT", "BRANCH_GTE", "BRANCH_GT",
                                             "BRANCH_EQ", "BRANCH_NEQ"});
    trees.branches[i] = {features[i],
                         static_cast<Branch::Test>(test),
                         {thresholds[i]},
                         nan_passes[i] != 0,
                         side(position(tree_ids[i], true_ids[i])),
                         side(position(tree_ids[i], false_ids[i]))};
  }

  const std::vector<double> weights = precise_numbers(node, stem + "weights");
  const auto of_votes = [&](const char* name) {
    return list_for(node, stem + name, std::ssize(weights));
  };
  const Ints targets = of_votes("ids");
  const Ints voting_trees = of_votes("treeids");
  const Ints voters = of_votes("nodeids");
  for (std::size_t i = 0; i < weights.size(); ++i)
    trees.leaves[position(voting_trees[i], voters[i])].push_back({targets[i], weights[i]});
  return trees;
}

Term forest_scores(Call& node, const std::string& stem, int64_t columns, int64_t aggregate) {
  node.ignore({"nodes_hitrates", "nodes_hitrates_as_tensor"});
  Trees trees = read_named_nodes(node, stem);
  // With one target, ONNX Runtime reads one vote of a leaf. skl2onnx's decision paths rely on it.
  for (std::vector<forest::Vote>& votes : trees.leaves) {
    if (columns == 1 && votes.size() > 1) votes.resize(1);
  }
  return score_trees(node, feature_rows(node), trees, columns, aggregate);
}

Term with_base_values(Call& node, const Term& scores) {
  const Term base = precise_list(node, "base_values");
  return base.size(0) == 0 ? scores : reshape(scores + base, scores.shape());
}

Term tree_ensemble_regressor(Call& node) {
  const Text aggregate = node.text("aggregate_function", "SUM");
  const Term y = forest_scores(node, "target_", positive(node, "n_targets"),
                               numbered(aggregate, {"AVERAGE", "SUM", "MIN", "MAX"}));
  return cast(Transform(node)(with_base_values(node, y)), DType::F32);
}

/// The label with the best score in each row, and the transformed scores.
Terms classify(Call& node, const Term& labels, const Term& scores) {
  return {gather(labels, best_positions(scores)), cast(Transform(node)(scores), DType::F32)};
}

/// The second of two labels wherever `score` is above `bar`.
Term label_by_sign(const Term& labels, const Term& score, const Term& bar) {
  return gather(labels, flat(cast(less(bar, score), DType::I64)));
}

Terms tree_ensemble_classifier(Call& node) {
  constexpr int64_t sum = 1;
  const Term labels = class_labels(node, "classlabels_int64s");
  if (labels.size(0) == 0) fail("has no labels");
  const Term scores =
      with_base_values(node, forest_scores(node, "class_", labels.size(0).constant(), sum));
  const Ints classes = node.integers("class_ids");
  if (labels.size(0) != 2 || std::set(classes.begin(), classes.end()).size() != 1) {
    return classify(node, labels, scores);
  }
  // With two labels, all votes may go to one class. Their sum then speaks for the second label, and
  // is taken for a probability if none is negative.
  const Term score = slice(scores, 1, classes[0], 1);
  const bool is_share = are_shares(precise_numbers(node, "class_weights"));
  const Transform transform(node);
  return {label_by_sign(labels, score, transform.opposite(score, is_share)),
          cast(transform.of_two_labels(score, is_share), DType::F32)};
}

Term linear_scores(Call& node, const Size& columns) {
  const Term x = cast(feature_rows(node), DType::F32);
  const Term y = dot_products(x, weight_rows(node, "coefficients", columns, x));
  const Term intercepts =
      list_of(node, DType::F32, node.numbers("intercepts", std::vector<double>()));
  if (intercepts.size(0) == 0) return y;
  return y + (intercepts.size(0) == 1 ? intercepts
                                      : with_shape(node, "intercepts", intercepts, {columns}));
}

Term linear_regressor(Call& node) {
  return Transform(node)(linear_scores(node, positive(node, "targets", 1)));
}

/// There is a score for each intercept. A lone one decides between two labels by its sign.
Terms linear_classifier(Call& node) {
  node.ignore({"multi_class"});
  const Term labels = class_labels(node, "classlabels_ints");
  const int64_t label_count = labels.size(0).constant();
  const int64_t columns =
      node.has("intercepts") ? std::ssize(node.numbers("intercepts")) : label_count;
  const Term scores = linear_scores(node, columns);
  if (columns == 1 && label_count == 0) {
    return {label_by_sign(positions(node, 2), scores, scores.scalar(0)), Transform(node)(scores)};
  }
  if (columns == 1 && label_count == 2) {
    return {label_by_sign(labels, scores, scores.scalar(0)),
            Transform(node).of_two_labels(scores, true)};
  }
  if (label_count < columns) fail("has {} labels for {} scores", label_count, columns);
  return classify(node, labels, scores);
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
