"""Matrix products, normalisation and attention."""

import math

import torch

from tenon.pytorch.builder import Builder, Operand, Value
from tenon.pytorch.lower.table import Table
from tenon.pytorch.tensor_types import ELEMENT_TYPES, Shape, UnsupportedError

lowers = Table()


@lowers("mm")
def matmul(g: Builder, a: Value, b: Value) -> Value:
    if a.dtype.is_floating_point or a.dtype.itemsize >= 4:
        return a.as_factor() @ b.as_factor()
    return a.to(torch.int32) @ b


@lowers("bmm")
def batched_matmul(g: Builder, a: Value, b: Value) -> Value:
    """`torch.matmul` merges its batch axes. Apart, they need no copy and let attention be seen."""
    left, right = a.reshaped_from, b.reshaped_from
    if left and right and left.traced and right.traced:
        batch = left.shape[:-2]
        if [left.shape, right.shape] == [batch + a.shape[1:], batch + b.shape[1:]]:
            return matmul(g, left, right).reshape(g.result.shape)
    return matmul(g, a, b)


@lowers("addmm")
def addmm(g: Builder, bias: Value, a: Value, b: Value, beta: Operand, alpha: Operand) -> Value:
    product = matmul(g, a, b) if alpha == 1 else matmul(g, a, b).wide() * alpha
    if beta == 0:
        return product
    return product + bias if beta == 1 else product.wide() + bias.wide() * beta


@lowers("native_layer_norm")
def layer_norm(
    g: Builder, x: Value, shape: Shape, scale: Value | None, bias: Value | None, epsilon: float
) -> list[Value]:
    dtype = x.wide().dtype
    return g.multiple(
        "LayerNormalization",
        [x.wide(), g.value(scale or 1, dtype), bias and bias.to(dtype)],
        [dtype] * 3,
        axis=-len(shape),
        epsilon=epsilon,
        stash_type=ELEMENT_TYPES[dtype],
    )


@lowers("_fused_rms_norm")
def rms_norm(
    g: Builder, x: Value, shape: Shape, scale: Value | None, epsilon: float | None
) -> list[Value]:
    """Export does not decompose it on a GPU."""
    wide = x.wide()
    epsilon = torch.finfo(wide.dtype).eps if epsilon is None else epsilon
    root = ((wide * wide).op("ReduceMean", list(range(-len(shape), 0))) + epsilon).op("Sqrt")
    return [wide / root * scale if scale else wide / root, 1 / root]


@lowers("_native_batch_norm_legit_no_training")
def batch_norm(
    g: Builder,
    x: Value,
    scale: Value | None,
    bias: Value | None,
    mean: Value,
    variance: Value,
    _momentum: float,
    epsilon: float,
) -> list[Value]:
    dtype = x.wide().dtype
    given = (scale or 1, bias or 0, mean, variance)
    channels = (g.value(operand, dtype).expand([x.shape[1]]) for operand in given)
    nothing = g.value(0, dtype).expand([0])
    return [x.wide().op("BatchNormalization", *channels, epsilon=epsilon), nothing, nothing]


@lowers("_scaled_dot_product_flash_attention_for_cpu")
def attention(
    g: Builder,
    queries: Value,
    keys: Value,
    values: Value,
    dropout: float,
    is_causal: bool,
    mask: Value | None,
    scale: Operand,
) -> list[Value]:
    """The second result, each row's log-sum-exp, is read only by a direct caller."""
    if dropout != 0:
        raise UnsupportedError("dropout")
    q, k, v = queries.wide(), keys.wide(), values.wide()
    batch, heads, length, depth = q.shape
    _, shared_heads, key_count, _ = k.shape
    if scale is None:
        scale = depth**-0.5 if isinstance(depth, int) else 1 / g.value(depth, q.dtype).op("Sqrt")
    if not isinstance(scale, float):  # an attribute must be known
        q, scale = q * scale, 1.0
    bias = mask and mask.to(q.dtype).expand([*mask.shape[:-1], key_count])
    result = q.op("Attention", k, v, bias, is_causal=is_causal, scale=scale)

    scores = q.reshape([batch, shared_heads, -1, depth]) @ k.permute([0, 1, 3, 2])
    scores = scores.reshape([batch, heads, length, key_count]) * scale + (bias or 0)
    if is_causal:
        scores = g.where(g.positions(key_count) <= g.positions(length, 1), scores, -math.inf)
    return [result, scores.op("ReduceLogSumExp", [3], keepdims=0)]
