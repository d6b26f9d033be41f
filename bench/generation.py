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
import onnxruntime
import openvino

import onnx
import tenon
from engines import Array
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
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    session = onnxruntime.InferenceSession(path, options)
    settings = {"INFERENCE_PRECISION_HINT": "f32", "INFERENCE_NUM_THREADS": threads}
    request = openvino.Core().compile_model(path, "CPU", settings).create_infer_request()

    def infer(inputs: dict[str, Array]) -> Any:
        return request.infer(inputs, share_inputs=True, share_outputs=True).to_tuple()

    return {
        "ONNX Runtime": PeerDecoder(partial(session.run, None), states),
        "OpenVINO": PeerDecoder(infer, states),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path)
    parser.add_argument("--threads", type=int, default=1)
    arguments = parser.parse_args()
    ours = TenonDecoder(arguments.model, arguments.threads)
    with tempfile.TemporaryDirectory() as folder:
        others = peers(
            with_last_position(arguments.model, folder), arguments.threads, ours.model.states
        )
    decoders: dict[str, Decoder] = {"Tenon": ours, **others}
    weight_bytes = sum(
        step.bytes for step in ours.session.profile(token_inputs(1, 1)) if step.kind == "matmul"
    )
    _, bandwidth = peaks(arguments.threads)

    title = (
        f"Generation on {arguments.threads} thread(s), memory reads at {bandwidth / 1e9:.0f} GB/s"
    )
    print_heading(
        title, "work", "ms", *(f"vs {peer}" for peer in others), "weights read, of that speed"
    )
    for method, length in (("next_token", SHORT), ("next_token", LONG), ("prompt", LONG)):
        work = f"{method.replace('_', ' ')}, {length} tokens"
        jobs = {name: partial(getattr(d, method), length) for name, d in decoders.items()}
        for decoder in decoders.values() if method == "next_token" else ():
            decoder.prompt(length)
        check(work, jobs["Tenon"](), jobs["ONNX Runtime"]())
        rounds = interleave(jobs, 3 if method == "prompt" else 7)
        seconds = statistics.median(rounds["Tenon"])
        ratios = (f"{speedup(rounds['Tenon'], rounds[peer]):.2f}x" for peer in others)
        print_row(
            work, f"{seconds * 1e3:.1f}", *ratios, f"{weight_bytes / seconds / bandwidth:.0%}"
        )


if __name__ == "__main__":
    main()
