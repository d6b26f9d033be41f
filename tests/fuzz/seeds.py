"""Writes a first corpus for each fuzzer, from ONNX's node tests and from tiny language models.

PYTHONPATH=tests python tests/fuzz/seeds.py FOLDER
"""

import json
import subprocess
import sys
import warnings
from pathlib import Path

import numpy as np
from onnx.backend.test.case.node import collect_testcases

from language_files import TINY, as_gguf, random_tensors, safetensors_bytes, write_gguf

MAX_BYTES = 4096
LEAST = TINY | {"vocab_size": 2, "hidden_size": 4, "intermediate_size": 2, "num_hidden_layers": 1}
ROPES = [
    {"rope_type": "yarn", "factor": 2.0, "beta_fast": 8},
    {"rope_type": "llama3", "factor": 2.0, "low_freq_factor": 1, "high_freq_factor": 4},
    {"rope_type": "longrope", "short_factor": [1.0], "long_factor": [2.0]},
]
DECODERS = [
    *({"rope_parameters": rope | {"original_max_position_embeddings": 8}} for rope in ROPES),
    {"model_type": "mixtral", "num_local_experts": 2, "num_experts_per_tok": 1},
    {"model_type": "qwen3_moe", "mlp_only_layers": [0], "layer_types": ["full_attention"]},
    {"model_type": "gemma2", "head_dim": 2, "sliding_window": 4, "attn_logit_softcapping": 5.0},
    *({"model_type": name} for name in ["mistral", "qwen2", "phi3", "gemma", "gemma3_text"]),
]


def write_language_models(folder):
    """All have the tensors of a Llama, so some are refused once their settings have been read."""
    for number, own in enumerate(DECODERS):
        config = LEAST | own
        tensors = random_tensors(config)
        both = json.dumps(config).encode() + b"\0" + safetensors_bytes(tensors)
        (folder / "safetensors" / str(number)).write_bytes(both)
        architecture, keys, tensors = as_gguf(config, tensors)
        tensors.pop(None, None)  # those that the architecture has no name for
        keys["tokenizer.ggml.tokens"] = ["a", "b"]
        write_gguf(folder / "gguf" / str(number), architecture, keys, tensors)
    blocks = {"token_embd.weight": np.ones((2, 32), np.float32)}
    write_gguf(folder / "gguf" / "blocks", "llama", {}, blocks, lambda name: "Q4_0")


def main(folder):
    for reader in ("onnx", "text", "npy", "gguf", "safetensors"):
        (folder / reader).mkdir(parents=True, exist_ok=True)
    write_language_models(folder)
    with warnings.catch_warnings(action="ignore"):
        cases = collect_testcases(None)
    printed = set()
    for case in cases:
        if case.model.ByteSize() > MAX_BYTES:
            continue
        path = folder / "onnx" / case.name
        path.write_bytes(case.model.SerializeToString())
        operators = frozenset(node.op_type for node in case.model.graph.node)
        if operators not in printed:
            printed.add(operators)
            text = subprocess.run(["tenon", "opt", path], capture_output=True).stdout
            (folder / "text" / case.name).write_bytes(text[:MAX_BYTES])
    for number, dtype in enumerate(("<f4", ">i8", "?", "<f2", "u1")):
        array = np.arange(24).reshape(*(2, 3, 4)[number % 3 :], -1).astype(dtype)
        np.save(folder / "npy" / str(number), array.T if number % 2 else array)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
