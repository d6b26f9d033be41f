// How a sequence is held at run time: the elements of all its items in one flat tensor, and a table
// with a row for each item. Items may lie in any order, and elements of erased items stay.
#pragma once

#include <array>
#include <cstdint>
#include <span>

namespace tenon {

struct ItemRow {
  static constexpr std::int64_t max_rank = 8;
  static constexpr std::int64_t first_size_column = 2;
  static constexpr std::int64_t columns = first_size_column + max_rank;

  std::int64_t start;  ///< counted in elements
  std::int64_t rank;
  std::array<std::int64_t, max_rank> sizes;

  std::span<const std::int64_t> shape() const { return std::span(sizes).first(rank); }
};

static_assert(sizeof(ItemRow) == ItemRow::columns * sizeof(std::int64_t));

}  // namespace tenon
