"""Fewer bits and less work: each speed beside the error that it costs, on real input."""

import argparse
import statistics
import time
from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnx.parser

import corpus
import quantisers
import tenon
from catalog import MODELS, OTHER_MODELS, cache_folder, model_path
from corpus import Feeds
from engines import (
    PEERS,
    Array,
    Runner,
    first_output,
    onnxruntime_runner,
    onnxruntime_session,
    openvino_runner,
)
from measure import interleave, peaks, print_heading, print_row, speedup
from places import export_folder
from samples import as_pixels
from workloads import MINILM, OCR_DETECTOR, compiled

TRANSFORMERS = ("minilm", "bert", "roberta", "vit")
INT8_ERROR = 0.04
AUTO_ERROR = 0.05
PADDING_ERROR = 1e-5
THREADS = (1, 2)


def rms_error(got: Array, exact: Array) -> float:
    return float(np.linalg.norm(got - exact) / np.linalg.norm(exact))


def errors(runner: Runner, feeds: Feeds, exact: list[Array]) -> tuple[float, float]:
    """Over all the inputs together, and on the worst."""
    got = [runner(feed).copy() for feed in feeds]
    together = rms_error(*(np.concatenate([y.ravel() for y in ys]) for ys in (got, exact)))
    return together, max(map(rms_error, got, exact))


def require(holds: bool, complaint: str) -> None:
    if not holds:
        raise SystemExit(complaint)


def race(runners: Mapping[str, Runner], feed: dict[str, Array]) -> tuple[float, list[float]]:
    """The first one's milliseconds, and its speed against each of the others."""
    ours, *others = interleave({name: partial(run, feed) for name, run in runners.items()}).values()
    return statistics.median(ours) * 1e3, [speedup(ours, times) for times in others]


def peers_precision() -> str:
    """The best that OpenVINO has on this CPU without calibration."""
    return "bf16" if "bf16" in tenon.compile(MINILM).report()["target"] else "f32"


def real_inputs(name: str, count: int = 8) -> Feeds:
    entry, path = (MODELS | OTHER_MODELS)[name], model_path(name, "dynamo")
    names = [x.name for x in onnx.load(path, load_external_data=False).graph.input]
    if entry.family == "image":
        pictures = corpus.views(corpus.SEEN + corpus.UNSEEN, 224, 224)[::2]
        return [{names[0]: as_pixels(picture)} for picture in pictures[:count]]
    lines = corpus.sentences(20 * count)
    texts = [" ".join(lines[20 * i : 20 * i + 20]) for i in range(count)]
    feeds = corpus.tokenised(entry.source, texts, entry.tokens)
    return [{name: feed[name] for name in names} for feed in feeds]


def int8() -> None:
    theirs = peers_precision()
    heading = ("ms", "speed", "on two threads", "error", "worst", "its error")
    print_heading(f"int8, against OpenVINO in {theirs}", "model", *heading)
    speeds = []
    for name in TRANSFORMERS:
        path, feeds = model_path(name, "dynamo"), real_inputs(name)
        exact = list(map(onnxruntime_runner(path, 2), feeds))
        results = []
        for threads in THREADS:
            ours, peer = (
                compiled(path, threads, precision="int8"),
                openvino_runner(path, threads, theirs),
            )
            results.append(race({"Tenon": ours, "OpenVINO": peer}, feeds[0]))
        (error, worst), (peers, _) = (errors(run, feeds, exact) for run in (ours, peer))
        require(error <= INT8_ERROR, f"{name}, int8: the error is {error:.1%}")
        speeds.append([ratios[0] for _, ratios in results])
        figures = [f"{x:.1%}" for x in (error, worst, peers)]
        print_row(name, f"{results[0][0]:.3g}", *(f"{x:.2f}x" for x in speeds[-1]), *figures)
    means = (f"{statistics.geometric_mean(column):.2f}x" for column in zip(*speeds, strict=True))
    print_row("geometric mean", "", *means, "", "", "")


def worst_output_errors(model: Any, path: Path, feeds: Feeds) -> tuple[float, float]:
    session = onnxruntime_session(path, 2)
    exact = [session.run(None, feed) for feed in feeds]
    by_output = [
        errors(
            partial(lambda name, feed: model.run(feed)[name], output.name),
            feeds,
            [x[i] for x in exact],
        )
        for i, output in enumerate(model.outputs)
    ]
    together, worst = np.max(by_output, 0)
    return together, worst


def auto() -> None:
    theirs = peers_precision()
    cases = {
        "resnet50-trained": (
            export_folder("resnet50") / "model.onnx",
            corpus.photographs(224, 224),
        ),
        "detr": (export_folder("detr") / "model.onnx", corpus.photographs(480, 640)),
        "ocr-detector": (OCR_DETECTOR, corpus.pages(384, 768)),
        "whisper-encoder": (export_folder("whisper") / "encoder.onnx", corpus.utterances()),
    }
    peers = (f"OpenVINO {theirs}", "OpenVINO int8", "ONNX Runtime int8")
    title = f"auto at {AUTO_ERROR}: speed on one and two threads, and error on unseen inputs"
    print_heading(title, "model", "chosen in", "ms", "error", "worst", *peers)
    speeds = []
    for name, (path, (seen, unseen)) in cases.items():
        start = time.perf_counter()
        model = tenon.compile(path, threads=1, precision="auto", samples=seen, max_error=AUTO_ERROR)
        seconds = time.perf_counter() - start
        error, worst = worst_output_errors(model, path, unseen)
        require(error <= AUTO_ERROR, f"{name}, auto: the error is {error:.1%}")
        model.save(file := cache_folder() / "auto.tenon")
        by_nncf = quantisers.openvino_static(name, path, seen, name.startswith("whisper"))
        by_onnxruntime = quantisers.onnxruntime_static(name, path, seen)
        results = []
        for threads in THREADS:
            runners = {
                "Tenon": first_output(tenon.load(file, threads=threads)),
                peers[0]: openvino_runner(path, threads, theirs),
                peers[1]: openvino_runner(by_nncf, threads, theirs),
                peers[2]: onnxruntime_runner(by_onnxruntime, threads),
            }
            results.append(race(runners, unseen[0]))
        exact = list(map(onnxruntime_runner(path, 2), unseen))
        (milliseconds, one), (_, two) = results
        cells = [
            f"{a:.2f}x, {b:.2f}x; {errors(runners[peer], unseen, exact)[0]:.1%}"
            for peer, a, b in zip(peers, one, two, strict=True)
        ]
        print_row(
            name, f"{seconds:.0f} s", f"{milliseconds:.3g}", f"{error:.1%}", f"{worst:.1%}", *cells
        )
        speeds.append((one[0], two[0]))
    means = ", ".join(f"{statistics.geometric_mean(x):.2f}x" for x in zip(*speeds, strict=True))
    print_row("geometric mean", "", "", "", "", means, "", "")


def quality() -> None:
    """The sentences have no labels: the judge is the same model in f32."""
    print_heading("Tasks with int8, on 500 sentences", "task", "result")
    feeds = corpus.tokenised(MODELS["minilm"].source, corpus.sentences(500))
    require(len(feeds) == 500, f"there are only {len(feeds)} sentences")

    def both(path: Path) -> tuple[Runner, Runner]:
        return compiled(path, 2, precision="int8"), onnxruntime_runner(path, 2)

    runners = both(MINILM)
    ours, exact = (np.array([run(feed)[0].mean(0) for feed in feeds]) for run in runners)
    cosines = (ours * exact).sum(1) / np.linalg.norm(ours, axis=1) / np.linalg.norm(exact, axis=1)
    print_row("MiniLM, mean cosine of the embeddings", f"{cosines.mean():.4f}")
    require(cosines.mean() >= 0.999, "the embeddings have moved")

    # The two models share a vocabulary.
    feeds = [{name: feed[name] for name in ("input_ids", "attention_mask")} for feed in feeds]
    runners = both(export_folder("sst2") / "model.onnx")
    ours, exact = (np.array([run(feed).argmax() for feed in feeds]) for run in runners)
    print_row("DistilBERT for SST-2, the same class", f"{(ours == exact).mean():.1%}")
    require((ours == exact).mean() >= 0.99, "too many classes have changed")


def four_bit_layers(width: int, count: int) -> tuple[Path, int]:
    """Side by side, so that one's error does not feed the next. Returns their bytes too."""
    attributes = f"K={width}, N={width}, block_size=32, accuracy_level=4"
    nodes = " ".join(
        f"y{i} = com.microsoft.MatMulNBits<{attributes}>(x, w{i}, s{i})" for i in range(count)
    )
    outputs = ", ".join(f"float[n,{width}] y{i}" for i in range(count))
    model = onnx.parser.parse_model(f"""
        <ir_version: 10, opset_import: ["" : 20, "com.microsoft" : 1]>
        g (float[n,{width}] x) => ({outputs}) {{ {nodes} }}""")
    generator = np.random.default_rng(0)
    for i in range(count):
        codes = generator.integers(0, 256, (width, width // 32, 16), np.uint8)
        scales = generator.standard_normal(width * width // 32, np.float32)
        model.graph.initializer.extend(
            map(onnx.numpy_helper.from_array, (codes, scales), (f"w{i}", f"s{i}"))
        )
    onnx.save(model, path := cache_folder() / "four-bits.onnx")
    return path, sum(len(x.raw_data) for x in model.graph.initializer)


def int4() -> None:
    print_heading(
        "MatMulNBits, 4096 x 4096 in blocks of 32",
        "work",
        "ms",
        "vs ONNX Runtime",
        "of bandwidth",
        "off by",
    )
    for rows, count in ((1, 48), (256, 4)):
        path, size = four_bit_layers(4096, count)
        feed = {"x": np.random.default_rng(rows).standard_normal((rows, 4096), np.float32)}
        for threads in THREADS:
            ours, peer = compiled(path, threads), onnxruntime_runner(path, threads)
            error = rms_error(ours(feed), peer(feed))
            require(error < 0.001, f"MatMulNBits is {error:.1%} off")
            milliseconds, (ratio,) = race({"Tenon": ours, "ONNX Runtime": peer}, feed)
            share = f"{size / milliseconds * 1e3 / peaks(threads)[1]:.0%}" if rows == 1 else ""
            work = f"{rows} row(s) by {size / 1e6:.0f} MB, {threads} thread(s)"
            print_row(work, f"{milliseconds:.3g}", f"{ratio:.2f}x", share, f"{error:.0e}")


def padding() -> None:
    print_heading("MiniLM in f32, 32 texts, half padding", "work", "ms", *PEERS, "largest error")
    for length in (32, 128):
        lines = corpus.sentences(32 * 12)
        texts = [" ".join(lines[12 * i : 12 * i + 12]) for i in range(32)]
        feeds = corpus.tokenised(MODELS["minilm"].source, texts, length)
        mask = np.arange(length) < np.linspace(1, length, 32).round()[:, None]
        feed = {name: np.concatenate([x[name] for x in feeds]) * mask for name in feeds[0]}
        for threads in THREADS:
            runners = {"Tenon": compiled(MINILM, threads, skip_padding="attention_mask")}
            runners |= {name: make(MINILM, threads) for name, make in PEERS.items()}
            error = np.abs(runners["Tenon"](feed) - runners["ONNX Runtime"](feed))[mask].max()
            require(error <= PADDING_ERROR, f"a real token is {error:.1e} off")
            milliseconds, ratios = race(runners, feed)
            work = f"up to {length} tokens, {threads} thread(s)"
            print_row(work, f"{milliseconds:.3g}", *(f"{x:.2f}x" for x in ratios), f"{error:.0e}")


def sizes() -> None:
    print_heading("The .tenon file, against the ONNX model", "model", "int8", "int4")
    for name in TRANSFORMERS:
        path, shares = model_path(name, "dynamo"), []
        whole = sum(file.stat().st_size for file in path.parent.glob("model.onnx*"))
        for precision in ("int8", "int4"):
            tenon.compile(path, precision=precision).save(file := cache_folder() / "lowered.tenon")
            shares.append(f"{file.stat().st_size / whole:.1%}")
        print_row(name, *shares)


def frontier() -> None:
    """The table behind the chart of docs/precision.md."""
    path, feeds = model_path("bert", "dynamo"), real_inputs("bert", 20)
    seen, unseen = feeds[8:], feeds[:8]
    runners = {"ONNX Runtime, f32": onnxruntime_runner(path, 1)}
    for label, file in (
        ("dynamic int8", quantisers.onnxruntime_dynamic),
        ("4 bits", quantisers.onnxruntime_4_bits),
    ):
        runners[f"ONNX Runtime, {label}"] = onnxruntime_runner(file("bert", path), 1)
    for precision in dict.fromkeys(("f32", peers_precision())):
        runners[f"OpenVINO, {precision}"] = openvino_runner(path, 1, precision)
    by_nncf = quantisers.openvino_static("bert", path, seen, True)
    runners["OpenVINO, calibrated int8"] = openvino_runner(by_nncf, 1, peers_precision())
    for precision in ("model", "bf16", "int8", "int4"):
        runners[f"Tenon, {precision.replace('model', 'f32')}"] = compiled(
            path, 1, precision=precision
        )
    for budget in (0.01, 0.05):
        runners[f"Tenon, auto at {budget}"] = compiled(
            path, 1, precision="auto", samples=seen, max_error=budget
        )

    exact = list(map(runners["ONNX Runtime, f32"], unseen))
    times = interleave({name: partial(run, unseen[0]) for name, run in runners.items()})
    print_heading("BERT-base, 128 tokens, one thread", "engine", "ms", "error")
    for name, run in runners.items():
        print_row(
            name,
            f"{statistics.median(times[name]) * 1e3:.3g}",
            f"{errors(run, unseen, exact)[0]:.2%}",
        )


PARTS = {part.__name__: part for part in (int8, auto, quality, int4, padding, sizes, frontier)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=list(PARTS))
    for name in parser.parse_args().parts:
        PARTS[name]()


if __name__ == "__main__":
    main()
