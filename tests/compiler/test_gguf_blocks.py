"""Weights in the blocks of a GGUF file, against the `gguf` package."""

import gguf
import numpy as np
import pytest

import tenon
from helpers import assert_close, model_from

# Where each type keeps its numbers in f16.
HALVES = {
    "Q4_0": [0],
    "Q4_1": [0, 2],
    "Q5_0": [0],
    "Q5_1": [0, 2],
    "Q8_0": [0],
    "Q2_K": [80, 82],
    "Q3_K": [108],
    "Q4_K": [0, 2],
    "Q5_K": [0, 2],
    "Q6_K": [208],
}


def random_blocks(kind, rows, columns, seed=0):
    """The bytes of a matrix, and its values."""
    generator = np.random.default_rng([seed, rows, columns])
    elements, size = gguf.GGML_QUANT_SIZES[gguf.GGMLQuantizationType[kind]]
    blocks = generator.integers(0, 256, (rows, columns // elements, size), np.uint8)
    for start in HALVES[kind]:
        halves = generator.normal(0, 0.01, (*blocks.shape[:2], 1)).astype(np.float16)
        blocks[..., start : start + 2] = halves.view(np.uint8)
    stored = blocks.reshape(rows, -1)
    return stored, gguf.dequantize(stored, gguf.GGMLQuantizationType[kind])


@pytest.mark.parametrize("opt_level", [0, 1])
@pytest.mark.parametrize("kind", HALVES)
def test_blocks_have_their_values(kind, opt_level):
    stored, values = random_blocks(kind, 5, 512)
    text = f"""g (uint8[n,{stored.shape[1]}] x) => (y) {{
        y = ai.tenon.GgufBlocks<type="{kind}">(x) }}"""
    model = tenon.compile(model_from(text), opt_level=opt_level)
    assert_close(model.run({"x": stored})["y"], values, 1e-7)


@pytest.mark.parametrize(
    ("kind", "shape", "message"),
    [
        ("IQ2_S", "2,82", "IQ2_S.* not supported"),
        ("Q9", "2,18", "Q9.* not supported"),
        ("Q4_0", "2,19", "not whole blocks of 18 bytes"),
        ("Q4_0", "18", "rank|axes|dimensions"),
    ],
)
def test_other_bytes_are_refused(kind, shape, message):
    text = f'g (uint8[{shape}] x) => (y) {{ y = ai.tenon.GgufBlocks<type="{kind}">(x) }}'
    with pytest.raises(tenon.Error, match=message):
        tenon.compile(model_from(text))
