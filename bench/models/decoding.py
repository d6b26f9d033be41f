"""Greedy tokens from an ONNX decoder whose KV cache is Tenon's state."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

import tenon

CHAT = "<|im_start|>user\n{}<|im_end|>\n<|im_start|>assistant\n"


def compile_decoder(path: Path, threads: int | None = None) -> tenon.Model:
    state = {"present.*": "past_key_values.*"}
    return tenon.compile(path, state=state, last={"logits": 1}, threads=threads)


def greedy_tokens(model: tenon.Model, prompt: Sequence[int]) -> Iterator[int]:
    """The likeliest next token, for as long as the caller asks."""
    session = model.session()
    wanted = [info.name for info in model.inputs]
    seen, fresh = 0, list(prompt)
    while True:
        total = seen + len(fresh)
        inputs = {
            "input_ids": np.array([fresh]),
            "position_ids": np.arange(seen, total)[None],
            "attention_mask": np.ones((1, total), np.int64),
        }
        logits = session.run({name: inputs[name] for name in wanted})["logits"]
        seen, fresh = total, [int(logits[0, -1].argmax())]
        yield fresh[0]
