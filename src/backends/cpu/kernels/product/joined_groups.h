// The left operand of a convolution whose narrow groups share a vector: each lane is one filter,
// and is given a channel of that filter's own group.
#pragma once

#include "codegen/kernel_builder.h"

namespace tenon {

struct JoinedGroups {
  int64_t count;
  int64_t channels;  ///< of each group
  int64_t filters;   ///< of each group
  int lanes;

  /// Whether one load serves several groups. The channel must then be a constant.
  bool is_shuffled() const { return 2 * channels <= lanes; }
  /// Channel `k` of each group, whose channels lie side by side at `pixel`.
  Val channel(const Ptr& pixel, const Val& k) const;
};

}  // namespace tenon
