#include "memory/interval_packing.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <numeric>
#include <random>
#include <set>

namespace tenon {
namespace {

using Ranges = std::span<const LiveRange>;
using Offsets = std::vector<double>;

/// How many pairs of overlapping ranges the search may look at, over all its attempts.
constexpr std::size_t search_budget = 4'000'000;
constexpr std::size_t max_attempts = 200;

template <class Key>
std::vector<int> sorted_by(std::size_t count, Key key) {
  std::vector<int> order(count);
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, {}, key);
  return order;
}

double height(Ranges ranges, const Offsets& offsets) {
  double top = 0;
  for (std::size_t i = 0; i < ranges.size(); ++i) top = std::max(top, offsets[i] + ranges[i].bytes);
  return top;
}

/// Calls `begin` and `end` for each range, in the order of time.
template <class Begin, class End>
void sweep(Ranges ranges, Begin begin, End end) {
  const std::vector<int> ending = sorted_by(ranges.size(), [&](int i) { return ranges[i].last; });
  auto next_end = ending.begin();
  for (const int i : sorted_by(ranges.size(), [&](int k) { return ranges[k].first; })) {
    for (; ranges[*next_end].last < ranges[i].first; ++next_end) end(*next_end);
    begin(i);
  }
}

/// As a heap would: each range takes the smallest free gap at the time it starts. Always n log n.
Offsets pack_in_time_order(Ranges ranges) {
  Offsets offsets(ranges.size());
  std::map<double, double> gap_at;  // start to length; the last gap has no end
  std::set<std::pair<double, double>> by_length;
  const auto add_gap = [&](double start, double length) {
    gap_at[start] = length;
    by_length.emplace(length, start);
  };
  const auto take_gap = [&](double start) {
    const double length = gap_at.extract(start).mapped();
    by_length.erase({length, start});
    return length;
  };
  add_gap(0, INFINITY);
  const auto allocate = [&](int i) {
    offsets[i] = by_length.lower_bound({ranges[i].bytes, 0})->second;
    const double rest = take_gap(offsets[i]) - ranges[i].bytes;
    if (rest > 0) add_gap(offsets[i] + ranges[i].bytes, rest);
  };
  const auto release = [&](int i) {
    double start = offsets[i];
    double end = start + ranges[i].bytes;
    if (gap_at.contains(end)) end += take_gap(end);
    const auto next = gap_at.lower_bound(start);
    if (next != gap_at.begin() && std::prev(next)->first + std::prev(next)->second == start) {
      start = std::prev(next)->first;
      take_gap(start);
    }
    add_gap(start, end - start);
  };
  sweep(ranges, allocate, release);
  return offsets;
}

/// Each range in turn takes the lowest offset that its placed neighbours leave free.
Offsets pack_in_order(Ranges ranges, const std::vector<std::vector<int>>& neighbours,
                      const std::vector<int>& order) {
  Offsets offsets(ranges.size(), -1);
  std::vector<std::pair<double, double>> taken;
  for (const int i : order) {
    taken.clear();
    for (const int other : neighbours[i]) {
      if (offsets[other] >= 0)
        taken.emplace_back(offsets[other], offsets[other] + ranges[other].bytes);
    }
    std::ranges::sort(taken);
    offsets[i] = 0;
    for (const auto& [start, end] : taken) {
      if (offsets[i] + ranges[i].bytes <= start) break;
      offsets[i] = std::max(offsets[i], end);
    }
  }
  return offsets;
}

Offsets search(Ranges ranges) {
  std::vector<std::vector<int>> neighbours(ranges.size());
  std::set<int> live;
  std::size_t pairs = ranges.size();
  double live_bytes = 0;
  double lower_bound = 0;
  const auto begin = [&](int i) {
    pairs += 2 * live.size();
    for (auto other = live.begin(); pairs <= search_budget && other != live.end(); ++other) {
      neighbours[i].push_back(*other);
      neighbours[*other].push_back(i);
    }
    live.insert(i);
    lower_bound = std::max(lower_bound, live_bytes += ranges[i].bytes);
  };
  sweep(ranges, begin, [&](int i) {
    live.erase(i);
    live_bytes -= ranges[i].bytes;
  });

  // Largest first; then each attempt promotes the ranges that stuck out of the one before.
  Offsets best = pack_in_time_order(ranges);
  std::vector<double> urgency(ranges.size());
  std::ranges::transform(ranges, urgency.begin(), &LiveRange::bytes);
  std::minstd_rand generator(ranges.size());
  const std::size_t attempts = std::min(search_budget / pairs, max_attempts);
  for (std::size_t attempt = 0; attempt < attempts && height(ranges, best) > lower_bound;
       ++attempt) {
    const Offsets offsets = pack_in_order(
        ranges, neighbours, sorted_by(ranges.size(), [&](int i) { return -urgency[i]; }));
    if (height(ranges, offsets) < height(ranges, best)) best = offsets;
    for (std::size_t i = 0; i < ranges.size(); ++i) {
      if (offsets[i] + ranges[i].bytes <= lower_bound) continue;
      urgency[i] *= std::uniform_real_distribution(1.0, 3.0)(generator);
    }
  }
  return best;
}

}  // namespace

Stacking pack_ranges(std::span<const LiveRange> ranges) {
  if (ranges.empty()) return {};
  const Offsets offsets = search(ranges);
  Stacking stacking{sorted_by(ranges.size(), [&](int i) { return offsets[i]; }), {}};

  // The skyline: from each time on, the entry that is on top so far.
  std::map<int, int> tops{{INT32_MIN, -1}};
  for (int entry = 0; entry < std::ssize(ranges); ++entry) {
    const LiveRange& range = ranges[stacking.order[entry]];
    const auto split = [&](int time) {
      return tops.emplace(time, std::prev(tops.upper_bound(time))->second).first;
    };
    const auto end = split(range.last + 1);
    const auto begin = split(range.first);
    std::set<int> below;
    for (auto top = begin; top != end; ++top) below.insert(top->second);
    below.erase(-1);
    stacking.below.emplace_back(below.begin(), below.end());
    tops.erase(std::next(begin), end);
    begin->second = entry;
  }
  return stacking;
}

}  // namespace tenon
