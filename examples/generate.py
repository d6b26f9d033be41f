"""Generates text with a language model whose KV cache is Tenon's state.

One compiled graph serves the prompt and each later token. The cache grows in place, and only the
last position's logits are computed. `make models MODELS="gpt2 smollm2"` exports two such models.
"""

import argparse
import sys
import time
from collections.abc import Iterator, Sequence
from itertools import islice
from pathlib import Path

import numpy as np
from huggingface_hub import hf_hub_download
from tokenizers import Tokenizer

import tenon

CHAT = "<|im_start|>user\n{}<|im_end|>\n<|im_start|>assistant\n"
END_MARKS = ("<|im_end|>", "<|endoftext|>")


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


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path, help="an ONNX decoder with past_key_values inputs")
    parser.add_argument("repository", help="the Hugging Face repository that has its tokenizer")
    parser.add_argument("prompt")
    parser.add_argument("--tokens", type=int, default=64)
    arguments = parser.parse_args()

    tokenizer = Tokenizer.from_file(
        hf_hub_download(arguments.repository, "tokenizer.json")
    ).compile()
    is_chat = tokenizer.token_to_id("<|im_start|>") is not None
    prompt = tokenizer.encode(CHAT.format(arguments.prompt) if is_chat else arguments.prompt).ids
    ends = [tokenizer.token_to_id(mark) for mark in END_MARKS]
    model = compile_decoder(arguments.model)

    start = time.perf_counter()
    tokens = []
    for token in islice(greedy_tokens(model, prompt), arguments.tokens):
        if token in ends:
            break
        tokens.append(token)
    seconds = time.perf_counter() - start
    print(tokenizer.decode(tokens))
    print(f"{len(tokens)} tokens, {len(tokens) / seconds:.1f} a second", file=sys.stderr)


if __name__ == "__main__":
    main()
