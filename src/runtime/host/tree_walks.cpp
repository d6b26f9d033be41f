// Forests as the files of earlier releases hold them.
#include <algorithm>
#include <cmath>

#include "runtime/host/kernels.h"
#include "support/error.h"

namespace tenon::host {
namespace {

/// A side is a branch, or the complement of a leaf's number.
struct Branch {
  int64_t feature, test, if_nan, if_true, if_false, first_threshold, end_threshold;
};

/// The tests are numbered as ONNX's `nodes_modes`.
bool passes(double x, int64_t test, std::span<const double> thresholds) {
  return std::ranges::any_of(thresholds, [&](double threshold) {
    switch (test) {
      case 0: return x <= threshold;
      case 1: return x < threshold;
      case 2: return x >= threshold;
      case 3: return x > threshold;
      case 5: return x != threshold;
      default: return x == threshold;
    }
  });
}

int64_t leaf_for(std::span<const double> features, int64_t at, std::span<const Branch> branches,
                 std::span<const double> thresholds) {
  for (std::size_t depth = 0; at >= 0; ++depth) {
    if (at >= std::ssize(branches) || depth == branches.size()) fail("the branches are no tree");
    const Branch& branch = branches[at];
    if (branch.feature < 0 || branch.feature >= std::ssize(features)) {
      fail("there is no feature {} among {}", branch.feature, features.size());
    }
    if (branch.first_threshold < 0 || branch.first_threshold > branch.end_threshold ||
        branch.end_threshold > std::ssize(thresholds)) {
      fail("branch {} has no threshold", at);
    }
    const double x = features[branch.feature];
    const auto own = thresholds.first(branch.end_threshold).subspan(branch.first_threshold);
    at = passes(x, branch.test, own) ? branch.if_true : branch.if_false;
    if (std::isnan(x)) at = branch.if_nan;
  }
  return ~at;
}

}  // namespace

void walk_trees(const HostCall& call) {
  const auto roots = elements<const int64_t>(call.inputs[1]);
  const auto branches = records<Branch>(call.inputs[2]);
  const auto thresholds = elements<const double>(call.inputs[3]);
  auto leaf = elements<int64_t>(call.result).begin();
  for (int64_t i = 0; i < call.result.shape[0]; ++i) {
    const auto features = row(elements<const double>(call.inputs[0]), i, call.inputs[0].shape[1]);
    for (const int64_t root : roots) *leaf++ = leaf_for(features, root, branches, thresholds);
  }
}

}  // namespace tenon::host
