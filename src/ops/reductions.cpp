// Reductions, which keep their axes at size 1, and the normalisations that are made of them.
#include <algorithm>

#include "ir/axis_flow.h"
#include "ops/builtin.h"
#include "support/error.h"
#include "tenon/ops/term.h"

namespace tenon {
namespace {

Ints axes_of(const Node& node) {
  Ints axes = node.attributes.integers("axes");
  if (!std::ranges::includes(iota(0, node.input()->rank()), axes) ||
      !std::ranges::is_sorted(axes)) {
    fail("{} are not ascending axes of {}", list_text(shape_of(axes)), node.input()->type.str());
  }
  return axes;
}

void infer_reduction(Inference& in) {
  Shape shape = in.shape();
  for (const int64_t axis : axes_of(in.node)) shape[axis] = 1;
  in.result(in.dtype(), shape);
}

/// Combines the elements that go into one result, each converted to `dtype`.
Expr reduce_element(const Element& e, ExprKind combine, DType dtype) {
  const Ints axes = axes_of(e.node);
  const Index counters = e.axes(permuted(e.shape(), axes));
  Index source = e.index;
  for (std::size_t i = 0; i < axes.size(); ++i) source[axes[i]] = counters[i];
  return reduce(combine, counters, cast(e.read(0, source), dtype));
}

Expr mean_in(const Element& e, const Size& count, DType dtype) {
  return reduce_element(e, ExprKind::Add, dtype) / cast(count, dtype);
}

/// No type holds the sum of 64-bit integers. Their mean in f64 is close, though, so the sum exceeds
/// `count` times that estimate by little, and arithmetic that wraps gives the excess exactly.
Expr mean_of_64_bits(const Element& e, const Size& count) {
  const DType dtype = e.result().dtype;
  const Expr estimate = cast(mean_in(e, count, DType::F64), dtype);
  const Expr excess =
      cast(reduce_element(e, ExprKind::Add, dtype) - estimate * cast(count, dtype), DType::I64);
  const Expr whole = estimate + cast(excess / count, dtype);
  // The fraction that is left may point towards zero, which is the way that integers round.
  const Expr rest = excess % count;
  return select(less(0, whole) & less(rest, 0), whole - 1,
                select(less(whole, 0) & less(0, rest), whole + 1, whole));
}

/// The mean always fits the type of the elements, so their sum is taken in a wider one.
Expr mean_element(const Element& e) {
  const DType dtype = e.result().dtype;
  const Size count = product(permuted(e.shape(), axes_of(e.node)));
  if (is_float(dtype)) return cast(mean_in(e, count, arithmetic_type(dtype)), dtype);
  if (bits_of(dtype) == 64) return mean_of_64_bits(e, count);
  return cast(mean_in(e, count, DType::I64), dtype);
}

/// The scale and the bias broadcast to the input, and never widen it.
void infer_normalisation(Inference& in) {
  axes_of(in.node);
  for (std::size_t i = 1; i < in.node.inputs().size(); ++i) {
    const Shape shape = in.broadcast(in.shape(), in.shape(i), in.type(), in.type(i));
    if (shape.size() != in.shape().size()) {
      fail("cannot broadcast {} to {}", in.type(i).str(), in.type().str());
    }
    for (std::size_t axis = 0; axis < shape.size(); ++axis) {
      in.require(equals(shape[axis], in.shape()[axis]), "cannot broadcast {} to {}", in.type(i),
                 in.type());
    }
  }
  in.results.push_back(in.type());
}

/// Wraps a formula of the first input so that it is worked in at least f32.
template <class Formula>
auto widened(Formula formula) {
  return [formula](Builder& builder, const Node& node) {
    const Term x(builder, node.input());
    const Term result = formula(cast(x, arithmetic_type(x.dtype())), node, axes_of(node));
    return std::vector<Value*>{reshape(cast(result, x.dtype()), x.shape())};
  };
}

Term softmax(const Term& x, const Node& /*node*/, const Ints& axes) {
  const Term weights = call("Exp", x - reduce("ReduceMax", x, axes));
  return weights * (1 / reduce("ReduceSum", weights, axes));
}

// The 1 that the largest element adds to the sum is left to Log1p, so that a log-probability close
// to 0 keeps its digits.
Term log_softmax(const Term& x, const Node& /*node*/, const Ints& axes) {
  const Term shifted = x - reduce("ReduceMax", x, axes);
  const Term is_top = equal(shifted, x.scalar(0));
  const Term ties = reduce("ReduceSum", cast(is_top, x.dtype()), axes) - 1;
  const Term rest = reduce("ReduceSum", where(is_top, x.scalar(0), call("Exp", shifted)), axes);
  return shifted - call("Log1p", rest + ties);
}

Term rms_norm(const Term& x, const Node& node, const Ints& axes) {
  const auto operand = [&](std::size_t i) { return cast(x.term(node.input(i)), x.dtype()); };
  const Term mean_square = reduce("ReduceMean", x * x, axes);
  const Term scaled =
      x * (1 / call("Sqrt", mean_square + node.attributes.number("epsilon"))) * operand(1);
  return node.inputs().size() > 2 ? scaled + operand(2) : scaled;
}

// Two passes, so that the variance stays accurate when the mean is far larger than the spread.
Term layer_norm(const Term& x, const Node& node, const Ints& axes) {
  return rms_norm(x - reduce("ReduceMean", x, axes), node, axes);
}

/// Whether an operand is the same all over the image of an input [N, groups, channels, ...].
bool goes_by_channel(const Value* operand, int64_t input_rank) {
  const Shape& shape = operand->shape();
  return product(part(shape, std::max<int64_t>(std::ssize(shape) - (input_rank - 3), 0))) == 1;
}

// An image that is stored channels last is averaged for each channel, and only then for each group.
// So every pass reads it in whole vectors.
Term group_norm(const Term& grouped, const Node& node, const Ints& axes) {
  const int64_t rank = grouped.rank();
  const auto fits = [&](const Value* operand) { return goes_by_channel(operand, rank); };
  if (rank < 4 || !follows_a_transpose(node.input()) || axes != iota(2, rank) ||
      !std::ranges::all_of(part(node.inputs(), 1), fits))
    return layer_norm(grouped, node, axes);

  const Shape groups = concatenated(part(grouped.shape(), 0, 3), Shape(rank - 3, 1));
  const auto merged = [&](const Term& x) {
    return reshape(x, concatenated({x.size(0), groups[1] * groups[2]}, part(x.shape(), 3)));
  };
  const auto by_channel = [&](const Term& x) {
    const Term full = with_rank(x, rank);
    return merged(expand(full, concatenated({full.size(0)}, part(groups, 1))));
  };
  const auto mean = [&](const Term& x) {
    return reduce("ReduceMean", reshape(reduce("ReduceMean", x, iota(2, rank - 1)), groups), {2});
  };
  const auto operand = [&](std::size_t i) {
    return by_channel(cast(grouped.term(node.input(i)), grouped.dtype()));
  };
  const Term x = merged(grouped);
  const Term centred = x - by_channel(mean(x));
  const Term spread = call("Sqrt", mean(centred * centred) + node.attributes.number("epsilon"));
  const Term scaled = centred * by_channel(1 / spread) * operand(1);
  return node.inputs().size() > 2 ? scaled + operand(2) : scaled;
}

}  // namespace

void define_reductions(Registry& ops) {
  const auto over_axes = [&](const char* name, DTypeSet types) {
    return ops.op(name)
        .input("X", types)
        .attribute("axes", AttributeKind::Ints)
        .axes(AxisRule::along("axes"));
  };
  const auto reducing = [&](const char* name, DTypeSet types) {
    return over_axes(name, types)
        .infer(infer_reduction)
        .axes(AxisRule::along("axes").in_any_order());
  };
  const auto reduction = [&](const char* name, DTypeSet types, ExprKind combine) {
    reducing(name, types).element([combine](const Element& e) {
      return reduce_element(e, combine, e.result().dtype);
    });
  };
  reduction("ReduceSum", numeric, ExprKind::Add);
  reduction("ReduceProd", numeric, ExprKind::Mul);
  reduction("ReduceMin", numeric | boolean, ExprKind::Min);
  reduction("ReduceMax", numeric | boolean, ExprKind::Max);
  reducing("ReduceMean", numeric).element(mean_element);

  over_axes("Softmax", floats).infer(infer_normalisation).decompose(widened(softmax));
  over_axes("LogSoftmax", floats).infer(infer_normalisation).decompose(widened(log_softmax));

  const auto normalisation = [&](const char* name, auto formula) {
    over_axes(name, floats)
        .input("scale", floats)
        .input("bias", floats)
        .optional()
        .attribute("epsilon", AttributeKind::Float)
        .infer(infer_normalisation)
        .decompose(widened(formula));
  };
  normalisation("LayerNormalization", layer_norm);
  // Of an input whose channels are split as [N, groups, C / groups, ...].
  normalisation("GroupNormalization", group_norm);
  normalisation("RMSNormalization", rms_norm);
}

}  // namespace tenon
