// Causal attention for many sequences at once, whose keys and values lie in pools of pages.
//
// The rows of a run belong to any sequences, and a table lists each sequence's pages. A pool is
// reached only through the result of PlaceRows, which fails the run unless the table keeps the
// sequences apart. The plan's checker proves that no step goes round it.
//
//     keys    [pages, heads, features, slots]    so that a vector of scores needs no horizontal sum
//     values  [pages, heads, slots, features]
//     scales  [pages, heads, slots]              one pool for each of those, if they hold bytes
#pragma once

#include "ops/formulas.h"

namespace tenon {

/// The operands of PagedAttention.
struct PagedOperand {
  enum Number : std::uint8_t { Queries, Places, Table, Keys, Values, KeyScales, ValueScales };
};

/// The keys of a query are summed in spans of this many pages, which are then joined in order. So
/// several threads can share one query without changing its bits.
inline constexpr int64_t pages_in_a_span = 4;

/// What PagedAttention gives and JoinSpans takes, for each part of each query's spans.
struct PagedPart {
  enum Number : std::uint8_t {
    Sums,    ///< [rows, parts, heads, features], of the weighted values
    Totals,  ///< [rows, parts, heads], of the weights
    Shifts,  ///< the same, the score whose weight is 1
  };
};

/// Whose rows a run has.
struct PagedRows {
  Term sequences;
  Term positions;
  Term table;
  /// How many keys a query sees, its own among them, or 0 for all that came before.
  int64_t window;
};

/// Writes `keys` and `values` into the pools, and attends. Those and `queries` are [rows, heads,
/// features]. Returns the result, followed by the new pools.
Terms paged_attention(const Term& queries, const Term& keys, const Term& values,
                      const PagedRows& rows, const Terms& pools, double scale, double softcap);

}  // namespace tenon
