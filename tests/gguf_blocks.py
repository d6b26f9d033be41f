"""Random weights in the blocks of a GGUF file, with the values that the `gguf` package gives."""

import gguf
import numpy as np

from helpers import model_from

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
    "IQ4_NL": [0],
    "IQ4_XS": [0],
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


def layer(kind, stored, depth, body="t = Transpose(w) y = MatMul(x, t)", inputs="", outputs="y"):
    text = f"""g (float[n,{depth}] x {inputs}) => ({outputs}) {{
        w = ai.tenon.GgufBlocks<type="{kind}">(stored) {body} }}"""
    return model_from(text, stored=stored)
