"""Reductions, running totals, sorting and softmax."""

import math
from collections.abc import Sequence

import torch

from tenon.pytorch.builder import Builder, Operand, Value
from tenon.pytorch.lower.table import Table
from tenon.pytorch.tensor_types import Size

lowers = Table()

Axes = Sequence[int] | int | None


def listed(x: Value, axes: Axes) -> list[int]:
    """No axes mean all of them. A scalar may be reduced over axis 0, which it lacks."""
    named = [axes] if isinstance(axes, int) else axes or range(x.rank)
    return sorted(axis % x.rank for axis in named) if x.rank else []


def reduced(name: str, x: Value, axes: list[int]) -> Value:
    """Keeps the axes."""
    return x.op(name, axes) if axes else x


def accumulable(x: Value) -> Value:
    return x.wide() if x.dtype.is_floating_point else x.to(torch.int64)


def reduction(name: str, over_all: str, over_axes: str) -> None:
    @lowers(over_axes)
    def lower(g: Builder, x: Value, axes: Axes) -> Value:
        terms = accumulable(x.to(g.result.dtype))
        return reduced(name, terms, listed(x, axes)).reshape(g.result.shape)

    lowers(over_all)(lambda g, x: lower(g, x, None))


reduction("ReduceSum", "sum", "sum.dim_IntList prims::sum")
reduction("ReduceMean", "mean", "mean.dim")
reduction("ReduceProd", "prod", "prod.dim_int")
reduction("ReduceMax", "max", "amax")
reduction("ReduceMin", "min", "amin")


@lowers("any.dim any.dims")
def any_of(g: Builder, x: Value, axes: Axes) -> Value:
    over = [] if axes == [] else listed(x, axes)
    return reduced("ReduceMax", x.to(torch.bool).wide(), over).reshape(g.result.shape)


lowers("any")(lambda g, x: any_of(g, x, None))


def extreme(name: str) -> None:
    @lowers(f"arg{name.lower()}")
    def position(g: Builder, x: Value, axis: int | None) -> Value:
        rows = x.reshape([-1]) if axis is None or x.rank == 0 else x
        found = rows.wide().op(f"Arg{name}", axis=axis or 0, dtype=torch.int64)
        return found.reshape(g.result.shape)

    @lowers(f"{name.lower()}.dim")
    def both(g: Builder, x: Value, axis: int) -> list[Value]:
        value = reduced(f"Reduce{name}", accumulable(x), listed(x, axis))
        return [value.reshape(g.result.shape), position(g, x, axis)]


extreme("Max")
extreme("Min")


def moments(x: Value, axes: Axes, correction: Operand) -> list[Value]:
    """The variance and the mean, in f64 as in eager mode. The square of an f32 may not be one."""
    g, over, terms = x.graph, listed(x, axes), x.to(torch.float64)
    mean = reduced("ReduceMean", terms, over)
    centred = terms - mean
    count = g.value(math.prod(x.shape[axis] for axis in over), mean.dtype)
    freedom = (count - (1 if correction is None else correction)).op("Max", 0)
    variance = reduced("ReduceSum", centred * centred, over) / freedom
    return [variance.reshape(g.result.shape), mean.reshape(g.result.shape)]


@lowers("std_mean.correction")
def std_mean(g: Builder, x: Value, axes: Axes, correction: Operand) -> list[Value]:
    variance, mean = moments(x, axes, correction)
    return [variance.op("Sqrt"), mean]


lowers("std.correction")(lambda g, x, axes, correction: std_mean(g, x, axes, correction)[0])
lowers("var_mean.correction")(lambda g, x, axes, correction: moments(x, axes, correction))
lowers("var.correction prims::var")(lambda g, x, axes, correction: moments(x, axes, correction)[0])


def along_axis(name: str, operator: str) -> None:
    @lowers(name)
    def lower(g: Builder, x: Value, axis: int) -> Value:
        terms = accumulable(x.to(g.result.dtype))
        rows = terms if x.rank else terms.reshape([1])
        if operator.startswith("Cum"):
            return rows.op(operator, g.value(axis, torch.int64)).reshape(x.shape)
        return rows.op(operator, axis=axis).reshape(x.shape)


along_axis("cumsum", "CumSum")
along_axis("cumprod", "CumProd")
along_axis("logcumsumexp", "LogCumSumExp")
along_axis("_softmax", "Softmax")
along_axis("_log_softmax", "LogSoftmax")


@lowers("_safe_softmax")
def safe_softmax(g: Builder, x: Value, axis: int) -> Value:
    """A row in which everything is masked out gives zeros."""
    scores = x.to(g.result.dtype).wide().reshape(x.shape or [1])
    is_hidden = scores.op("ReduceMax", [axis]).equals(-math.inf)
    return g.where(is_hidden, 0, scores.op("Softmax", axis=axis)).reshape(x.shape)


@lowers("topk")
def topk(g: Builder, x: Value, count: Size, axis: int, largest: bool) -> list[Value]:
    if x.rank == 0:
        return [x, g.value(0, torch.int64)]
    rows = x.wide()
    return g.multiple(
        "TopK", [rows, [count]], [rows.dtype, torch.int64], axis=axis, largest=largest
    )


@lowers("sort")
def sort(g: Builder, x: Value, axis: int, descending: bool) -> list[Value]:
    return topk(g, x, (x.shape or [1])[axis], axis, descending)


lowers("sort.stable")(lambda g, x, _stable, axis, descending: sort(g, x, axis, descending))
