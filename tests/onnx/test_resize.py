"""Resize picks the sizes and pixels that ONNX Runtime picks, also where f32 cannot hold a scale."""

import numpy as np
import onnxruntime
import pytest

import tenon
from helpers import assert_close, check, model_from, onnx_runtime, random

SCALES = [0.1, 0.2, 0.29, 1 / 3, 0.6, 2 / 3, 0.7, 0.9, 1, 1.1, 1.15, 1.3, 1.7, 2.3, 3, 10 / 3]
WIDTHS = [10, 14, 15, 21, 33, 90, 100, 170]
MAPPINGS = [
    "half_pixel",
    "half_pixel_symmetric",
    "pytorch_half_pixel",
    "align_corners",
    "asymmetric",
    "tf_half_pixel_for_nn",
    "tf_crop_and_resize",
]
MODES = [
    'nearest_mode="floor"',
    'nearest_mode="ceil"',
    'nearest_mode="round_prefer_floor"',
    'nearest_mode="round_prefer_ceil"',
    'mode="linear"',
    'mode="cubic"',
]
SMOOTHING = ['mode="linear", antialias=1', 'mode="cubic", antialias=1, exclude_outside=1']


def image(width):
    return random(1, 1, 1, width)


def sweep(model, input_sets, tolerance=5e-6):
    """Pixels are about 1 in size, so the tolerance is below the rounding of a large coordinate."""
    compiled = tenon.compile(model)
    options = onnxruntime.SessionOptions()
    options.log_severity_level, options.intra_op_num_threads = 4, 1
    session = onnxruntime.InferenceSession(model.SerializeToString(), options)
    for inputs in input_sets:
        for got, wanted in zip(
            compiled.run(inputs).values(), session.run(None, inputs), strict=True
        ):
            np.testing.assert_allclose(got, wanted, rtol=0, atol=tolerance, strict=True)


def by_scales_and_by_sizes(attributes, **options):
    text = f"""g (float[1,1,1,w] x, float[4] scales, int64[4] sizes) => (float[] y, float[] z) {{
        y = Resize<{attributes}>(x, roi, scales)
        z = Resize<{attributes}>(x, roi, "", sizes) }}"""
    input_sets = [
        {
            "x": image(width),
            "scales": np.float32([1, 1, 1, scale]),
            "sizes": np.int64([1, 1, 1, int(width * scale) + 1]),
        }
        for width in WIDTHS
        for scale in SCALES
    ]
    if "crop" in attributes:  # ONNX Runtime forgets to crop an axis that keeps its size
        input_sets = [
            inputs
            for inputs in input_sets
            if inputs["x"].size
            not in (inputs["sizes"][3], int(inputs["x"].size * inputs["scales"][3]))
        ]
    sweep(model_from(text, roi=np.float32([0, 0, 0, 0.1, 1, 1, 1, 1.2])), input_sets, **options)


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("mapping", MAPPINGS)
def test_scales_and_sizes_given_at_run_time(mode, mapping):
    by_scales_and_by_sizes(f'{mode}, coordinate_transformation_mode="{mapping}"')


@pytest.mark.parametrize("mode", SMOOTHING)
@pytest.mark.parametrize("mapping", MAPPINGS[:5])
def test_antialiasing(mode, mapping):
    # Here ONNX Runtime rounds each coordinate once more, by up to 8e-6, and a slope reaches 4.
    by_scales_and_by_sizes(f'{mode}, coordinate_transformation_mode="{mapping}"', tolerance=3e-5)


def at_every_scale(width, node, opset=20, scales=SCALES):
    nodes = "\n".join(f"y{i} = {node.format(f'scales{i}')}" for i in range(len(scales)))
    outputs = ", ".join(f"float[] y{i}" for i in range(len(scales)))
    constants = {f"scales{i}": np.float32([1, 1, 1, scale]) for i, scale in enumerate(scales)}
    return model_from(
        f"g (float[1,1,1,{width}] x) => ({outputs}) {{ {nodes} }}", opset, **constants
    )


@pytest.mark.parametrize(
    ("opset", "node"),
    [
        (
            20,
            'Resize<nearest_mode="floor", coordinate_transformation_mode="asymmetric">(x, "", {})',
        ),
        (20, 'Resize<mode="linear">(x, "", {})'),
        (10, "Resize(x, {})"),
    ],
)
def test_constant_scales(opset, node):
    scales = [*SCALES, 0.53, 0.59, 0.7134, 2**0.5]
    any_width = at_every_scale("w", node, opset, scales)
    sweep(any_width, [{"x": image(width)} for width in [*range(10, 200), 900, 5000]])
    sweep(at_every_scale(100, node, opset, scales), [{"x": image(100)}])


def test_upsample():
    model = at_every_scale("w", "Upsample(x, {})", 9, [1.1, 1.3, 1.7, 10 / 3])
    sweep(model, [{"x": image(width)} for width in WIDTHS])


@pytest.mark.parametrize("policy", ["not_larger", "not_smaller"])
def test_keeping_the_aspect_ratio(policy):
    text = f"""g (float[1,1,h,w] x, int64[2] sizes) => (float[] y) {{
        y = Resize<axes=[2,3], keep_aspect_ratio_policy="{policy}">(x, "", "", sizes) }}"""
    input_sets = [
        {"x": random(1, 1, height, width), "sizes": np.int64([size, size])}
        for height, width in [(10, 5), (10, 15), (14, 21), (20, 25), (22, 33)]
        for size in range(3, 40)
    ]
    sweep(model_from(text), input_sets)


def test_a_size_at_a_simple_fraction_is_a_formula():
    model = tenon.compile(at_every_scale("w", 'Resize(x, "", {})', scales=[1 / 3, 0.7, 2]))
    sizes = [output.shape[3] for output in model.outputs]
    assert sizes == ["floor_div(w, 3)", "floor_div(7*w, 10)", "2*w"]


@pytest.mark.parametrize("width", ["w", 7])
def test_a_scale_moves_nothing_only_if_no_size_changes(width):
    text = f"""g (float[1,1,h,{width}] x) => (float[] y) {{
        y = Resize<mode="linear">(x, "", scales) }}"""
    model = model_from(text, scales=np.float32([1, 1, 1.1, 1.1]))
    check(model, {"x": random(1, 1, 5, 7)}, {"x": random(1, 1, 12, 7)}, oracle=onnx_runtime)


def test_an_axis_too_long_for_f32_keeps_every_sample():
    text = """g (uint8[n] x, float[1] scale) => (y) {
        y = Resize<nearest_mode="floor", coordinate_transformation_mode="asymmetric">(x, "", scale)
    }"""
    x = np.arange(2**24 // 3 + 102).astype(np.uint8)
    y = tenon.compile(model_from(text)).run({"x": x, "scale": np.float32([3])})["y"]
    np.testing.assert_array_equal(y, x.repeat(3))


def test_f64_is_interpolated_at_f64_coordinates():
    text = 'g (double[n] x) => (y) { y = Resize<mode="linear">(x, "", "", sizes) }'
    x = random(100, dtype=np.float64)
    y = tenon.compile(model_from(text, sizes=[70])).run({"x": x})["y"]
    assert_close(y, np.interp((np.arange(70) + 0.5) / 0.7 - 0.5, np.arange(100), x), 1e-12)


@pytest.mark.parametrize("mapping", MAPPINGS[:5])
@pytest.mark.parametrize("colours", [1, 3, 4])
def test_a_photo_of_any_size_takes_one_pass(mapping, colours):
    attributes = f'mode="linear", axes=[1,2], coordinate_transformation_mode="{mapping}"'
    model = model_from(
        f"""g (uint8[n,h,w,{colours}] x) => (y) {{
            f = Cast<to=1>(x)
            y = Resize<{attributes}>(f, , , to) }}""",
        to=np.array([9, 20]),
    )
    rng = np.random.default_rng(0)
    sizes = [(1, 100, 333), (2, 31, 47), (1, 9, 50), (1, 40, 20), (3, 4, 7), (1, 1, 1)]
    photos = [{"x": rng.integers(0, 256, (*size, colours), np.uint8)} for size in sizes]
    photos.append({"x": photos[0]["x"][:, 5:80:2, ::-1]})
    sweep(model, photos, tolerance=5e-6 * 255)
    fixed = tenon.compile(model, dims={"n": 1, "h": 900, "w": 2000})
    assert fixed.report()["memory"]["arena_bytes"] < 9 * 2000
