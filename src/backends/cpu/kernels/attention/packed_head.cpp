#include "backends/cpu/kernels/attention/packed_head.h"

#include "backends/cpu/kernels/bf16_pairs.h"

namespace tenon {
namespace {

using enum DType;
using enum AttentionStep::Input;

}  // namespace

PackedHead::PackedHead(const AttentionStep& step, const MatrixInstruction& instruction,
                       const TileShape& tile, const Size& padded_features)
    : a_(step),
      b_(step.step.builder),
      group_(instruction.depth),
      tile_(tile),
      steps_(ceil_div(step.depth, int64_t{group_} * tile.lanes) * tile.lanes),
      padded_features_(padded_features),
      keys_(step.step.scratch(has_pairs() ? U32 : step.dtype,
                              steps_ * ceil_div(step.most_keys, tile.width()) * tile.width())),
      values_(
          step.step.scratch(U32, has_pairs() ? ceil_div(step.most_keys, 2) * padded_features : 0)),
      queries_(step.step.scratch(U32, has_pairs() ? steps_ * tile.rows : 0)),
      keys_offset_(b_.integer(INT64_MIN)),
      values_offset_(b_.integer(INT64_MIN)) {}

void PackedHead::enter(const Head& head) const {
  b_.if_else(!equal(head.offset_of(Keys), keys_offset_), [&] { pack_keys(head); });
  keys_offset_.set(head.offset_of(Keys));
  if (!has_pairs()) return;
  b_.if_else(!equal(head.offset_of(Values), values_offset_), [&] { pack_values(head); });
  values_offset_.set(head.offset_of(Values));
}

Ptr PackedHead::panel_of(const Val& key) const {
  const Val panel_start = quotient(key, b_.integer(tile_.width())) * tile_.width();
  return keys_ + (panel_start * b_.size(steps_ - 1) + key);
}

void PackedHead::pack_keys(const Head& head) const {
  if (head.stride(Keys, 0) != 1) return pack_strided_keys(head);
  b_.for_range(b_.integer(0), head.keys, tile_.lanes, [&](const Val& first) {
    b_.for_range(b_.integer(0), b_.size(steps_), tile_.lanes, [&](const Val& step) {
      std::vector<Val> rows = head.load_keys(first, step * group_);
      if (has_pairs()) {
        // A depth of an odd number of vectors reads its last twice, for steps that are never taken.
        const Val last = b_.size((ceil_div(a_.depth, tile_.lanes) - 1) * tile_.lanes);
        const std::vector<Val> next = head.load_keys(first, min(step * group_ + tile_.lanes, last));
        for (int i = 0; i < tile_.lanes; ++i) rows[i] = bf16_joined(rows[i], next[i]);
      }
      const std::vector<Val> columns = transpose(rows);
      for (int i = 0; i < tile_.lanes; ++i)
        store(panel_of(first) + (step + i) * tile_.width(), columns[i]);
    });
  });
}

void PackedHead::pack_strided_keys(const Head& head) const {
  b_.for_range(b_.size(floor_div(a_.depth, group_)), [&](const Val& step) {
    head.scope.for_lanes(a_.key, b_.integer(0), head.keys, tile_.lanes, [&](Scope& lanes) {
      const auto row = [&](int i) {
        return splat(lanes.with(a_.along_depth, step * group_ + i)(a_.element(Keys)), tile_.lanes);
      };
      const Val first = row(0);
      store(panel_of(lanes.scalar(a_.key)) + step * tile_.width(),
            has_pairs() ? bf16_interleaved(first, row(1)) : first);
    });
  });
}

// The partner of an odd last key is zeros.
void PackedHead::pack_values(const Head& head) const {
  b_.for_range((head.keys + 1) >> 1, [&](const Val& pair) {
    b_.for_range(b_.integer(0), b_.size(padded_features_), tile_.lanes, [&](const Val& feature) {
      const Mask inside = padded_features_ == a_.features
                              ? Mask()
                              : first_lanes(b_.size(a_.features) - feature, tile_.lanes);
      const auto row = [&](const Val& key) {
        return load(head.start_of(Values) + (key * b_.size(head.stride(Values, 0)) + feature),
                    tile_.lanes, inside);
      };
      const Val first = row(2 * pair);
      const Val second = row(min(2 * pair + 1, head.keys - 1));
      store(values_ + (pair * b_.size(padded_features_) + feature),
            bf16_interleaved(first, select(2 * pair + 1 < head.keys, second, second.like(0))));
    });
  });
}

Val PackedHead::pair_of_values(const Val& pair, const Val& feature) const {
  return load(values_ + (pair * b_.size(padded_features_) + feature), tile_.lanes);
}

std::function<Val(int, const Val&)> PackedHead::queries(const Head& head, const Val& first,
                                                        const std::vector<Val>& rows) const {
  std::vector<Ptr> starts;
  starts.reserve(rows.size());
  for (const Val& row : rows) {
    starts.push_back(has_pairs() ? queries_ + row * b_.size(steps_)
                                 : head.start_of(Queries) +
                                       (first + row) * b_.size(head.stride(Queries, 0)));
  }
  if (has_pairs()) {
    b_.for_range(rows.back() + 1, [&](const Val& row) {
      const Ptr rounded = (queries_ + row * b_.size(steps_)).as(BF16);
      head.scope.with(a_.query, first + row)
          .for_lanes(a_.along_depth, b_.integer(0), b_.size(a_.depth), tile_.lanes,
                     [&](Scope& lanes) {
                       store(rounded + lanes.scalar(a_.along_depth),
                             splat(lanes(a_.element(Queries)), tile_.lanes));
                     });
    });
  }
  const Val stride = b_.size(has_pairs() ? 1 : head.stride(Queries, 1));
  return [=](int row, const Val& step) { return load(starts[row] + step * stride); };
}

}  // namespace tenon
