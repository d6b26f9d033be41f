"""The examples that build graphs in code."""

import runpy
import subprocess
from pathlib import Path

import numpy as np
import pytest

import tenon
from helpers import assert_close, model_from, onnx_runtime, random

CAMERA = runpy.run_path(str(Path(__file__).parents[2] / "examples/camera.py"))
CLASSIFIER = model_from(
    """g (float[1, 3, 224, 224] x) => (scores) {
        c = Conv<strides=[16, 16]>(x, w)
        f = Flatten(c)
        scores = MatMul(f, v) }""",
    w=random(2, 3, 3, 3) / 5,
    v=random(392, 10) / 20,
)


def test_a_network_trains_with_one_graph_and_predicts_with_another():
    lines = subprocess.check_output(["train"], text=True).splitlines()
    before, after = (float(line.split()[-1]) for line in lines)
    assert before < 0.7
    assert after > 0.95


def likelihoods_in(image, antialias):
    side = min(image.shape[:2])
    top, left = (np.array(image.shape[:2]) - side) // 2
    resize = model_from(
        f"""g (float[h, w, 3] x) => (y) {{
            y = Resize<mode="linear", antialias={int(antialias)}, axes=[0, 1]>(x, "", "", size)
        }}""",
        size=[224, 224],
    )
    square = image[top : top + side, left : left + side].astype(np.float32)
    (small,) = onnx_runtime(resize, {"x": square})
    pixels = (small / 255 - CAMERA["MEAN"]) / CAMERA["DEVIATION"]
    (scores,) = onnx_runtime(CLASSIFIER, {"x": pixels.transpose(2, 0, 1)[None].copy()})
    return np.exp(scores[0]) / np.exp(scores[0]).sum()


@pytest.mark.parametrize("antialias", [False, True])
def test_the_camera_takes_any_size(antialias):
    model = tenon.compile(CAMERA["camera_graph"](CLASSIFIER, "x", antialias=antialias))
    for size in [(480, 640), (701, 333), (100, 120)]:
        image = np.random.default_rng(0).integers(0, 256, (*size, 3), np.uint8)
        expected = likelihoods_in(image, antialias)
        results = model.run({"image": image})
        assert results["classes"].tolist() == np.argsort(-expected)[:5].tolist()
        assert_close(results["likelihoods"], expected[results["classes"]])


@pytest.mark.parametrize("antialias", [False, True])
def test_the_camera_makes_no_float_copy_of_the_image(antialias):
    graph = CAMERA["camera_graph"](CLASSIFIER, "x", antialias=antialias)
    report = tenon.compile(graph, dims={"height": 3000, "width": 4000}).report()
    assert report["memory"]["arena_bytes"] < 3000 * 3000 * 3 / 2  # half of the square's bytes


@pytest.mark.parametrize("table", ["uint8", "int16", "float16", "int64"])
def test_only_a_narrower_table_is_gathered_before_its_cast(table):
    model = model_from(
        f"""g ({table}[n, 5] x, int64[3] at) => (y) {{
            f = Cast<to=1>(x)
            y = Gather<axis=1>(f, at) }}"""
    )
    feed = {"x": (abs(random(4, 5)) * 50).astype(table), "at": np.array([4, -2, 0])}
    compiled = tenon.compile(model)
    assert_close(compiled.run(feed)["y"], onnx_runtime(model, feed)[0])
    assert ("gather_before_cast" in str(compiled.report())) == (table != "int64")
