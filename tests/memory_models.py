"""Models that use each kind of working memory. Each takes `x`, with `n` on its first axis."""

import numpy as np

from helpers import model_from, random

MLP = model_from(
    """g (float[n, 33] x) => (float[n, 33] y) {
        a = MatMul(x, w)
        b = Tanh(a)
        c = MatMul(b, v)
        d = Add(c, x)
        y = Softmax(d) }""",
    w=random(33, 70) / 6,
    v=random(70, 33) / 8,
)
CONVOLUTIONS = model_from(
    """g (float[n, 9, 9, 9] x) => (float[n, 9, 9, 9] y) {
        a = Conv<pads=[1, 1, 1, 1]>(x, w)
        r = Relu(a)
        p = MaxPool<kernel_shape=[3, 3], pads=[1, 1, 1, 1]>(r)
        b = Conv<pads=[1, 1, 1, 1]>(p, w)
        s = Add(b, r)
        y = Conv<pads=[1, 1, 1, 1]>(s, w) }""",
    w=random(9, 9, 3, 3) / 9,
)
ATTENTION = model_from(
    """g (float[n, 37, 24] x) => (float[n, 37, 24] y) {
        q = MatMul(x, w)
        k = MatMul(x, v)
        t = Transpose<perm=[0, 2, 1]>(k)
        s = MatMul(q, t)
        p = Softmax(s)
        y = MatMul(p, x) }""",
    w=random(24, 24) / 9,
    v=random(24, 24, seed=1) / 9,
)
SCAN = model_from(
    """g (float[n, 1, 20] x) => (float[n, 1, 20] y) {
        last, all = Scan<num_scan_inputs=1, body = b (float[1, 20] h, float[1, 20] row) => (k, o) {
            m = MatMul(h, w)
            k = Add(m, row)
            o = Tanh(k) }>(start, x)
        y = Add(all, last) }""",
    w=random(20, 20) / 9,
    start=random(1, 20),
)
BRANCHES = model_from(
    """g (float[n, 20] x) => (float[n, 20] y) {
        total = ReduceSum<keepdims=0>(x)
        up = Greater(total, zero)
        y = If(up) <
            then_branch = t () => (float[n, 20] b) { a = MatMul(x, w) b = MatMul(a, w) },
            else_branch = e () => (float[n, 20] d) { c = Softmax(x) d = MatMul(c, w) }> }""",
    w=random(20, 20) / 4,
    zero=np.float32(0),
)
MODELS = {
    "mlp": MLP,
    "convolutions": CONVOLUTIONS,
    "attention": ATTENTION,
    "scan": SCAN,
    "branches": BRANCHES,
}
# `h` swaps buffers, and `total` is updated in place.
RECURRENT = model_from(
    """g (float[n, 20] x, float[n, 20] h, float[20] total) => (float[n, 20] y, next_h, next_total) {
        next_h = Gemm(h, w, x)
        rows = ReduceSum<keepdims=0>(x, first)
        next_total = Add(total, rows)
        m = MatMul(next_h, w)
        y = Add(m, next_total) }""",
    w=random(20, 20) / 9,
    first=[0],
)
RECURRENT_STATE = {"next_h": "h", "next_total": "total"}


def input_for(model, n, seed=0):
    sizes = [axis.dim_value or n for axis in model.graph.input[0].type.tensor_type.shape.dim]
    return random(*sizes, seed=seed)
