// A forest of decision trees, in the form that the importer writes and the host kernel walks.
//
// Every test has become "go right if the key is above the threshold", on integers that are ordered
// as the numbers are. A missing value has the lowest or the highest key, as its column says. So a
// step is a comparison and an addition, with no branch.
#pragma once

#include <bit>
#include <cstdint>

namespace tenon::forest {

/// Of a number that is not NaN. The two zeros get the same.
inline std::int64_t key_of(double x) {
  const auto bits = std::bit_cast<std::int64_t>(x + 0.0);
  return bits ^ ((bits >> 63) & INT64_MAX);
}

/// A leaf has the highest threshold and is its own left child, so a walk that reaches it stays.
struct Node {
  std::int64_t threshold;
  std::uint32_t column;
  /// The right child follows it.
  std::uint32_t left;
};

struct Column {
  std::int64_t feature;
  std::int64_t key_of_nan;
};

struct Tree {
  std::int64_t root;
  /// The steps to its nearest leaf, and to its farthest.
  std::int64_t least_depth, depth;
};

/// The range of a leaf's votes.
struct Ballot {
  std::uint32_t first, end;
};

struct Vote {
  std::int64_t target;
  double weight;
};

/// As ONNX numbers them.
enum class Aggregate : std::uint8_t { Mean, Sum, Min, Max };

}  // namespace tenon::forest
