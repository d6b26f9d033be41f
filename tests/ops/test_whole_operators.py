"""Operators that reach the back end whole, and their decompositions against ONNX Runtime."""

import re

import numpy as np
import onnx
import pytest

import tenon
from helpers import assert_close, check, command, model_from, onnx_runtime, random

SCALES = np.float32([1, 1, 2, 0.7])
# The node, its constants, and the operator that it is in the graph.
WHOLE = {
    "Resize": ('y = Resize<mode="linear">(x, "", s)', {"s": SCALES}),
    "ConvTranspose": ("y = ConvTranspose<strides=[2,1], group=2>(x, w)", {"w": random(4, 3, 3, 2)}),
    "Recurrent": (
        "r = Reshape(x, s)  y = GRU<hidden_size=5>(r, w, u)",
        {"s": [4, 6, 10], "w": random(1, 15, 10), "u": random(1, 15, 5)},
    ),
    "RotaryEmbedding": (
        "y = RotaryEmbedding(x, c, s)",
        {"c": random(1, 6, 5), "s": random(1, 6, 5, seed=1)},
    ),
    "Dequantise": (
        "q = QuantizeLinear(x, s)  y = DequantizeLinear(q, s)",
        {"s": np.float32(1 / 64)},
    ),
}


@pytest.mark.parametrize("name", WHOLE)
def test_it_is_whole_until_the_back_end_has_chosen(name, tmp_path):
    body, constants = WHOLE[name]
    source = model_from(f"g (float[1,4,6,10] x) => (float[] y) {{ {body} }}", opset=23, **constants)
    source.graph.output[0].type.tensor_type.ClearField("shape")
    onnx.save(source, tmp_path / "m.onnx")
    graph = command("opt", tmp_path / "m.onnx", "--passes", "simplify,fuse_patterns")
    assert len(re.findall(f"= {name}\\(", graph)) == 1
    check(source, {"x": random(1, 4, 6, 10)}, oracle=onnx_runtime)


@pytest.mark.parametrize(("length", "is_fused"), [(8, False), (70, True)])
def test_attention_in_16_bits_is_one_kernel_unless_it_has_few_scores(length, is_fused):
    shape = (2, 3, length, 16)
    operands = ", ".join(f"float16{list(shape)} {name}" for name in "qkv")
    text = f"g ({operands}) => (y) {{ y = Attention<is_causal=1>(q, k, v) }}"
    feed = {name: random(*shape, dtype=np.float16, seed=i) for i, name in enumerate("qkv")}
    model = tenon.compile(model_from(text, opset=23))
    assert ("attention" in model.report()["fusions"]) == is_fused

    q, k, v = (x.astype(float) for x in feed.values())
    weights = np.tril(np.exp(q @ k.swapaxes(2, 3) / 4))
    exact = weights / weights.sum(3, keepdims=True) @ v
    assert_close(model.run(feed)["y"], exact.astype(np.float16), 2e-3)
