#include "runtime/host/builtin.h"

#include "runtime/host/kernels.h"

namespace tenon {

const HostKernels& builtin_host_kernels() {
  static const HostKernels kernels = {
      {"top_positions", host::top_positions},
      {"row_order", host::row_order},
      {"true_positions", host::true_positions},
      {"number_distinct", host::number_distinct},
      {"find_rows", host::find_rows},
      {"select_boxes", host::select_boxes},
      {"walk_trees", host::walk_trees},
      {"score_forest", host::score_forest},
      {"cumulate", host::cumulate},
      {"running_totals", host::running_totals},
      {"determinant", host::determinant},
      {"invert", host::invert},
      {"couple_pairs", host::couple_pairs},
      {"murmur_hash", host::murmur_hash},
      {"fourier", host::fourier},
      {"random", host::random},
      {"random_stream", host::random_stream},
      {"rank_count", host::rank_count},
      {"place_rows", host::place_rows},
      {"split_items", host::split_items},
      {"join_items", host::join_items},
      {"join_strings", host::join_strings},
      {"count_pieces", host::count_pieces},
      {"split_strings", host::split_strings},
      {"map_characters", host::map_characters},
      {"match_strings", host::match_strings},
#ifdef TENON_HAS_RE2
      {"match_pattern", host::match_pattern},
      {"find_tokens", host::find_tokens},
#endif
      {"rank_strings", host::rank_strings},
      {"format_numbers", host::format_numbers},
      {"parse_numbers", host::parse_numbers},
  };
  return kernels;
}

}  // namespace tenon
