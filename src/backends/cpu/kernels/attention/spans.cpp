#include "backends/cpu/kernels/attention/spans.h"

#include <cfloat>

#include "backends/cpu/kernels/families.h"
#include "codegen/attention_step.h"
#include "codegen/math.h"
#include "ops/paged_attention.h"

namespace tenon {
namespace {

using enum DType;

void for_each_vector(KernelBuilder& b, int64_t count,
                     const std::function<void(int64_t first, int lanes, const Mask&)>& visit) {
  const int lanes = b.machine().lanes(F32);
  for (int64_t first = 0; first < count; first += lanes)
    visit(first, lanes,
          first + lanes <= count ? Mask() : first_lanes(b.integer(count - first), lanes));
}

}  // namespace

void SpanSums::clear() const {
  KernelBuilder& b = *sums.builder;
  const Val zero = b.number(0, F32);
  for_each_vector(b, features, [&](int64_t first, int lanes, const Mask& inside) {
    store(sums + first, splat(zero, lanes), inside);
  });
  store(total, zero);
  store(shift, b.number(-FLT_MAX, F32));
}

void SpanSums::join(const Ptr& its_sums, const Val& its_total, const Val& its_shift) const {
  const Val old_shift = load(shift);
  const Val new_shift = select(old_shift < its_shift, its_shift, old_shift);
  const Val old_factor = exp_of_non_positive(old_shift - new_shift);
  const Val its_factor = exp_of_non_positive(its_shift - new_shift);
  const auto blend = [&](const Val& old, const Val& its) {
    return fma(old, old_factor, its * its_factor);
  };
  for_each_vector(*sums.builder, features, [&](int64_t first, int lanes, const Mask& inside) {
    store(sums + first,
          blend(load(sums + first, lanes, inside), load(its_sums + first, lanes, inside)), inside);
  });
  store(total, blend(load(total), its_total));
  store(shift, new_shift);
}

// A tile is one query.
void emit_join_spans(Step& step, const CpuTarget& cpu) {
  KernelBuilder& b = step.builder;
  const Node& node = *step.anchor();
  const Shape& shape = node.output()->shape();
  const Size& parts = node.input()->shape()[1];
  const int64_t heads = shape[1].constant();
  const int64_t features = shape[2].constant();
  step.call.tiles = shape[0] * heads;
  if (step.call.tiles == 0) return;
  const auto operand = [&](PagedPart::Number number) { return step.pointer(node.input(number)); };
  const SpanSums given{operand(PagedPart::Sums), operand(PagedPart::Totals),
                       operand(PagedPart::Shifts), features};
  const SpanSums joined{step.scratch(F32, round_up(features, int64_t{cpu.lanes()})),
                        step.scratch(F32, 1), step.scratch(F32, 1), features};
  Index axes;
  for (const Size& extent : shape) axes.push_back(new_axis(step, extent));
  const Step::Store result = step.epilogue_at(axes)[0];
  b.for_range(b.begin(), b.end(), 1, [&](const Val& query) {
    const Val row = quotient(query, b.integer(heads));
    const Val head = query - row * heads;
    joined.clear();
    b.for_range(b.size(parts), [&](const Val& number) {
      const SpanSums part = given.at((row * b.size(parts) + number) * heads + head);
      joined.join(part.sums, load(part.total), load(part.shift));
    });
    const Val factor = 1 / load(joined.total);
    const Scope top(b);
    const Scope of_row = top.with(axes[0], row);
    const Scope scope = of_row.with(axes[1], head);
    scope.for_lanes(axes[2], b.integer(0), b.integer(features), cpu.lanes(), [&](Scope& lanes) {
      lanes.set_accumulators({load(joined.sums + lanes.scalar(axes[2]), cpu.lanes()) * factor});
      lanes.store(result.target, lanes(result.value));
    });
  });
}

}  // namespace tenon
