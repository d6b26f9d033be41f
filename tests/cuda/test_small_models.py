"""A kernel of each family at awkward sizes. `make gpu-check` runs these under compute-sanitizer."""

import numpy as np
import pytest

import tenon
from helpers import assert_close, model_from, random

TRANSFORMER = model_from(
    """g (int64[1, n] tokens) => (y) {
        x = Gather(table, tokens)
        normal = LayerNormalization(x, scale, bias)
        q = MatMul(normal, wq) k = MatMul(normal, wk) v = MatMul(normal, wv)
        attended = Attention<q_num_heads = 2, kv_num_heads = 2, is_causal = 1>(q, k, v)
        sum = Add(x, attended)
        up = MatMul(sum, wu)
        active = Gelu(up)
        y = Softmax(active) }""",
    opset=23,
    table=random(50, 64),
    scale=random(64),
    bias=random(64, seed=1),
    wu=random(64, 83) / 16,
    **{name: random(64, 64, seed=i) / 16 for i, name in enumerate(["wq", "wk", "wv"])},
)
CONVOLUTIONS = model_from(
    """g (float[1, 3, h, w] image) => (y) {
        stem = Conv<pads = [1, 1, 1, 1], strides = [2, 2]>(image, first, bias)
        active = Relu(stem)
        pooled = MaxPool<kernel_shape = [2, 2]>(active)
        spread = Conv<pads = [1, 1, 1, 1], group = 16>(pooled, depthwise)
        mixed = Conv<pads = [1, 1, 1, 1]>(spread, last)
        y = GlobalAveragePool(mixed) }""",
    first=random(16, 3, 3, 3),
    bias=random(16),
    depthwise=random(16, 1, 3, 3),
    last=random(24, 16, 3, 3),
)
MODELS = {
    "transformer": (TRANSFORMER, [{"tokens": np.arange(n)[None] % 50} for n in (1, 67)]),
    "convolutions": (CONVOLUTIONS, [{"image": random(1, 3, 13, n)} for n in (5, 22)]),
}


@pytest.mark.parametrize(("precision", "tolerance"), [("model", 1e-4), ("bf16", 2e-2)])
@pytest.mark.parametrize("name", MODELS)
def test_like_the_cpu(name, precision, tolerance):
    source, feeds = MODELS[name]
    model = tenon.compile(source, target="cuda", precision=precision)
    plain = tenon.compile(source, opt_level=0)
    for feed in feeds * 2:  # a graph is captured, and then replayed
        assert_close(model.run(feed)["y"], plain.run(feed)["y"], tolerance)
