"""Times the camera example beside OpenCV and Pillow with ONNX Runtime, and building a large graph.

python bench/graphs_in_code.py camera CLASSIFIER.onnx
python bench/graphs_in_code.py nodes

Each figure is the least CPU time on one thread, over rounds in which the rivals take turns.
"""

import argparse
import runpy
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime

import tenon

CAMERA = runpy.run_path(str(Path(__file__).parents[1] / "examples/camera.py"))
SIZE = (CAMERA["SIDE"], CAMERA["SIDE"])
IMAGES = [(480, 640), (1080, 1920), (3000, 4000)]
NODES = 10_000
LAYER = ["MatMul", "Add", "Tanh", "Mul", "Relu"]

Array = np.ndarray[Any, Any]


def least_seconds(rivals: dict[str, Callable[[], object]], rounds: int) -> dict[str, float]:
    best = dict.fromkeys(rivals, float("inf"))
    for _ in range(rounds):
        for name, work in rivals.items():
            start = time.process_time()
            work()
            best[name] = min(best[name], time.process_time() - start)
    return best


def resize_with_opencv(square: Array) -> Array:
    import cv2

    cv2.setNumThreads(1)
    return np.asarray(cv2.resize(square, SIZE, interpolation=cv2.INTER_LINEAR))


def resize_with_pillow(square: Array) -> Array:
    from PIL import Image

    return np.asarray(Image.fromarray(square).resize(SIZE, Image.Resampling.BILINEAR))


def top_five(session: Any, resize: Callable[[Array], Array], image: Array) -> Array:
    side = min(image.shape[:2])
    top, left = ((length - side) // 2 for length in image.shape[:2])
    small = resize(image[top : top + side, left : left + side])
    pixels = (small.astype(np.float32) / 255 - CAMERA["MEAN"]) / CAMERA["DEVIATION"]
    feed = {session.get_inputs()[0].name: pixels.transpose(2, 0, 1)[None].copy()}
    scores = np.exp(session.run(None, feed)[0].ravel())
    return np.argsort(-scores / scores.sum())[:5]


def time_camera(classifier: str) -> None:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(classifier, options)

    def compare(model: tenon.Model, name: str, resize: Callable[..., Array], image: Array) -> None:
        rivals: dict[str, Callable[[], Any]] = {
            "tenon": lambda: model.run({"image": image})["classes"],
            name: lambda: top_five(session, resize, image),
        }
        ours, theirs = least_seconds(rivals, 20).values()
        shared = set.intersection(*(set(work().tolist()) for work in rivals.values()))
        print(
            f"{image.shape[1]}x{image.shape[0]}: Tenon {ours * 1e3:.2f} ms, {name} and ONNX Runtime"
            f" {theirs * 1e3:.2f} ms, {theirs / ours:.2f}x; {len(shared)} of 5 classes agree"
        )

    for name, resize in [("OpenCV", resize_with_opencv), ("Pillow", resize_with_pillow)]:
        input_name = session.get_inputs()[0].name
        graph = CAMERA["camera_graph"](classifier, input_name, antialias=name == "Pillow")
        model = tenon.compile(graph, threads=1)
        for size in IMAGES:
            image = np.random.default_rng(0).integers(0, 256, (*size, 3), np.uint8)
            compare(model, name, resize, image)


def time_nodes() -> None:
    rng = np.random.default_rng(0)
    shapes = {"MatMul": (16, 16), "Add": (16,), "Mul": (16,)}
    chain = [
        (op, [rng.standard_normal(shapes[op], np.float32)] if op in shapes else [])
        for op in LAYER * (NODES // len(LAYER))
    ]

    def build_graph() -> tenon.Graph:
        graph = tenon.Graph()
        value = graph.input("v0", np.float32, ["batch", 16])
        for op, weights in chain:
            value = graph.op(op, value, *weights)
        graph.output("y", value)
        return graph

    def build_onnx() -> bytes:
        x = onnx.helper.make_tensor_value_info("v0", onnx.TensorProto.FLOAT, ["batch", 16])
        graph = onnx.helper.make_graph([], "g", [x], [onnx.ValueInfoProto(name=f"v{NODES}")])
        for i, (op, weights) in enumerate(chain):
            graph.initializer.extend(onnx.numpy_helper.from_array(w, f"w{i}") for w in weights)
            inputs = [f"v{i}", *[f"w{i}"] * len(weights)]
            graph.node.append(onnx.helper.make_node(op, inputs, [f"v{i + 1}"]))
        return bytes(onnx.helper.make_model(graph).SerializeToString())

    file = build_onnx()
    rivals: dict[str, Callable[[], object]] = {
        "build a Graph": build_graph,
        "build with onnx.helper": build_onnx,
        "build and compile a Graph": lambda: tenon.compile(build_graph(), threads=1),
        "compile the finished ONNX file": lambda: tenon.compile(file, threads=1),
    }
    for name, seconds in least_seconds(rivals, 3).items():
        print(f"{NODES} nodes, {name}: {seconds:.2f} s")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parts = parser.add_subparsers(dest="part", required=True)
    parts.add_parser("camera").add_argument("classifier")
    parts.add_parser("nodes")
    arguments = parser.parse_args()
    time_camera(arguments.classifier) if arguments.part == "camera" else time_nodes()


if __name__ == "__main__":
    main()
