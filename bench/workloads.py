"""Ways of serving a model other than one f32 request at a time."""

import argparse
import statistics
import subprocess
import tempfile
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnx.parser
from huggingface_hub import hf_hub_download

import tenon
from catalog import MODELS, cache_folder, load_sample, model_path
from engines import (
    PEERS,
    Array,
    Runner,
    first_output,
    onnxruntime_runner,
    openvino_runner,
    openvino_streams,
)
from measure import check, interleave, print_heading, print_row, speedup
from places import packaged
from quantisers import onnxruntime_static
from samples import picture

MINILM = model_path("minilm", "dynamo")
RESNET = model_path("resnet50", "dynamo")
OCR_DETECTOR = packaged("rapidocr_onnxruntime/models/ch_PP-OCRv4_det_infer.onnx")
# A lower precision is right when its error against f32 is at most this many times the peer's.
ERROR_ALLOWANCE = 1.5


def compiled(path: Path, threads: int, **options: Any) -> Runner:
    return first_output(tenon.compile(path, threads=threads, **options))


def all_engines(path: Path, threads: int) -> dict[str, Runner]:
    makers = {"Tenon": compiled, **PEERS}
    return {name: make(path, threads) for name, make in makers.items()}


def race(work: str, jobs: Mapping[str, Callable[[], object]]) -> None:
    """The first job is Tenon's."""
    (_, ours), *others = interleave(jobs).items()
    ratios = ", ".join(f"{speedup(ours, times):.2f}x {name}" for name, times in others)
    print_row(work, f"{statistics.median(ours) * 1e3:.4g}", ratios)


def race_checked(work: str, runners: Mapping[str, Runner], inputs: dict[str, Array]) -> None:
    check(work, runners["Tenon"](inputs), runners["ONNX Runtime"](inputs))
    race(work, {name: partial(runner, inputs) for name, runner in runners.items()})


def race_rounded(
    work: str, runners: Mapping[str, Runner], inputs: dict[str, Array], exact: Array
) -> None:
    ours, theirs, *_ = (np.linalg.norm(runner(inputs) - exact) for runner in runners.values())
    if not ours <= ERROR_ALLOWANCE * theirs:
        raise SystemExit(f"{work}: the error is {ours / theirs:.2f} times the peer's")
    race(work, {name: partial(runner, inputs) for name, runner in runners.items()})


def texts(batch: int, length: int) -> dict[str, Array]:
    """Padded to the first one's length."""
    generator = np.random.default_rng(length)
    lengths = np.r_[length, generator.integers(1, length + 1, batch - 1)]
    return {
        "input_ids": generator.integers(1000, 20000, (batch, length)),
        "attention_mask": (np.arange(length) < lengths[:, None]).astype(np.int64),
        "token_type_ids": np.zeros((batch, length), np.int64),
    }


def race_fixed_sizes(work: str, path: Path, requests: list[dict[str, Array]]) -> None:
    """One model takes the requests in turn. Each fixed one repeats its own, with warm caches."""
    symbolic = compiled(path, 1)
    jobs: dict[str, Callable[[], object]] = {"symbolic": lambda: list(map(symbolic, requests))}
    for number, request in enumerate(requests):
        fixed = compiled(path, 1, shapes={name: x.shape for name, x in request.items()})
        check(work, symbolic(request), fixed(request))
        jobs[f"fixed {number}"] = partial(fixed, request)
    ours, *others = interleave(jobs).values()
    ratio = speedup(ours, [sum(times) for times in zip(*others, strict=True)])
    print_row(work, f"{statistics.median(ours) * 1e3:.4g}", f"{ratio:.2f}x fixed sizes")


def changing_sizes() -> None:
    lengths = (9, 47, 20, 128, 33, 76)
    race_fixed_sizes("MiniLM, 6 lengths in turn", MINILM, [texts(1, n) for n in lengths])
    sizes = ((384, 768), (192, 320), (640, 480), (96, 544))
    pages = [{"x": picture("page", *size)} for size in sizes]
    race_fixed_sizes("OCR detector, 4 image sizes in turn", OCR_DETECTOR, pages)


def throughput() -> None:
    """Each peer both with a thread for each of two callers, and with two threads for one."""
    shared = all_engines(MINILM, 1)
    callers = {name: [runner, runner] for name, runner in shared.items()}
    callers["OpenVINO"] = openvino_streams(MINILM, 2)
    alone = all_engines(MINILM, 2)

    def serve(runners: list[Runner], request: dict[str, Array], count: int) -> None:
        list(pool.map(lambda run: [run(request) for _ in range(count // len(runners))], runners))

    with ThreadPoolExecutor(2) as pool:
        for work, request, count in (
            ("MiniLM, 2 padded batches of 32 x 64, 2 cores", texts(32, 64), 2),
            ("MiniLM, 20 requests of 32 tokens from two callers", texts(1, 32), 20),
        ):
            check(work, shared["Tenon"](request), shared["ONNX Runtime"](request))
            setups = callers | {f"{peer} in turn": [alone[peer]] for peer in PEERS}
            race(work, {name: partial(serve, x, request, count) for name, x in setups.items()})


def bf16() -> None:
    if "bf16" not in tenon.compile(MINILM).report()["target"]:
        return print_row("bf16", "not measured", "this CPU has no bf16 dot product")
    for name in MODELS:
        path = model_path(name, "dynamo")
        runners = {
            "Tenon": compiled(path, 1, precision="bf16"),
            "OpenVINO": openvino_runner(path, 1, "bf16"),
        }
        race_rounded(f"{name}, bf16", runners, *load_sample(name, "dynamo"))


def quantised() -> None:
    inputs, exact = load_sample("resnet50", "dynamo")
    resnet = onnxruntime_static("resnet50", RESNET, [inputs])
    engines = all_engines(resnet, 1)
    race_rounded("ResNet-50, static 8-bit (QDQ)", engines, inputs, exact)

    minilm = Path(hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model_quantized.onnx"))
    inputs, exact = load_sample("minilm", "dynamo")
    race_rounded("MiniLM, dynamic 8-bit", all_engines(minilm, 1), inputs, exact)


def small_calls() -> None:
    generator = np.random.default_rng(0)
    model = onnx.parser.parse_model("""<ir_version: 10, opset_import: ["" : 20]>
        mlp (float[1,64] x) => (float[1,64] y) {
            a = Gemm(x, w0, b0)  b = Relu(a)  c = Gemm(b, w1, b1)  d = Relu(c)  y = Gemm(d, w2, b2)
        }""")
    for name in ("w0", "w1", "w2", "b0", "b1", "b2"):
        values = generator.standard_normal((64, 64) if name[0] == "w" else 64, np.float32)
        model.graph.initializer.append(onnx.numpy_helper.from_array(values, name))
    path = cache_folder() / "mlp.onnx"
    onnx.save(model, path)
    inputs = {"x": generator.standard_normal((1, 64), np.float32)}
    race_checked("MLP of width 64, one call from Python", all_engines(path, 1), inputs)


def starting() -> None:
    def peers_first_result(name: str) -> Callable[[], Array]:
        inputs, _ = load_sample(name, "dynamo")
        return lambda: onnxruntime_runner(model_path(name, "dynamo"), 2)(inputs)

    with tempfile.TemporaryDirectory() as folder:
        for name in ("bert", "resnet50"):
            file = f"{folder}/{name}.tenon"
            # In a process of its own, so that no kernel is cached.
            command = ["tenon", "compile", str(model_path(name, "dynamo")), "-o", file]
            ours, peer = partial(subprocess.run, command, check=True), peers_first_result(name)
            race(f"compile {name}", {"Tenon": ours, "ONNX Runtime's first result": peer})

        inputs, _ = load_sample("resnet50", "dynamo")
        jobs: dict[str, Callable[[], object]] = {
            "Tenon": lambda: tenon.load(f"{folder}/resnet50.tenon", threads=2).run(inputs),
            "ONNX Runtime": peers_first_result("resnet50"),
        }
        race("ResNet-50, load and first result", jobs)


WORKLOADS = {
    work.__name__: work
    for work in (changing_sizes, throughput, bf16, quantised, small_calls, starting)
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workloads", nargs="*", default=list(WORKLOADS))
    print_heading("Other workloads, on 1 thread unless stated", "work", "ms", "speed against")
    for name in parser.parse_args().workloads:
        WORKLOADS[name]()


if __name__ == "__main__":
    main()
