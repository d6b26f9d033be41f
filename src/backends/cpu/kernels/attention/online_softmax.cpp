#include "backends/cpu/kernels/attention/online_softmax.h"

#include <cmath>

#include "codegen/math.h"

namespace tenon {

OnlineSoftmax::OnlineSoftmax(Step& step, DType dtype, int64_t queries, const Size& features)
    : b_(step.builder),
      features_(features),
      shifts_(step.scratch(dtype, queries)),
      totals_(step.scratch(DType::F64, queries)),
      results_(step.scratch(DType::F64, features * queries)) {}

Val OnlineSoftmax::add(const Val& query, const Part& part, const Val& is_first) const {
  const DType dtype = part.total.dtype;
  const auto wide = [](const Val& x) { return convert(x, DType::F64); };
  const Val zero = b_.number(0, DType::F64);
  const Val old_shift = select(is_first, part.shift.like(-INFINITY), load(shifts_ + query));
  const Val old_total = select(is_first, zero, load(totals_ + query));
  const Val shift = max(old_shift, part.shift);
  const auto shifted = [&](const Val& total, const Val& own_shift) {
    return select(equal(total, 0), zero,
                  total * wide(emit_function(MathFunction::Exp, own_shift - shift)));
  };
  const Val old_weight = shifted(old_total, old_shift);
  const Val new_weight = shifted(wide(part.total), part.shift);
  const Val total = old_weight + new_weight;
  store(shifts_ + query, shift);
  store(totals_ + query, total);

  const Val inverse = select(equal(total, 0), zero, 1 / total);
  const int lanes = b_.machine().lanes(dtype);
  const Ptr result = results_ + query * b_.size(features_);
  b_.for_range(b_.integer(0), b_.size(features_), lanes, [&](const Val& feature) {
    const Val old = select(is_first, splat(zero, lanes), load(result + feature, lanes));
    const Val own = wide(load(part.sums + feature, lanes) * part.factor);
    const Val blend = fma(own, new_weight * inverse, old * (old_weight * inverse));
    store(result + feature, blend);
    store(part.sums + feature, convert(blend, dtype));
  });
  return convert(total, dtype);
}

}  // namespace tenon
