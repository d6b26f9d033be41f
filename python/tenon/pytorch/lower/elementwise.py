"""Arithmetic, comparisons, activations and casts. As in eager mode, 16-bit floats work in f32."""

import math
import operator
from collections.abc import Callable
from typing import Any

import sympy
import torch
import torch._inductor.inductor_prims  # defines prims::fma, which optimisers are traced to

from tenon.pytorch.builder import Builder, Operand, Value
from tenon.pytorch.lower.logarithms import logarithm
from tenon.pytorch.lower.table import Table
from tenon.pytorch.tensor_types import DType, widened

lowers = Table()


def promoted(g: Builder, *operands: Operand) -> list[Value]:
    """As in eager mode, each is rounded to the result's type before it is widened."""
    return [g.value(operand, g.result.dtype).wide() for operand in operands]


def is_scalar(operand: Operand) -> bool:
    return not isinstance(operand, Value) or all(size == 1 for size in operand.shape)


def scaled(g: Builder, x: Operand, factor: Operand) -> list[Value]:
    """The exception: eager mode does not round a scalar that it multiplies or divides by."""
    if is_scalar(factor):
        return [*promoted(g, x), g.value(factor, widened(g.result.dtype))]
    return promoted(g, x, factor)


def checked(quotient: Value, divisor: Operand) -> Value:
    """Eager mode refuses to divide an integer by zero, where Tenon's operators give 0."""
    g = quotient.graph
    is_safe = not isinstance(divisor, Value) and sympy.sympify(divisor).is_nonzero
    if quotient.dtype.is_floating_point or is_safe:
        return quotient
    zeros = g.value(divisor, quotient.dtype).equals(0).to(torch.int64).op("ReduceSum", keepdims=0)
    violation = zeros.op("Min", math.prod(g.result.shape))
    return quotient.unless(violation, f"{g.origin}: an integer is divided by zero")


def unary(names: str, compute: Callable[[Value], Value]) -> None:
    lowers(names)(lambda g, x: compute(*promoted(g, x)))


def binary(names: str, compute: Callable[[Value, Value], Value]) -> None:
    lowers(names)(lambda g, x, y: compute(*promoted(g, x, y)))


def division(
    names: str,
    compute: Callable[[Value, Value], Value],
    prepare: Callable[[Builder, Operand, Operand], list[Value]],
) -> None:
    lowers(names)(lambda g, x, y: checked(compute(*prepare(g, x, y)), y))


def named(name: str, **attributes: Any) -> Callable[..., Value]:
    return lambda x, *others: x.op(name, *others, **attributes)


def rounding(compute: Callable[[Value], Value]) -> Callable[[Value], Value]:
    """Integers are whole already."""
    return lambda x: compute(x) if x.dtype.is_floating_point else x


def truncated(x: Value) -> Value:
    return x.graph.where(x < 0, x.op("Ceil"), x.op("Floor"))


def is_negative(x: Value) -> Value:
    """Also for -0."""
    return (x < 0) | (1 / x < 0) if x.dtype.is_floating_point else x < 0


def floor_divide(x: Value, y: Value) -> Value:
    """From the remainder, since x / y may round up to a whole number."""
    remainder = x.op("Mod", y, fmod=1)
    is_above_floor = ~remainder.equals(0) & (remainder < 0).op("Xor", y < 0)
    if not x.dtype.is_floating_point:
        return x / y - is_above_floor
    quotient = ((x - remainder) / y - is_above_floor).op("Round")
    return x.graph.where(y.equals(0), x / y, quotient)


def power(x: Value, y: Value) -> Value:
    return (x if x.dtype.is_floating_point else x.to(torch.int64)).op("Pow", y)


def atan2(y: Value, x: Value) -> Value:
    g = x.graph
    slope = g.where(y.op("Abs").equals(x.op("Abs")), y.op("Abs").op("Sign"), (y / x).op("Abs"))
    angle = g.where(is_negative(x), math.pi - slope.op("Atan"), slope.op("Atan"))
    return g.where(is_negative(y), angle * -1, angle)


def hypot(x: Value, y: Value) -> Value:
    """No square overflows, and an infinity outweighs a NaN."""
    g, a, b = x.graph, x.op("Abs"), y.op("Abs")
    larger = a.op("Max", b)
    ratio = a.op("Min", b) / larger
    length = g.where(larger.equals(0), 0, larger * (ratio * ratio + 1).op("Sqrt"))
    return g.where(a.equals(math.inf) | b.equals(math.inf), math.inf, length)


for _name in "Abs Exp Expm1 Log Log1p Sqrt Reciprocal Erf Sigmoid Relu".split():  # noqa: SIM905
    unary(_name.lower(), named(_name))
for _name in "Sin Cos Tan Asin Acos Atan Sinh Cosh Tanh Asinh Acosh Atanh".split():  # noqa: SIM905
    unary(_name.lower(), named(_name))
for _name in ("Floor", "Ceil", "Round"):
    unary(_name.lower(), rounding(named(_name)))
unary("trunc", rounding(truncated))
unary("neg _neg_view", lambda x: x.op("Neg") if x.dtype.is_signed else 0 - x)
unary("sign", lambda x: (x > 0).to(x.dtype) - (x < 0))
unary("rsqrt", lambda x: x.op("Sqrt").op("Reciprocal"))
unary("log2", lambda x: logarithm(x, 2))
unary("log10", lambda x: logarithm(x, 10))
unary("exp2", lambda x: x.graph.value(2, x.dtype).op("Pow", x))
unary("silu", lambda x: x * x.op("Sigmoid"))

lowers("mul.Tensor mul.Scalar")(lambda g, x, y: operator.mul(*scaled(g, x, y)))
division("div.Tensor div.Scalar true_divide.Tensor", operator.truediv, scaled)
division("floor_divide floor_divide.Scalar", floor_divide, scaled)
division("remainder.Tensor remainder.Scalar remainder.Scalar_Tensor", operator.mod, promoted)
division("fmod.Tensor fmod.Scalar", named("Mod", fmod=1), promoted)
binary("pow.Tensor_Tensor pow.Scalar", power)
binary("maximum", named("Max"))
binary("minimum", named("Min"))
binary("fmax", lambda x, y: x.graph.where((x < y) | ~x.equals(x), y, x))
binary("fmin", lambda x, y: x.graph.where((y < x) | ~x.equals(x), y, x))
binary("atan2", atan2)
binary("hypot", hypot)
unary("angle", lambda x: x.graph.where(x.equals(x), (x < 0).to(x.dtype) * math.pi, x))
binary(
    "copysign.Tensor copysign.Scalar",
    lambda x, y: x.graph.where(is_negative(y), x.op("Abs").op("Neg"), x.op("Abs")),
)
for _name in ("And", "Or", "Xor"):
    _bitwise = f"bitwise_{_name.lower()}"
    binary(f"{_bitwise}.Tensor {_bitwise}.Scalar", named(f"Bitwise{_name}"))
    lowers(f"logical_{_name.lower()}")(
        lambda g, x, y, *, name=_name: x.to(torch.bool).op(name, y.to(torch.bool))
    )
lowers("logical_not")(lambda g, x: ~x.to(torch.bool))
lowers("bitwise_not")(lambda g, x: ~x if x.dtype == torch.bool else x.op("BitwiseNot"))
lowers("isnan")(lambda g, x: ~x.equals(x))
lowers("isinf")(lambda g, x: x.to(torch.float64).op("IsInf", dtype=torch.bool))
lowers("signbit")(lambda g, x: is_negative(x.wide()))


@lowers("pow.Tensor_Scalar")
def fixed_power(g: Builder, x: Value, exponent: Operand) -> Value:
    """Eager mode takes a root for these two exponents, which differs from Pow at -0 and -inf."""
    if exponent not in (0.5, -0.5):
        return power(*promoted(g, x, exponent))
    root = promoted(g, x)[0].op("Sqrt")
    return root if exponent > 0 else root.op("Reciprocal")


@lowers("bitwise_left_shift.Tensor bitwise_left_shift.Tensor_Scalar")
@lowers("__lshift__.Tensor __lshift__.Scalar")
def shift_left(g: Builder, x: Operand, count: Operand) -> Value:
    return g.value(x, torch.uint64).op("BitShift", g.value(count, torch.uint64), direction="LEFT")


@lowers("bitwise_right_shift.Tensor bitwise_right_shift.Tensor_Scalar")
@lowers("__rshift__.Tensor __rshift__.Scalar")
def shift_right(g: Builder, x: Operand, count: Operand) -> Value:
    """ONNX shifts only unsigned numbers, so a negative one is inverted before and after."""
    sign = 0 - (g.value(x, torch.int64) < 0).to(torch.uint64)
    bits = g.value(x, torch.uint64).op("BitwiseXor", sign)
    shifted = bits.op("BitShift", g.value(count, torch.uint64), direction="RIGHT")
    return shifted.op("BitwiseXor", sign)


def common_type(x: Value, y: Operand) -> DType:
    def stand_in(operand: Operand) -> Any:
        if isinstance(operand, Value):
            return torch.empty([1] * operand.rank, dtype=operand.dtype, device="meta")
        if isinstance(operand, int | float | complex):
            return operand
        return 1 if getattr(operand, "is_integer", False) else 1.0

    return torch.result_type(stand_in(x), stand_in(y))


def comparison(name: str, compare: Callable[[Value, Value], Value]) -> None:
    @lowers(f"{name}.Tensor {name}.Scalar")
    def lower(g: Builder, x: Value, y: Operand) -> Value:
        dtype = common_type(x, y)
        return compare(x.to(dtype).wide(), g.value(y, dtype).wide())


for _name in ("lt", "le", "gt", "ge"):
    comparison(_name, getattr(operator, _name))
comparison("eq", Value.equals)
comparison("ne", Value.differs)


@lowers("add.Tensor add.Scalar")
def add(g: Builder, x: Operand, y: Operand, alpha: Operand) -> Value:
    left, right = promoted(g, x, y)
    return left + (right if alpha == 1 else right * promoted(g, alpha)[0])


@lowers("sub.Tensor sub.Scalar")
def sub(g: Builder, x: Operand, y: Operand, alpha: Operand) -> Value:
    left, right = promoted(g, x, y)
    return left - (right if alpha == 1 else right * promoted(g, alpha)[0])


@lowers("div.Tensor_mode div.Scalar_mode")
def divide(g: Builder, x: Operand, y: Operand, mode: str | None) -> Value:
    top, bottom = scaled(g, x, y)
    if mode == "floor":
        return checked(floor_divide(top, bottom), y)
    quotient = checked(top / bottom, y)
    if mode != "trunc":
        return quotient
    return rounding(truncated)(quotient if is_scalar(y) else promoted(g, quotient)[0])


@lowers("prims::fma")
def multiply_add(g: Builder, x: Operand, y: Operand, z: Operand) -> Value:
    left, right, addend = (g.value(each, widened(g.result.dtype)) for each in (x, y, z))
    return left * right + addend


@lowers("where.self")
def where(g: Builder, condition: Value, x: Value, y: Value) -> Value:
    return g.where(condition.to(torch.bool), x.to(g.result.dtype), y)


@lowers("clamp clamp.Tensor hardtanh")
def clamp(g: Builder, x: Value, low: Operand, high: Operand) -> Value:
    (x,) = promoted(g, x)
    for name, bound in (("Max", low), ("Min", high)):
        x = x if bound is None else x.op(name, g.value(bound, x.dtype))
    return x


@lowers("leaky_relu")
def leaky_relu(g: Builder, x: Value, slope: Operand) -> Value:
    return g.where(x.wide() > 0, x.wide(), x.wide() * slope)


@lowers("gelu")
def gelu(g: Builder, x: Value, approximate: str) -> Value:
    return x.wide().op("Gelu", approximate=approximate)


@lowers("_to_copy prims::convert_element_type clone lift_fresh_copy")
def clone(g: Builder, x: Value) -> Value:
    """A copy in the same layout, as dropout leaves in inference, would stand in the way of fusion.

    It is left to the compiler, which inserts its own TensorMove wherever one could be needed.
    """
    assert x.traced is not None
    is_reordered = x.dtype == g.result.dtype and x.traced.strides != g.result.strides
    return x.op("ai.tenon.TensorMove") if is_reordered else x


@lowers("copy copy_")
def copy(g: Builder, destination: Value, source: Operand) -> Value:
    return g.value(source, destination.dtype).expand(destination.shape).op("ai.tenon.TensorMove")
