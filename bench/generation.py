"""Times a decoder with a KV cache: the first token of a long prompt, and each token after one.

The peers get the same Slice as Tenon's `last` option, and their caches are fed back as arrays.
"""

import argparse
import statistics
import tempfile
from functools import partial
from pathlib import Path
from typing import Any, Protocol

import numpy as np
import onnx
import openvino

import tenon
from engines import Array, onnxruntime_session
from measure import check, interleave, peaks, print_heading, print_row, speedup

SHORT, LONG = 16, 900
STATE = {"present.*": "past_key_values.*"}


def token_inputs(seen: int, count: int) -> dict[str, Array]:
    return {"input_ids": 100 + 7 * np.arange(seen, seen + count)[None]}


class Decoder(Protocol):
    def prompt(self, length: int) -> Array: ...
    def next_token(self, length: int) -> Array:
        """After the last prompt, which had this length."""


class TenonDecoder:
    def __init__(self, path: Path, threads: int) -> None:
        self.model = tenon.compile(path, state=STATE, last={"logits": 1}, threads=threads)
        self.session = self.model.session()
        self.session.run(token_inputs(0, 1))

    def prompt(self, length: int) -> Array:
        self.session.truncate(0)
        return np.asarray(self.session.run(token_inputs(0, length))["logits"])

    def next_token(self, length: int) -> Array:
        self.session.truncate(length)
        return np.asarray(self.session.run(token_inputs(length, 1))["logits"])


class PeerDecoder:
    """`run` takes the inputs by name, and gives the logits and then the caches in order."""

    def __init__(self, run: Any, states: list[tenon.TensorInfo]) -> None:
        self.run = run
        self.empty = {
            s.name: np.zeros((1, int(s.shape[1]), 0, int(s.shape[3])), s.dtype) for s in states
        }
        self.past = self.empty

    def prompt(self, length: int) -> Array:
        logits, *present = self.run(token_inputs(0, length) | self.empty)
        self.past = dict(zip(self.empty, map(np.array, present), strict=True))
        return np.array(logits)

    def next_token(self, length: int) -> Array:
        return np.asarray(self.run(token_inputs(length, 1) | self.past)[0])


def with_last_position(path: Path, folder: str) -> Path:
    """Slices the input of the matmul that makes the logits."""
    model = onnx.load(path)
    graph = model.graph
    position, head = next((i, n) for i, n in enumerate(graph.node) if "logits" in n.output)
    bounds = {"last_start": -1, "last_end": 2**62, "last_axis": 1}
    graph.initializer.extend(
        onnx.numpy_helper.from_array(np.array([v]), k) for k, v in bounds.items()
    )
    hidden, head.input[0] = head.input[0], "last_hidden"
    graph.node.insert(position, onnx.helper.make_node("Slice", [hidden, *bounds], ["last_hidden"]))
    graph.output[0].type.tensor_type.shape.dim[1].dim_value = 1
    del graph.value_info[:]
    onnx.save(model, Path(folder, "model.onnx"))
    return Path(folder, "model.onnx")


def peers(path: Path, threads: int, states: list[tenon.TensorInfo]) -> dict[str, Decoder]:
    session = onnxruntime_session(path, threads)
    settings = {"INFERENCE_PRECISION_HINT": "f32", "INFERENCE_NUM_THREADS": threads}
    request = openvino.Core().compile_model(path, "CPU", settings).create_infer_request()

    def infer(inputs: dict[str, Array]) -> Any:
        return request.infer(inputs, share_inputs=True, share_outputs=True).to_tuple()

    return {
        "ONNX Runtime": PeerDecoder(partial(session.run, None), states),
        "OpenVINO": PeerDecoder(infer, states),
    }


def race(decoders: dict[str, Decoder], method: str, length: int, read_seconds: float) -> None:
    """`read_seconds` is the time that memory takes to deliver the weights once."""
    work = f"{method.replace('_', ' ')}, {length} tokens"
    if method == "next_token":
        for decoder in decoders.values():
            decoder.prompt(length)
    jobs = {name: partial(getattr(decoder, method), length) for name, decoder in decoders.items()}
    check(work, jobs["Tenon"](), jobs["ONNX Runtime"]())
    ours, *others = interleave(jobs).values()
    seconds = statistics.median(ours)
    ratios = (f"{speedup(ours, theirs):.2f}x" for theirs in others)
    print_row(work, f"{seconds * 1e3:.1f}", *ratios, f"{read_seconds / seconds:.0%}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path)
    parser.add_argument("--threads", type=int, default=1)
    arguments = parser.parse_args()
    threads = arguments.threads
    ours = TenonDecoder(arguments.model, threads)
    with tempfile.TemporaryDirectory() as folder:
        others = peers(with_last_position(arguments.model, folder), threads, ours.model.states)
    steps = ours.session.profile(token_inputs(1, 1))
    weight_bytes = sum(step.bytes for step in steps if step.kind == "matmul")
    _, bandwidth = peaks(threads)

    title = f"Generation on {threads} thread(s), memory reads at {bandwidth / 1e9:.0f} GB/s"
    ratios = (f"vs {peer}" for peer in others)
    print_heading(title, "work", "ms", *ratios, "weights read, of that speed")
    for method, length in (("next_token", SHORT), ("next_token", LONG), ("prompt", LONG)):
        race({"Tenon": ours, **others}, method, length, weight_bytes / bandwidth)


if __name__ == "__main__":
    main()
