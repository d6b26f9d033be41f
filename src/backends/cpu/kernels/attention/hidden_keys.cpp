#include "backends/cpu/kernels/attention/hidden_keys.h"

#include <cmath>

namespace tenon {
namespace {

using enum AttentionStep::Input;

/// With fewer keys, looking for hidden ones costs more than skipping them saves.
constexpr int64_t least_keys_to_skip = 160;
// With operands and a scale of up to `tame`, a score stays far below the gap between a mask that
// hides its key and one that leaves it open.
constexpr double tame = 1e7;
constexpr double hidden_mask = -1e38;
constexpr double open_mask = -1e30;

/// Of `count` queries, keys or values, from `first`.
Val is_tame(const Head& head, std::size_t input, const Val& first, const Val& count) {
  const AttentionStep& a = head.step;
  KernelBuilder& b = head.builder;
  const Size& inner = input == Values ? a.feature : a.along_depth;
  const Size& outer = input == Queries ? a.query : a.key;
  const Var is_wild(splat(b.integer(0, DType::Bool), head.lanes));
  b.for_range(count, [&](const Val& i) {
    head.scope.with(outer, first + i)
        .for_lanes(inner, b.integer(0), b.size(extent_of(inner)), head.lanes, [&](Scope& lanes) {
          is_wild.set(is_wild |
                      !(native_function(MathFunction::Abs, lanes(a.element(input))) <= tame));
        });
  });
  return !any_lane(is_wild);
}

Val shares_masks(const Head& head, const Head& other) {
  Val shares = equal(head.keys, other.keys);
  for (std::size_t i = 0; i < head.step.masks().size(); ++i)
    shares = shares & equal(head.offset_of(FirstMask + i), other.offset_of(FirstMask + i));
  return shares;
}

}  // namespace

HiddenKeys::HiddenKeys(const AttentionStep& step, int tile_rows)
    : a_(step),
      tile_rows_(tile_rows),
      tiles_(ceil_div(step.most_queries, tile_rows)),
      counts_(step.step.scratch(DType::I64, tiles_)),
      is_head_tame_(step.step.builder.integer(0, DType::Bool)),
      judged_head_(step.step.builder.integer(-1)) {}

bool HiddenKeys::may_skip() const {
  return (a_.is_causal() || !a_.masks().empty()) &&
         std::abs(a_.node.attributes.number("scale")) <= tame &&
         a_.most_keys.range().max >= least_keys_to_skip;
}

Val HiddenKeys::count_visible(const Head& head, const Val& number, const Val& rows) const {
  if (!may_skip()) return head.keys;
  KernelBuilder& b = head.builder;
  const Val first = number * tile_rows_;
  const Var visible(head.keys);
  b.if_else(least_keys_to_skip <= head.keys, [&] {
    const Scope top(b);
    const Val is_counted = (b.begin() <= (head.number - 1) * b.size(tiles_) + number) &
                           shares_masks(head, Head(a_, top, head.number - 1));
    b.if_else(!is_counted,
              [&] { store(counts_ + number, last_that_the_masks_show(head, first, rows)); });
    b.if_else(load(counts_ + number) < head.keys, [&] {
      b.if_else(!equal(judged_head_, head.number), [&] {
        const Val keys_are_tame = is_tame(head, Keys, b.integer(0), head.keys);
        is_head_tame_.set(keys_are_tame & is_tame(head, Values, b.integer(0), head.keys));
        judged_head_.set(head.number);
      });
      b.if_else(is_head_tame_ & is_tame(head, Queries, first, rows),
                [&] { visible.set(load(counts_ + number)); });
    });
  });
  return visible;
}

Val HiddenKeys::last_that_the_masks_show(const Head& head, const Val& first,
                                         const Val& rows) const {
  KernelBuilder& b = head.builder;
  const Val& keys = head.keys;
  const Var visible(b.integer(0));
  b.for_range(rows, [&](const Val& row) {
    const Scope query = head.scope.with(a_.query, first + row);
    const Var start((keys - 1) & -head.lanes);
    const Var masks(splat(b.number(0, a_.dtype), head.lanes));
    const auto is_all_hidden = [&] {
      Scope lanes =
          query.with_lanes(a_.key, start, head.lanes, first_lanes(keys - start, head.lanes));
      masks.set(head.masks_alone(lanes));
      return (0 < start) & !any_lane(!(masks <= hidden_mask));
    };
    b.while_loop(is_all_hidden, [&] { start.set(start - head.lanes); });
    visible.set(
        max(visible, select(any_lane(open_mask <= masks), min(start + head.lanes, keys), keys)));
  });
  return visible;
}

}  // namespace tenon
