// Reductions, the positions of extremes, and running totals.
#include "frontends/onnx/lift/reductions.h"

#include <cmath>

#include "frontends/onnx/axes.h"
#include "frontends/onnx/lifters.h"
#include "frontends/onnx/terms.h"
#include "support/error.h"

namespace tenon::onnx {
namespace {

/// Keeps the reduced axes.
using Reduction = std::function<Term(const Term& x, const Ints& axes)>;

Term lift_reduction(Call& node, const Term& x, Axes axes, const Reduction& formula) {
  if (!node.flag("noop_with_empty_axes") && axes.count() == 0) {
    axes = Axes(node, shape_of(iota(0, x.rank())), x.rank());
  }
  // Where only a run knows the axes, each splits into a kept and a reduced one, of which one is 1.
  Shape kept;
  Shape split;
  Ints reduced;
  for (int64_t axis = 0; axis < x.rank(); ++axis) {
    kept.push_back(axes.if_listed(axis, 1, x.size(axis)));
    split.insert(split.end(), {kept.back(), axes.if_listed(axis, x.size(axis), 1)});
    reduced.push_back(2 * axis + 1);
  }
  const std::optional<Ints> known = axes.constants();
  const Term result = known ? formula(x, *known) : formula(reshape(x, split), reduced);
  return reshape(cast(result, x.dtype()),
                 node.flag("keepdims", true) ? kept : axes.remove_from(x.shape()));
}

void add_reduction(Lifters& lifters, const char* name, const Reduction& formula) {
  lifters.add(name, [formula](Call& node) {
    const Term x = node.input();
    return lift_reduction(node, x, Axes::read(node, 1, x.rank()), formula);
  });
}

Term log_sum_exp(const Term& input, const Ints& axes) {
  const Term x = as_float(input);
  const Term largest = reduce("ReduceMax", x, axes);
  const Term shift = where(less(call("Abs", largest), x.scalar(INFINITY)), largest, x.scalar(0));
  return call("Log", total(call("Exp", x - shift), axes)) + shift;
}

/// As in NumPy, a NaN beats every number.
Term position_of_extreme(Call& node, const Term& x, int64_t axis, std::string_view reduction,
                         bool last) {
  Term found = equal(x, reduce(reduction, x, {axis}));
  if (is_float(x.dtype())) found = found | call("IsNaN", x);
  const Term position = positions(node, x.size(axis), axis, x.rank());
  const Term candidates = where(found, position, position.scalar(last ? Size(0) : x.size(axis)));
  return reduce(last ? "ReduceMax" : "ReduceMin", candidates, {axis});
}

Term arg_extreme(Call& node, std::string_view reduction) {
  const Term x = node.input();
  const int64_t axis = normal_axis(node.integer("axis", 0), x.rank());
  node.require(at_most(1, x.size(axis)), "axis {} of {} is empty", Size(axis), x.type());
  const Term result = position_of_extreme(node, x, axis, reduction, node.flag("select_last_index"));
  return node.flag("keepdims", true) ? result : squeeze(result, {axis});
}

/// Before opset 13, the axis is the first of all those that are searched together.
Term hardmax(Call& node) {
  const Term input = node.input();
  const bool flattens = node.opset() < 13;
  const int64_t axis = normal_axis(node.integer("axis", flattens ? 1 : -1), input.rank());
  const Shape merged =
      concatenated(part(input.shape(), 0, axis), {product(part(input.shape(), axis))});
  const Term x = flattens ? reshape(input, merged) : input;
  const Term is_largest = equal(position_of_extreme(node, x, axis, "ReduceMax", false),
                                positions(node, x.size(axis), axis, x.rank()));
  return reshape(cast(is_largest, x.dtype()), input.shape());
}

Term cumulate_along(Call& node, const Size& axis, const char* combine) {
  const Term x = node.input();
  const Term rows = reshape(x, Axes(node, {axis}, x.rank()).around(x.shape()));
  return reshape(cumulate(rows, combine, node.flag("exclusive"), node.flag("reverse")), x.shape());
}

Term global_lp_pool(Call& node) {
  const auto p = static_cast<double>(positive(node, "p", 2));
  const Term x = widened(node.input());
  const Term sum = total(call("Pow", {call("Abs", x), x.scalar(p)}), iota(2, x.rank()));
  return cast(call("Pow", {sum, x.scalar(1 / p)}), node.input().dtype());
}

}  // namespace

Term reduce_mean(Call& node, const Term& x) {
  return lift_reduction(
      node, x, Axes(node, shape_of(node.integers("axes", Ints())), x.rank()),
      [](const Term& data, const Ints& axes) { return reduce("ReduceMean", data, axes); });
}

Term global_average_pool(const Term& x) { return reduce("ReduceMean", x, iota(2, x.rank())); }

void add_reduction_lifters(Lifters& lifters) {
  using X = const Term&;
  using Listed = const Ints&;
  for (const char* name : {"ReduceSum", "ReduceProd", "ReduceMin", "ReduceMax", "ReduceMean"}) {
    add_reduction(lifters, name, [name](X x, Listed axes) { return reduce(name, x, axes); });
  }
  add_reduction(lifters, "ReduceL1", [](X x, Listed axes) { return total(call("Abs", x), axes); });
  add_reduction(lifters, "ReduceSumSquare", [](X x, Listed axes) {
    const Term wide = widened(x);
    return total(wide * wide, axes);
  });
  add_reduction(lifters, "ReduceL2", [](X x, Listed axes) {
    const Term wide = as_float(x);
    return call("Sqrt", total(wide * wide, axes));
  });
  add_reduction(lifters, "ReduceLogSum",
                [](X x, Listed axes) { return call("Log", total(as_float(x), axes)); });
  add_reduction(lifters, "ReduceLogSumExp", log_sum_exp);

  lifters.add("ArgMax", [](Call& node) { return arg_extreme(node, "ReduceMax"); });
  lifters.add("ArgMin", [](Call& node) { return arg_extreme(node, "ReduceMin"); });
  lifters.add("Hardmax", hardmax);
  lifters.add("CumSum", [](Call& node) {
    return cumulate_along(node, node.size(node.input(1), plausible_axes), "sum");
  });
  lifters.add("CumProd", [](Call& node) {
    return cumulate_along(node, node.size(node.input(1), plausible_axes), "product");
  });
  lifters.add("LogCumSumExp", [](Call& node) {
    return cumulate_along(node, node.integer("axis", 0), "log_sum_exp");
  });
  lifters.add("GlobalLpPool", global_lp_pool);
  lifters.add("GlobalAveragePool", [](Call& node) { return global_average_pool(node.input()); });
  lifters.add("GlobalMaxPool", [](Call& node) {
    return reduce("ReduceMax", node.input(), iota(2, node.input().rank()));
  });
}

}  // namespace tenon::onnx
