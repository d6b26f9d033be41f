// Sorting, searching and selecting.
#include <algorithm>
#include <cmath>
#include <numeric>

#include "runtime/host/kernels.h"
#include "support/error.h"

namespace tenon::host {
namespace {

/// Calls `body` with the elements of a tensor of any type that can be sorted.
template <class Body>
void with_elements(const TensorView& view, Body body) {
  switch (view.dtype) {
    case DType::F32: return body(elements<const float>(view));
    case DType::F64: return body(elements<const double>(view));
    case DType::U64: return body(elements<const std::uint64_t>(view));
    default: return body(elements<const int64_t>(view));
  }
}

/// A total order, in which NaN comes last.
constexpr auto precedes = [](auto a, auto b) { return a < b || (std::isnan(b) && !std::isnan(a)); };

constexpr auto follows = [](auto a, auto b) { return precedes(b, a); };

constexpr auto row_precedes = [](auto a, auto b) {
  return std::ranges::lexicographical_compare(a, b, precedes);
};

/// Orders positions by `is_better` on what `value_at` gives, and equal ones as they come.
template <class ValueAt, class Order>
auto stable_order(ValueAt value_at, Order is_better) {
  return [=](int64_t a, int64_t b) {
    return a < b ? !is_better(value_at(b), value_at(a)) : is_better(value_at(a), value_at(b));
  };
}

/// Fills `best` with the first positions of `values` in the order `is_better`.
template <class T, class Order>
void take_best(std::span<const T> values, std::span<int64_t> best, Order is_better) {
  const auto ranks_higher = stable_order([&](int64_t i) { return values[i]; }, is_better);
  // The top of the heap is the worst that is kept, so most values cost one comparison.
  std::iota(best.begin(), best.end(), 0);
  std::ranges::make_heap(best, ranks_higher);
  for (int64_t i = std::ssize(best); i < std::ssize(values); ++i) {
    if (!is_better(values[i], values[best.front()])) continue;
    std::ranges::pop_heap(best, ranks_higher);
    best.back() = i;
    std::ranges::push_heap(best, ranks_higher);
  }
  std::ranges::sort(best, ranks_higher);
}

struct Box {
  float top, left, bottom, right;

  static Box of(std::span<const float> corners) {
    return {std::min(corners[0], corners[2]), std::min(corners[1], corners[3]),
            std::max(corners[0], corners[2]), std::max(corners[1], corners[3])};
  }
  float area() const { return (bottom - top) * (right - left); }
};

/// Whether intersection over union is above `limit`.
bool overlap(const Box& a, const Box& b, float limit) {
  const Box common{std::max(a.top, b.top), std::max(a.left, b.left), std::min(a.bottom, b.bottom),
                   std::min(a.right, b.right)};
  return common.top < common.bottom && common.left < common.right &&
         common.area() / (a.area() + b.area() - common.area()) > limit;
}

/// A row of the `branches` of WalkTrees.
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

void top_positions(const HostCall& call) {
  const bool largest = integer(call, "largest") != 0;
  with_elements(call.inputs[0], [&](auto matrix) {
    for (int64_t i = 0; i < call.result.shape[0]; ++i) {
      const auto values = row(matrix, i, call.inputs[0].shape[1]);
      const auto best = row(elements<int64_t>(call.result), i, call.result.shape[1]);
      if (largest) {
        take_best(values, best, follows);
      } else {
        take_best(values, best, precedes);
      }
    }
  });
}

void row_order(const HostCall& call) {
  const auto order = elements<int64_t>(call.result);
  std::iota(order.begin(), order.end(), 0);
  with_elements(call.inputs[0], [&](auto matrix) {
    const auto row_at = [&](int64_t i) { return row(matrix, i, call.inputs[0].shape[1]); };
    std::ranges::sort(order, stable_order(row_at, row_precedes));
  });
}

void true_positions(const HostCall& call) {
  const auto flags = elements<const std::uint8_t>(call.inputs[0]);
  auto next = flags.begin();
  for (int64_t& position : elements<int64_t>(call.result)) {
    next = std::find_if(next, flags.end(), std::identity());
    if (next == flags.end()) fail("too few entries are true");
    position = next++ - flags.begin();
  }
}

void find_rows(const HostCall& call) {
  const int64_t count = call.inputs[1].shape[0];
  const int64_t width = call.inputs[1].shape[1];
  with_elements(call.inputs[0], [&]<class T>(std::span<T> queries) {
    const auto keys = elements<T>(call.inputs[1]);
    for (int64_t i = 0; i < call.result.shape[0]; ++i) {
      const auto query = row(queries, i, width);
      int64_t low = 0;
      for (int64_t high = count; low < high;) {
        const int64_t middle = std::midpoint(low, high);
        if (row_precedes(row(keys, middle, width), query)) {
          low = middle + 1;
        } else {
          high = middle;
        }
      }
      const bool found = low < count && !row_precedes(query, row(keys, low, width));
      elements<int64_t>(call.result)[i] = found ? low : count;
    }
  });
}

void select_boxes(const HostCall& call) {
  const int64_t classes = call.result.shape[1];
  const int64_t box_count = call.inputs[0].shape[1];
  const float max_overlap = elements<const float>(call.inputs[2])[0];
  const float* min_score =
      call.inputs.size() > 3 ? elements<float>(call.inputs[3]).data() : nullptr;
  std::ranges::fill(elements<int64_t>(call.result), -1);

  std::vector<int64_t> candidates;
  std::vector<Box> kept;
  for (int64_t list = 0; list < call.result.shape[0] * classes; ++list) {
    const auto boxes = row(elements<const float>(call.inputs[0]), list / classes, 4 * box_count);
    const auto scores = row(elements<const float>(call.inputs[1]), list, box_count);
    const auto selected = row(elements<int64_t>(call.result), list, call.result.shape[2]);
    candidates.clear();
    for (int64_t i = 0; i < box_count; ++i) {
      if (min_score == nullptr || scores[i] > *min_score) candidates.push_back(i);
    }
    std::ranges::sort(candidates, stable_order([&](int64_t i) { return scores[i]; }, follows));
    kept.clear();
    for (const int64_t candidate : candidates) {
      const Box box = Box::of(row(boxes, candidate, 4));
      const auto hides = [&](const Box& better) { return overlap(box, better, max_overlap); };
      if (std::ranges::any_of(kept, hides)) continue;
      selected[kept.size()] = candidate;
      kept.push_back(box);
      if (kept.size() == selected.size()) break;
    }
  }
}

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
