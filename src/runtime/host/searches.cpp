// Sorting, searching and selecting.
#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <cstring>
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
constexpr auto precedes = [](auto a, auto b) { return !(a >= b) && !std::isnan(a); };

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
  // The top of the heap is the worst that is kept, so most values cost one comparison.
  const auto ranks_higher = stable_order([&](int64_t i) { return values[i]; }, is_better);
  std::iota(best.begin(), best.end(), 0);
  std::ranges::make_heap(best, ranks_higher);
  T worst = values[best.front()];
  for (int64_t i = std::ssize(best); i < std::ssize(values); ++i) {
    if (!is_better(values[i], worst)) continue;
    std::ranges::pop_heap(best, ranks_higher);
    best.back() = i;
    std::ranges::push_heap(best, ranks_higher);
    worst = values[best.front()];
  }
  std::ranges::sort(best, ranks_higher);
}

/// The same for a short list, which is quicker to keep in order than a heap is.
constexpr int64_t most_kept_in_order = 32;
template <class T, class Order>
void take_few_best(std::span<const T> values, std::span<int64_t> best, Order is_better) {
  std::array<T, most_kept_in_order> kept;
  const int64_t count = std::ssize(best);
  const auto insert = [&](int64_t position, int64_t at) {
    for (; at > 0 && is_better(values[position], kept[at - 1]); --at) {
      kept[at] = kept[at - 1];
      best[at] = best[at - 1];
    }
    kept[at] = values[position];
    best[at] = position;
  };
  for (int64_t i = 0; i < count; ++i) insert(i, i);
  for (int64_t i = count; i < std::ssize(values); ++i) {
    if (is_better(values[i], kept[count - 1])) [[unlikely]]
      insert(i, count - 1);
  }
}

/// An integer in the order of `precedes`.
template <class T>
std::uint64_t sort_key(T value) {
  constexpr std::uint64_t sign = std::uint64_t{1} << 63;
  if constexpr (std::is_floating_point_v<T>) {
    const auto bits = std::bit_cast<std::uint64_t>(static_cast<double>(value) + 0.0);
    if (std::isnan(value)) return UINT64_MAX;
    return bits < sign ? sign + bits : sign - (bits - sign);
  }
  return static_cast<std::uint64_t>(value) ^ (std::is_signed_v<T> ? sign : 0);
}

using SortEntry = std::pair<std::uint64_t, int64_t>;

/// Stable, and only over the bits in which the keys differ.
void radix_sort(std::vector<SortEntry>& entries) {
  constexpr int digit_bits = 11;
  const std::uint64_t least = std::ranges::min(entries).first;
  std::uint64_t varying = 0;
  for (SortEntry& entry : entries) varying |= entry.first -= least;
  std::vector<SortEntry> sorted(entries.size());
  for (int shift = std::countr_zero(varying); shift < 64 && varying >> shift != 0;
       shift += digit_bits) {
    const auto digit = [&](const SortEntry& entry) {
      return (entry.first >> shift) % (1 << digit_bits);
    };
    std::array<std::size_t, 1 << digit_bits> places{};
    for (const SortEntry& entry : entries) ++places[digit(entry)];
    std::exclusive_scan(places.begin(), places.end(), places.begin(), std::size_t{0});
    for (const SortEntry& entry : entries) sorted[places[digit(entry)]++] = entry;
    entries.swap(sorted);
  }
}

/// The values move with their positions, so that no comparison waits for memory.
template <class T>
void sort_positions(std::span<const T> values, std::span<int64_t> order) {
  constexpr std::size_t least_for_radix = 512;
  std::vector<SortEntry> entries(values.size());
  for (int64_t i = 0; i < std::ssize(values); ++i) entries[i] = {sort_key(values[i]), i};
  entries.size() < least_for_radix ? std::sort(entries.begin(), entries.end())
                                   : radix_sort(entries);
  std::ranges::transform(entries, order.begin(), &SortEntry::second);
}

/// It is higher for a better score, with NaN best, and then for an earlier position.
std::uint64_t rank_of(float score, int64_t position) {
  const auto bits = std::bit_cast<std::int32_t>(score + 0.0F);
  const auto ordered = static_cast<std::uint32_t>(bits ^ ((bits >> 31) | INT32_MIN));
  return std::uint64_t{std::isnan(score) ? UINT32_MAX : ordered} << 32 |
         ~static_cast<std::uint32_t>(position);
}

/// From `at` on, or else the size. It skips a word of false entries at a time.
std::size_t first_true(std::span<const std::uint8_t> flags, std::size_t at) {
  for (std::uint64_t word = 0; at + sizeof word <= flags.size(); at += sizeof word) {
    std::memcpy(&word, &flags[at], sizeof word);
    if (word != 0) return at + std::countr_zero(word) / 8;
  }
  while (at < flags.size() && flags[at] == 0) ++at;
  return at;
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

}  // namespace

void top_positions(const HostCall& call) {
  const bool largest = integer(call, "largest") != 0;
  with_elements(call.inputs[0], [&](auto matrix) {
    for_each_item(call, call.result.shape[0], 4 * call.inputs[0].shape[1], [&](int64_t i) {
      const auto values = row(matrix, i, call.inputs[0].shape[1]);
      const auto best = row(elements<int64_t>(call.result), i, call.result.shape[1]);
      const auto take = [&](auto is_better) {
        return std::ssize(best) <= most_kept_in_order ? take_few_best(values, best, is_better)
                                                      : take_best(values, best, is_better);
      };
      return largest ? take(follows) : take(precedes);
    });
  });
}

void row_order(const HostCall& call) {
  const auto order = elements<int64_t>(call.result);
  std::iota(order.begin(), order.end(), 0);
  with_elements(call.inputs[0], [&](auto matrix) {
    if (call.inputs[0].shape[1] == 1) return sort_positions(matrix, order);
    const auto row_at = [&](int64_t i) { return row(matrix, i, call.inputs[0].shape[1]); };
    std::ranges::sort(order, stable_order(row_at, row_precedes));
  });
}

void true_positions(const HostCall& call) {
  const auto flags = elements<const std::uint8_t>(call.inputs[0]);
  std::size_t next = 0;
  for (int64_t& position : elements<int64_t>(call.result)) {
    next = first_true(flags, next);
    if (next == flags.size()) fail("too few entries are true");
    position = static_cast<int64_t>(next++);
  }
}

void find_rows(const HostCall& call) {
  const int64_t count = call.inputs[1].shape[0];
  const int64_t width = call.inputs[1].shape[1];
  with_elements(call.inputs[0], [&]<class T>(std::span<T> queries) {
    const auto keys = elements<T>(call.inputs[1]);
    const auto positions = elements<int64_t>(call.result);
    const auto search = [&](auto item_of, auto is_before) {
      for_each_item(call, std::ssize(positions), 32 * width, [&](int64_t i) {
        const auto query = item_of(queries, i);
        // The halves are equal, so that the choice between them needs no branch.
        int64_t low = 0;
        for (int64_t rest = count; rest > 1; rest -= rest / 2)
          low += is_before(item_of(keys, low + rest / 2 - 1), query) ? rest / 2 : 0;
        const bool is_equal = count > 0 && !is_before(query, item_of(keys, low)) &&
                              !is_before(item_of(keys, low), query);
        positions[i] = is_equal ? low : count;
      });
    };
    if (width == 1) return search([](auto list, int64_t i) { return list[i]; }, precedes);
    search([&](auto matrix, int64_t i) { return row(matrix, i, width); }, row_precedes);
  });
}

void select_boxes(const HostCall& call) {
  const int64_t classes = call.result.shape[1];
  const int64_t box_count = call.inputs[0].shape[1];
  const float max_overlap = elements<const float>(call.inputs[2])[0];
  const float* min_score =
      call.inputs.size() > 3 ? elements<float>(call.inputs[3]).data() : nullptr;
  std::ranges::fill(elements<int64_t>(call.result), -1);

  for_each_item(call, call.result.shape[0] * classes, 16 * box_count, [&](int64_t list) {
    const auto boxes = row(elements<const float>(call.inputs[0]), list / classes, 4 * box_count);
    const auto scores = row(elements<const float>(call.inputs[1]), list, box_count);
    const auto selected = row(elements<int64_t>(call.result), list, call.result.shape[2]);
    std::vector<std::uint64_t> candidates;
    candidates.reserve(box_count);
    for (int64_t i = 0; i < box_count; ++i) {
      if (min_score == nullptr || scores[i] > *min_score)
        candidates.push_back(rank_of(scores[i], i));
    }
    // A heap, since the list is usually full long before the candidates run out.
    std::ranges::make_heap(candidates);
    std::vector<Box> kept;
    for (; !candidates.empty() && kept.size() < selected.size(); candidates.pop_back()) {
      std::ranges::pop_heap(candidates);
      const auto position = static_cast<std::uint32_t>(~candidates.back());
      const Box box = Box::of(row(boxes, position, 4));
      const auto hides = [&](const Box& better) { return overlap(box, better, max_overlap); };
      if (std::ranges::any_of(kept, hides)) continue;
      selected[kept.size()] = position;
      kept.push_back(box);
    }
  });
}

}  // namespace tenon::host
