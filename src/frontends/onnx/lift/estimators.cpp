// Classical machine learning: forests of decision trees, and linear models.
#include <algorithm>
#include <cmath>

#include "frontends/onnx/lift/forest.h"
#include "frontends/onnx/lifters.h"
#include "frontends/onnx/terms.h"
#include "support/error.h"
#include "support/tensor_data.h"
#include "support/text.h"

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

Term tree_ensemble(Call& node) {
  node.ignore({"nodes_hitrates"});
  const Term x = input_of_rank(node, 0, 2);
  Trees trees{read_branches(node), node.integers("tree_roots")};
  const Tensor weights = node.tensor("leaf_weights");
  for (const int64_t target : list_for(node, "leaf_targetids", weights.size()))
    trees.leaves.push_back({{target, number_at(weights, std::ssize(trees.leaves))}});
  const Term y = score_trees(node, x, trees, positive(node, "n_targets"),
                             node.integer("aggregate_function", 1));
  return cast(post_transform(y, node.integer("post_transform", 0)), x.dtype());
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
  return score_trees(node, input_of_rank(node, 0, 2), read_named_nodes(node, stem), columns,
                     aggregate);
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
