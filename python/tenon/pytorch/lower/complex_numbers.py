"""The operators that take or give complex tensors, which have a table of their own."""

import operator
from collections.abc import Callable
from typing import Any

import torch

from tenon.pytorch.builder import Builder, Operand, Value
from tenon.pytorch.complex_values import Complex
from tenon.pytorch.lower.elementwise import atan2, common_type, hypot, is_negative
from tenon.pytorch.lower.table import Table, call
from tenon.pytorch.tensor_types import UnsupportedError, widened

lowers = Table()

# These treat the real and the imaginary parts alike. The numbers say which operands have parts.
_LINEAR = {
    (): "empty.memory_format empty_strided empty_permuted",
    (0,): """alias detach lift_fresh lift_fresh_copy clone view unsqueeze squeeze squeeze.dim
        squeeze.dims expand permute prims::broadcast_in_dim slice.Tensor select.int split_with_sizes
        flip prims::rev cat repeat diagonal unfold unfold_backward as_strided index.Tensor
        _unsafe_index.Tensor index_select gather take embedding masked_select scalar_tensor neg
        _neg_view sum sum.dim_IntList prims::sum mean mean.dim cumsum empty_like
        new_empty_strided""",
    (1,): "full",
    (0, 1): """add.Tensor add.Scalar sub.Tensor sub.Scalar copy copy_ slice_scatter select_scatter
        diagonal_scatter as_strided_scatter full_like fill.Scalar fill.Tensor""",
    (0, 2): "constant_pad_nd index_put _unsafe_index_put masked_scatter",
    (0, 3): "scatter.src scatter.value scatter_add",
    (1, 2): "where.self",
}


def _part(g: Builder, operand: Any, name: str) -> Any:
    if isinstance(operand, list):
        return [_part(g, item, name) for item in operand]
    return getattr(Complex.of(g, operand, g.result.dtype), name)


def _by_parts(lowering: Callable[..., Any], positions: tuple[int, ...]) -> Callable[..., Any]:
    def lower_part(g: Builder, operands: tuple[Any, ...], name: str) -> Any:
        parts = [_part(g, x, name) if i in positions else x for i, x in enumerate(operands)]
        if any(map(is_complex, parts)):
            raise UnsupportedError("a complex setting")
        return call(lowering, g, parts)

    def lower(g: Builder, *operands: Any) -> Complex | list[Complex]:
        real, imag = (lower_part(g, operands, name) for name in ("real", "imag"))
        return Complex(real, imag) if isinstance(real, Value) else list(map(Complex, real, imag))

    return lower


def linear_operators(real: Table) -> Table:
    table = Table()
    for positions, names in _LINEAR.items():
        for name in names.split():
            table(name)(_by_parts(real.named(name), positions))
    return table


def promoted(g: Builder, *operands: Operand) -> list[Complex]:
    return [Complex.of(g, operand, g.result.dtype) for operand in operands]


def is_complex(operand: Operand) -> bool:
    return isinstance(operand, Complex | complex)


def magnitude(z: Complex) -> Value:
    return hypot(z.real, z.imag)


def angle(z: Complex) -> Value:
    return atan2(z.imag, z.real)


def polar(radius: Value, turn: Value) -> Complex:
    return Complex(radius * turn.op("Cos"), radius * turn.op("Sin"))


def exp(z: Complex) -> Complex:
    return polar(z.real.op("Exp"), z.imag)


def log(z: Complex) -> Complex:
    return Complex(magnitude(z).op("Log"), angle(z))


def sqrt(z: Complex) -> Complex:
    """The smaller part comes from the larger, so that nothing cancels."""
    g, height = z.real.graph, z.imag.op("Abs")
    larger = (magnitude(z) * 0.5 + z.real.op("Abs") * 0.5).op("Sqrt")
    smaller = g.where(larger.equals(0), 0, height / (larger * 2))
    imag = g.where(z.real < 0, larger, smaller)
    return Complex(
        g.where(z.real < 0, smaller, larger), g.where(is_negative(z.imag), imag.op("Neg"), imag)
    )


def quotient(z: Complex, divisor: Complex) -> Complex:
    """The divisor is scaled to about 1 first, so that its square stays in range."""
    g = z.real.graph
    scale = divisor.real.op("Abs").op("Max", divisor.imag.op("Abs"))
    is_zero = scale.equals(0)
    unit = Complex(divisor.real / scale, divisor.imag / scale)
    top, bottom = z * unit.conjugate(), (unit.real * unit.real + unit.imag * unit.imag) * scale
    return Complex(
        g.where(is_zero, z.real / scale, top.real / bottom),
        g.where(is_zero, z.imag / scale, top.imag / bottom),
    )


lowers("view_as_real")(lambda g, z: z.pack())
lowers("view_as_complex")(lambda g, pairs: Complex.unpack(pairs))
lowers("_conj _conj_physical")(lambda g, z: z.conjugate())
lowers("complex")(lambda g, x, y: Complex(x.expand(g.result.shape), y.expand(g.result.shape)))
lowers("polar")(lambda g, radius, turn: polar(radius, turn))
lowers("abs")(lambda g, z: magnitude(z))
lowers("angle")(lambda g, z: angle(z))
lowers("exp")(lambda g, z: exp(z))
lowers("log")(lambda g, z: log(z))
lowers("sqrt")(lambda g, z: sqrt(z))
lowers("reciprocal")(lambda g, z: quotient(*promoted(g, 1, z)))
lowers("isnan")(lambda g, z: z.real.differs(z.real) | z.imag.differs(z.imag))


@lowers("_to_copy prims::convert_element_type")
def convert(g: Builder, x: Value | Complex) -> Value | Complex:
    if g.results[0].dtype.is_complex:
        return promoted(g, x)[0]
    assert isinstance(x, Complex)
    return x.real.differs(0) | x.imag.differs(0) if g.result.dtype == torch.bool else x.real


@lowers("mul.Tensor mul.Scalar")
def multiply(g: Builder, x: Operand, y: Operand) -> Complex:
    if is_complex(x) and is_complex(y):
        product: Complex = operator.mul(*promoted(g, x, y))
        return product
    return promoted(g, x)[0].scaled(y) if is_complex(x) else promoted(g, y)[0].scaled(x)


@lowers("div.Tensor div.Scalar true_divide.Tensor")
def divide(g: Builder, x: Operand, y: Operand) -> Complex:
    top, bottom = promoted(g, x, y)
    return quotient(top, bottom) if is_complex(y) else Complex(top.real / y, top.imag / y)


@lowers("pow.Tensor_Scalar")
def power(g: Builder, x: Operand, exponent: Operand) -> Complex:
    z, times = promoted(g, x, exponent)
    if exponent == 0:
        return Complex(*(g.value(n, g.result.dtype).expand(g.result.shape) for n in (1, 0)))
    if exponent in (1, 2):
        return z if exponent == 1 else z * z
    if is_complex(exponent):
        return exp(log(z) * times)
    return polar(magnitude(z).op("Pow", times.real), angle(z) * times.real)


@lowers("mm bmm")
def matmul(g: Builder, a: Complex, b: Complex) -> Complex:
    return Complex(a.real @ b.real - a.imag @ b.imag, a.real @ b.imag + a.imag @ b.real)


@lowers("addmm")
def addmm(
    g: Builder, bias: Complex, a: Complex, b: Complex, beta: Operand, alpha: Operand
) -> Complex:
    if (beta, alpha) != (1, 1):
        raise UnsupportedError("complex numbers with beta or alpha")
    product = matmul(g, a, b)
    return Complex(product.real + bias.real, product.imag + bias.imag)


@lowers("eq.Tensor eq.Scalar")
def equal(g: Builder, x: Operand, y: Operand) -> Value:
    dtype = common_type(*(each.real if is_complex(each) else each for each in (x, y)))
    left, right = (
        Complex.of(g, each, widened(dtype) if dtype.is_floating_point else torch.float32)
        for each in (x, y)
    )
    return left.real.equals(right.real) & left.imag.equals(right.imag)


lowers("ne.Tensor ne.Scalar")(lambda g, x, y: ~equal(g, x, y))
