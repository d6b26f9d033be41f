// The built-in host kernels. Their operators in ops/ say what each computes, and check its shapes.
#pragma once

#include "tenon/host_kernel.h"
#include "tenon/support/arithmetic.h"

namespace tenon::host {

void top_positions(const HostCall& call);
void row_order(const HostCall& call);
void true_positions(const HostCall& call);
void number_distinct(const HostCall& call);
void find_rows(const HostCall& call);
void select_boxes(const HostCall& call);
void score_forest(const HostCall& call);

void running_totals(const HostCall& call);
void determinant(const HostCall& call);
void invert(const HostCall& call);
void couple_pairs(const HostCall& call);
void murmur_hash(const HostCall& call);
void fourier(const HostCall& call);
void random_stream(const HostCall& call);
void rank_count(const HostCall& call);
void place_rows(const HostCall& call);

void split_items(const HostCall& call);
void join_items(const HostCall& call);

void join_strings(const HostCall& call);
void count_pieces(const HostCall& call);
void split_strings(const HostCall& call);
void map_characters(const HostCall& call);
void match_pattern(const HostCall& call);
void find_tokens(const HostCall& call);
void rank_strings(const HostCall& call);
void format_numbers(const HostCall& call);
void parse_numbers(const HostCall& call);

// Only files from earlier releases call these.
/// `running_totals`, rounded to the type of the elements after every term.
void cumulate(const HostCall& call);
/// `random_stream`, with one stream for each seed.
void random(const HostCall& call);
/// The leaf that each row reaches in each tree of a forest.
void walk_trees(const HostCall& call);
/// `match_pattern`, for a pattern that was compiled to an automaton.
void match_strings(const HostCall& call);

template <class T>
std::span<T> elements(const TensorView& view) {
  std::size_t count = 1;
  for (const int64_t size : view.shape) count *= size;
  return {static_cast<T*>(view.data), count};
}

/// The rows of a matrix, each of which is a `T`.
template <class T>
std::span<const T> records(const TensorView& view) {
  return {static_cast<const T*>(view.data), static_cast<std::size_t>(view.shape[0])};
}

/// Row `i` of a matrix with `width` columns.
template <class T>
std::span<T> row(std::span<T> matrix, int64_t i, int64_t width) {
  return matrix.subspan(i * width, width);
}

/// As `HostCall::share`, an item at a time.
template <class Work>
void for_each_item(const HostCall& call, int64_t count, int64_t cost, const Work& work) {
  call.share(count, cost, [&](int64_t begin, int64_t end) {
    for (int64_t i = begin; i < end; ++i) work(i);
  });
}

inline int64_t integer(const HostCall& call, std::string_view attribute) {
  return call.attribute(attribute).integers.at(0);
}

}  // namespace tenon::host
