"""Downloads all-MiniLM-L6-v2, compiles it, and ranks a few sentences against a query."""

import statistics
import time
from typing import Any

import numpy as np
from huggingface_hub import hf_hub_download
from tokenizers import Padding, Tokenizer

import tenon

REPOSITORY = "Xenova/all-MiniLM-L6-v2"
QUERY = "How do I make my neural network run faster?"
SENTENCES = [
    "The stew needs another hour on a low flame.",
    "Fusing operators cuts the inference time of deep learning models.",
    "A tenon is the tongue of wood that fits into a mortise.",
    "Vector instructions speed up matrix multiplication.",
    "She ran the last mile faster than the first.",
]

Array = np.ndarray[Any, Any]


def tokenize(texts: list[str]) -> dict[str, Array]:
    tokenizer = Tokenizer.from_file(hf_hub_download(REPOSITORY, "tokenizer.json")).compile()
    encodings = tokenizer.encode_batch(texts, padding=Padding())  # to the longest text
    return {
        "input_ids": np.array([encoding.ids for encoding in encodings]),
        "attention_mask": np.array([encoding.attention_mask for encoding in encodings]),
        "token_type_ids": np.array([encoding.type_ids for encoding in encodings]),
    }


def embed(model: tenon.Model, inputs: dict[str, Array]) -> Array:
    """The mean of each text's token vectors, scaled to length 1."""
    tokens = model.run(inputs)["last_hidden_state"]
    sums: Array = (tokens * inputs["attention_mask"][..., None]).sum(axis=1)
    return sums / np.sqrt((sums**2).sum(axis=1, keepdims=True))  # type: ignore[no-any-return]


def main() -> None:
    path = hf_hub_download(REPOSITORY, "onnx/model.onnx")
    inputs = tokenize([QUERY, *SENTENCES])

    start = time.perf_counter()
    model = tenon.compile(path)
    compile_seconds = time.perf_counter() - start

    times = []
    for _ in range(20):
        start = time.perf_counter()
        query, *vectors = embed(model, inputs)
        times.append(time.perf_counter() - start)

    print(QUERY)
    scores = [float(query @ vector) for vector in vectors]
    for score, sentence in sorted(zip(scores, SENTENCES, strict=True), reverse=True):
        print(f"{score:7.3f}  {sentence}")
    batch, length = inputs["input_ids"].shape
    print(f"\nCompiled in {compile_seconds:.2f} s.")
    print(
        f"Embedded {batch} texts of {length} tokens in {statistics.median(times) * 1e3:.2f} ms"
        f" (threads: {model.threads})."
    )


if __name__ == "__main__":
    main()
