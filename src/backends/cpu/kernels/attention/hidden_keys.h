// Keys at the end that a mask hides from every query of a tile are skipped, but only where their
// weights are sure to be exactly zero: the operands must be tame, and each query must see some key.
#pragma once

#include "backends/cpu/kernels/attention/head.h"

namespace tenon {

class HiddenKeys {
 public:
  /// Before any loop. A tile has `tile_rows` queries.
  HiddenKeys(const AttentionStep& step, int tile_rows);

  /// Whether `count_visible` may ever give fewer than all keys.
  bool may_skip() const;
  /// For the `rows` queries of the head's tile `number`: whole vectors, or all the keys. It keeps
  /// what it can from the tiles that the thread has done before.
  Val count_visible(const Head& head, const Val& number, const Val& rows) const;

 private:
  Val last_that_the_masks_show(const Head& head, const Val& first, const Val& rows) const;

  const AttentionStep& a_;
  int tile_rows_;
  Size tiles_;  // in a head
  Ptr counts_;  // for each tile of the last head
  Var is_head_tame_;
  Var judged_head_;
};

}  // namespace tenon
