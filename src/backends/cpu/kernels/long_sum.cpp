#include "backends/cpu/kernels/long_sum.h"

#include "codegen/reductions.h"
#include "support/tensor_data.h"

namespace tenon {

LongSum::LongSum(DType dtype, Size steps, int64_t elements)
    : dtype_(dtype),
      steps_(std::move(steps)),
      elements_(round_up(elements, buffer_alignment)),
      has_parts_(is_long_sum(dtype, steps_, steps_in_a_part)) {}

int64_t LongSum::scratch_bytes() const {
  return has_parts_ ? elements_ * (bytes_of(DType::F64) + bytes_of(dtype_)) : 0;
}

void LongSum::add(const RegisterTile& tile, const Ptr& scratch, const Val& done, const Val& count,
                  const std::function<void(const Val&, const Val&)>& add_steps) const {
  KernelBuilder& b = *count.builder;
  if (!has_parts_) return add_steps(b.integer(0), count);
  add_parts(tile, scratch, done, count, b.size(steps_), add_steps);
}

void LongSum::add_all(const RegisterTile& tile, const Ptr& scratch, const Val& count, int unrolling,
                      const std::function<void(const Val&)>& add_step) const {
  if (!has_parts_) return for_range_unrolled(count, unrolling, add_step);
  add_parts(tile, scratch, count.like(0), count, count, [&](const Val& first, const Val& length) {
    for_range_unrolled(length, unrolling, [&](const Val& k) { add_step(first + k); });
  });
}

void LongSum::add_parts(const RegisterTile& tile, const Ptr& scratch, const Val& done,
                        const Val& count, const Val& total,
                        const std::function<void(const Val&, const Val&)>& add_steps) const {
  KernelBuilder& b = *count.builder;
  const auto part_of = [&](const Val& step) { return quotient(step, b.integer(steps_in_a_part)); };
  b.for_range(b.integer(0), count, steps_in_a_part, [&](const Val& first) {
    const Val length = min(count - first, steps_in_a_part);
    add_steps(first, length);
    const Val before = done + first;
    const Val after = before + length;
    const Val is_last = equal(after, total);
    b.if_rarely((steps_in_a_part < total) & (is_last | (part_of(before) < part_of(after))),
                [&] { end_part(tile, scratch, equal(part_of(before), 0), is_last); });
  });
}

// Through memory, so that the code is one short loop whatever the tile's shape.
void LongSum::end_part(const RegisterTile& tile, const Ptr& scratch, const Val& is_first,
                       const Val& is_last) const {
  KernelBuilder& b = *is_last.builder;
  const TileShape& shape = tile.shape();
  const Val width = b.integer(shape.width());
  const Ptr totals = scratch.as(DType::F64);
  const Ptr part = (totals + elements_).as(dtype_);
  tile.store_to(part, width);
  b.for_range(b.integer(0), width * shape.rows, shape.lanes, [&](const Val& i) {
    const Val wide = convert(load(part + i, shape.lanes), DType::F64);
    const Val total = select(is_first, wide, wide + load(totals + i, shape.lanes));
    store(totals + i, total);
    store(part + i, select(is_last, convert(total, dtype_), b.number(0, dtype_)));
  });
  tile.load_from(part, width);
}

}  // namespace tenon
