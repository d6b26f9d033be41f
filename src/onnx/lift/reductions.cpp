// Reductions, ArgMin and ArgMax.
#include <cmath>

#include "onnx/lifters.h"
#include "support/error.h"

namespace tenon::onnx {
namespace {

/// Registers `formula(x, axes)`, which keeps the reduced axes.
template <class Formula>
void add_reduction(Lifters& lifters, const char* name, Formula formula) {
  lifters.add(name, [formula](Call& node) {
    const Term x = node.input();
    Ints axes = node.integers_from(1, "axes").value_or(Ints());
    if (!node.flag("noop_with_empty_axes") && axes.empty()) axes = iota(0, x.rank());
    const Term result = cast(formula(x, axes), x.dtype());
    return node.flag("keepdims", true) ? result : squeeze(result, axes);
  });
}

Term as_float(const Term& x) {
  return cast(x, is_float(x.dtype()) ? arithmetic_type(x.dtype()) : DType::F64);
}

Term total(const Term& x, const Ints& axes) { return reduce("ReduceSum", x, axes); }

Term log_sum_exp(const Term& input, const Ints& axes) {
  const Term x = as_float(input);
  const Term largest = reduce("ReduceMax", x, axes);
  const Term shift = where(less(call("Abs", largest), x.scalar(INFINITY)), largest, x.scalar(0));
  return call("Log", total(call("Exp", x - shift), axes)) + shift;
}

/// As in NumPy, a NaN beats every number.
Term position_of_extreme(Call& node, std::string_view reduction) {
  const Term x = node.input();
  const int64_t axis = normal_axis(node.integer("axis", 0), x.rank());
  const bool last = node.flag("select_last_index");
  node.require(at_most(1, x.size(axis)), "axis {} of {} is empty", Size(axis), x.type());

  Term found = equal(x, reduce(reduction, x, {axis}));
  if (is_float(x.dtype())) found = found | call("IsNaN", x);
  const Term positions = unsqueeze(iota(node.builder(), x.size(axis)), iota(1, x.rank() - axis));
  const Term candidates = where(found, positions, positions.scalar(last ? Size(0) : x.size(axis)));
  const Term result = reduce(last ? "ReduceMax" : "ReduceMin", candidates, {axis});
  return node.flag("keepdims", true) ? result : squeeze(result, {axis});
}

}  // namespace

void add_reduction_lifters(Lifters& lifters) {
  using X = const Term&;
  using Axes = const Ints&;
  for (const char* name : {"ReduceSum", "ReduceProd", "ReduceMin", "ReduceMax", "ReduceMean"}) {
    add_reduction(lifters, name, [name](X x, Axes axes) { return reduce(name, x, axes); });
  }
  add_reduction(lifters, "ReduceL1", [](X x, Axes axes) { return total(call("Abs", x), axes); });
  add_reduction(lifters, "ReduceSumSquare", [](X x, Axes axes) { return total(x * x, axes); });
  add_reduction(lifters, "ReduceL2", [](X x, Axes axes) {
    const Term wide = as_float(x);
    return call("Sqrt", total(wide * wide, axes));
  });
  add_reduction(lifters, "ReduceLogSum",
                [](X x, Axes axes) { return call("Log", total(as_float(x), axes)); });
  add_reduction(lifters, "ReduceLogSumExp", log_sum_exp);

  lifters.add("ArgMax", [](Call& node) { return position_of_extreme(node, "ReduceMax"); });
  lifters.add("ArgMin", [](Call& node) { return position_of_extreme(node, "ReduceMin"); });
  lifters.add("GlobalAveragePool", [](Call& node) {
    return reduce("ReduceMean", node.input(), iota(2, node.input().rank()));
  });
  lifters.add("GlobalMaxPool", [](Call& node) {
    return reduce("ReduceMax", node.input(), iota(2, node.input().rank()));
  });
}

}  // namespace tenon::onnx
