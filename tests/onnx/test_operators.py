"""What the node tests leave out: symbolic sizes, constant operands, old opsets and odd values."""

import itertools

import numpy as np
import pytest

import tenon
from helpers import assert_close, check, model_from, onnx_runtime, random, step_kinds

INF, NAN = np.inf, np.nan


def run(text, opset=20, **inputs):
    return list(tenon.compile(model_from(text, opset)).run(inputs).values())


def test_one_compile_serves_every_choice_of_axes():
    model = tenon.compile(
        model_from("""g (float[a,b,c] x, int64[2] axes) => (sum, spread, cut, padded, running) {
            sum = ReduceSum<keepdims=0>(x, axes)
            spread = Unsqueeze(x, axes)
            starts = Constant<value_ints=[1, -1]>()
            ends = Constant<value_ints=[9, 0]>()
            steps = Constant<value_ints=[1, -2]>()
            cut = Slice(x, starts, ends, axes, steps)
            pads = Constant<value_ints=[1, 0, 2, 3]>()
            padded = Pad(x, pads, "", axes)
            zero = Constant<value_int=0>()
            axis = Gather(axes, zero)
            running = CumSum(x, axis)
        }""")
    )
    for shape, (p, q) in itertools.product(
        [(2, 3, 5), (4, 1, 0)], [(0, 1), (2, 0), (-2, -1), (-1, 1)]
    ):
        x = random(*shape)
        cut, pads = [slice(None)] * 3, [(0, 0)] * 3
        cut[p], cut[q], pads[p], pads[q] = slice(1, 9), slice(-1, 0, -2), (1, 2), (0, 3)
        expected = x.sum((p, q)), np.expand_dims(x, (p, q)), x[tuple(cut)], np.pad(x, pads)
        got = model.run({"x": x, "axes": np.int64([p, q])}).values()
        for actual, wanted in zip(got, [*expected, x.cumsum(p)], strict=True):
            assert_close(actual, wanted)
    for axes, message in [([0, 3], "axis 3 is out of range"), ([2, -1], "axis 2 is given twice")]:
        with pytest.raises(tenon.Error, match=message):
            model.run({"x": random(2, 3, 5), "axes": np.int64(axes)})


IMAGES = [{"x": random(2, 3, 5, 7)}, {"x": random(1, 3, 8, 4)}]


@pytest.mark.parametrize("mode", ["nearest", "linear", "cubic"])
@pytest.mark.parametrize(
    "mapping", ["half_pixel", "half_pixel_symmetric", "align_corners", "asymmetric"]
)
def test_resize_of_any_size(mode, mapping):
    antialias = int(mode != "nearest" and mapping == "half_pixel")
    text = f"""g (float[n,3,h,w] x) => (y) {{
        y = Resize<mode="{mode}", coordinate_transformation_mode="{mapping}",
                   antialias={antialias}>(x, "", scales) }}"""
    check(model_from(text, scales=np.float32([1, 1, 2.5, 0.625])), *IMAGES)


@pytest.mark.parametrize(("opset", "op"), [(9, "Upsample"), (10, "Resize")])
@pytest.mark.parametrize("mode", ["nearest", "linear"])
def test_old_resize(opset, op, mode):
    scales = np.float32([1, 1, 1.5, 0.625 if op == "Resize" else 3])
    text = f'g (float[n,3,h,w] x) => (float[] y) {{ y = {op}<mode="{mode}">(x, scales) }}'
    check(model_from(text, opset, scales=scales), *IMAGES, oracle=onnx_runtime)


@pytest.mark.parametrize("mode", ["nearest", "linear"])
def test_a_network_stays_channels_last_across_resize(mode):
    text = f"""g (float[1,3,h,w] x) => (y) {{
        a = Conv(x, first)
        b = Resize<mode="{mode}">(a, "", scales)
        c = Conv(b, second)
        y = GlobalAveragePool(c) }}"""
    weights = {"first": random(16, 3, 1, 1), "second": random(16, 16, 1, 1)}
    model = check(model_from(text, scales=np.float32([1, 1, 2, 2]), **weights), IMAGES[1])
    steps = model.session().profile({"x": random(1, 3, 32, 32)})
    over_the_image = [step.kind for step in steps if step.bytes >= 16 * 32 * 32 * 4]
    passes = ["elementwise"] * (1 if mode == "nearest" else 2)
    assert over_the_image == ["conv", *passes, "conv", "reduction"]


def test_resize_keeps_an_infinity_in_its_channel():
    text = 'g (float[2,2] x, float[2] s) => (y) { y = Resize<mode="linear">(x, "", s) }'
    (y,) = run(text, x=np.float32([[1, 3], [INF, INF]]), s=np.float32([1, 2]))
    assert y[0].tolist() == [1, 1.5, 2.5, 3]


@pytest.mark.parametrize("mode", ['nearest_mode="ceil"', 'mode="linear"'])
def test_a_scale_that_turns_out_to_be_one_moves_nothing(mode):
    text = f"""g (float[n,3,h,w] x, float[4] s) => (float[] y) {{
        y = Resize<{mode}, coordinate_transformation_mode="tf_half_pixel_for_nn">(x, roi, s) }}"""
    inputs = IMAGES[0] | {"s": np.float32([1, 1, 1, 2])}
    check(model_from(text, 11, roi=np.float32([])), inputs, oracle=onnx_runtime)


@pytest.mark.parametrize("mode", ["nearest", "linear", "cubic"])
@pytest.mark.parametrize("padding", ["zeros", "border", "reflection"])
def test_grid_sample_far_outside(mode, padding):
    text = f"""g (float[n,3,h,w] x, float[n,p,q,2] grid) => (float[] y) {{
        y = GridSample<mode="{mode}", padding_mode="{padding}">(x, grid) }}"""
    inputs = {"x": random(2, 3, 5, 7), "grid": random(2, 4, 6, 2) * 2}
    check(model_from(text), inputs, oracle=onnx_runtime, tolerance=1e-4)


@pytest.mark.parametrize("mode", ["avg", "max"])
def test_roi_align_adapts_its_samples_to_each_region(mode):
    text = f"""g (float[n,3,h,w] x, float[r,4] rois, int64[r] image) => (y) {{
        y = RoiAlign<mode="{mode}", output_height=2, output_width=3>(x, rois, image) }}"""
    rois = np.float32([[0, 0, 8.5, 7], [2, 1, 3, 2.5], [-4, -3, 12, 4], [3, 3, 3, 3]])
    inputs = {"x": random(2, 3, 8, 9), "rois": rois, "image": np.int64([1, 0, 1, 0])}
    check(model_from(text), inputs)


def test_grouped_deform_conv():
    text = """g (float[n,4,6,5] x, float[n,24,3,4] offset, float[n,12,3,4] mask) => (float[] y) {
        y = DeformConv<group=2, offset_group=2, strides=[2,1], pads=[1,0,0,1], dilations=[1,2]>(
            x, w, offset, b, mask) }"""
    inputs = {"x": random(2, 4, 6, 5), "offset": random(2, 24, 3, 4), "mask": random(2, 12, 3, 4)}
    check(model_from(text, w=random(6, 2, 3, 2), b=random(6)), inputs, oracle=onnx_runtime)


@pytest.mark.parametrize(
    ("op", "gates", "attributes"),
    [
        ("RNN", 1, 'activations=["LeakyRelu", "Softsign"], activation_alpha=[0.3]'),
        ("GRU", 3, "linear_before_reset=0"),
        ("GRU", 3, "linear_before_reset=1, clip=0.8"),
        ("LSTM", 4, "clip=1.5"),
        ("LSTM", 4, "input_forget=1"),
    ],
)
def test_recurrent_layers_on_sequences_of_different_lengths(op, gates, attributes):
    more_inputs, more_outputs = (", h, p", ", float[] c") if op == "LSTM" else ("", "")
    text = f"""g (float[t,n,3] x, int32[n] lengths, float[2,n,5] h)
        => (float[] y, float[] last{more_outputs}) {{
        y, last{more_outputs.replace("float[]", "")} = {op}<hidden_size=5,
            direction="bidirectional", {attributes}>(x, w, r, b, lengths, h{more_inputs}) }}"""
    weights = {"w": random(2, 5 * gates, 3), "r": random(2, 5 * gates, 5) / 2, "p": random(2, 15)}
    input_sets = [
        {"x": random(max(ends), len(ends), 3), "lengths": np.int32(ends)}
        | {"h": random(2, len(ends), 5)}
        for ends in ([4, 1, 3], [2])
    ]
    check(model_from(text, b=random(2, 10 * gates), **weights), *input_sets, oracle=onnx_runtime)


@pytest.mark.parametrize(
    ("equation", "shapes"),
    [
        ("bhqd,bhkd->bhqk", [(2, 3, 4, 5), (2, 3, 6, 5)]),
        ("...ij,...jk", [(2, 1, 3, 4), (5, 4, 2)]),
        ("ij,jk,kl->li", [(2, 3), (3, 4), (4, 5)]),
        ("iij,kjk->ki", [(3, 3, 2), (4, 2, 4)]),
        ("bA,c", [(2, 3), (4,)]),
        ("abc,cd->d", [(2, 3, 1), (4, 5)]),
        ("iii->", [(3, 3, 3)]),
    ],
)
def test_einsum(equation, shapes):
    inputs = {f"x{i}": random(*shape, seed=i) for i, shape in enumerate(shapes)}
    declared = ", ".join(f"float[{','.join('?' * x.ndim)}] {name}" for name, x in inputs.items())
    text = f'g ({declared}) => (y) {{ y = Einsum<equation="{equation}">({", ".join(inputs)}) }}'
    assert_close(run(text, **inputs)[0], np.einsum(equation, *inputs.values()))


@pytest.mark.parametrize("length", ["1", "12", "n"])
@pytest.mark.parametrize("parts", [1, 2])
def test_fourier_transforms_by_matrix_and_by_fft(length, parts):
    text = f"""g (float[2,{length},{parts}] x) => (forward, inverse) {{
        forward = DFT(x)
        inverse = DFT<inverse=1>(x) }}"""
    model = tenon.compile(model_from(text))
    for n in [1, 7, 64, 1500] if length == "n" else [int(length)]:
        x = random(2, n, parts)
        signal = x @ np.array([1, 1j][:parts])
        got = model.run({"x": x})
        for name, spectrum in {
            "forward": np.fft.fft(signal),
            "inverse": np.fft.ifft(signal),
        }.items():
            assert_close(got[name], np.float32(np.stack([spectrum.real, spectrum.imag], -1)))


def test_a_speech_stft_is_a_matmul():
    text = "g (float[1,n,1] x) => (y) { y = STFT(x, step, window) }"
    model = model_from(text, step=np.int64(160), window=np.hanning(400).astype(np.float32))
    assert "matmul" in step_kinds(check(model, {"x": random(1, 1000, 1)}))


@pytest.mark.parametrize("order", [0, 1])
def test_max_pool_indices_count_batches_and_channels(order):
    text = f"""g (float[n,3,h,w] x) => (float[] y, int64[] i) {{
        y, i = MaxPool<kernel_shape=[3,2], strides=[2,1], pads=[1,0,1,1],
                       storage_order={order}>(x) }}"""
    check(model_from(text), *IMAGES, {"x": np.round(random(2, 3, 4, 6))}, oracle=onnx_runtime)


@pytest.mark.parametrize("largest", [0, 1])
def test_top_k_with_ties_and_nan(largest):
    x = np.round(random(40, 3) * 2)
    x[[3, 17], 1] = NAN
    text = f"""g (float[n,m] x, int64[1] k) => (values, indices) {{
        values, indices = TopK<axis=0, largest={largest}>(x, k) }}"""
    check(model_from(text), *({"x": x, "k": np.int64([k])} for k in (1, 7, 40)))


@pytest.mark.parametrize("is_sorted", [0, 1])
def test_unique_and_non_zero(is_sorted):
    text = f"""g (float[n,m] x) => (y, first, inverse, counts, found) {{
        y, first, inverse, counts = Unique<sorted={is_sorted}>(x)
        found = NonZero(x) }}"""
    arrays = np.round(random(6, 7)), np.float32([[NAN, 1, 0, NAN, INF]]), random(0, 3)
    check(model_from(text), *({"x": x} for x in arrays))


def test_non_max_suppression_of_many_boxes():
    text = """g (float[b,n,4] boxes, float[b,c,n] scores) => (int64[] y) {
        y = NonMaxSuppression(boxes, scores, most, overlap, least) }"""
    limits = {"most": np.int64([2**63 - 1]), "overlap": np.float32([0.3]), "least": np.float32([0])}
    input_sets = [
        {"boxes": random(2, 60, 4), "scores": random(2, 3, 60) - shift} for shift in (0, 9)
    ]
    check(model_from(text, **limits), *input_sets, oracle=onnx_runtime)


def test_random_numbers_are_fresh_for_each_node_and_run():
    model = tenon.compile(
        model_from(
            """g () => (a, b, normal, coin, die) {
            a = RandomUniform<shape=[20000], low=2.0, high=4.0>()
            b = RandomUniform<shape=[20000], low=2.0, high=4.0>()
            normal = RandomNormalLike<mean=1.0, scale=3.0>(a)
            coin = Bernoulli(chance)
            die = Multinomial<sample_size=20000>(logits) }""",
            chance=np.full(20000, 0.2, np.float32),
            logits=np.log(np.float32([[1, 3, 6]])),
        )
    )
    a, b, normal, coin, die = model.run({}).values()
    assert (a != b).any() and (a != model.run({})["a"]).any()
    assert a.min() >= 2 and a.max() < 4
    # Each bound is over eight standard errors.
    assert [normal.mean(), normal.std()] == pytest.approx([1, 3], abs=0.2)
    assert [a.mean(), coin.mean()] == pytest.approx([3, 0.2], abs=0.04)
    assert np.bincount(die[0]) / 20000 == pytest.approx([0.1, 0.3, 0.6], abs=0.03)


@pytest.mark.parametrize("opset", [7, 9, 13])
def test_old_batch_norm_trains_if_it_has_more_outputs(opset):
    def model(outputs):
        text = f"""g (float[n,3,h,w] x) => ({outputs}) {{
            y, a, b, c, d = BatchNormalization<momentum=0.7>(x, scale, bias, mean, variance) }}"""
        operands = {name: random(3, seed=i) for i, name in enumerate(["scale", "bias", "mean"])}
        return model_from(text, opset, variance=np.float32([1, 2, 3]), **operands)

    check(model("float[] y, float[] a, float[] b, float[] c"), *IMAGES, oracle=onnx_runtime)
    check(model("float[] y"), *IMAGES, oracle=onnx_runtime)
    check(model("d"), *IMAGES, oracle=lambda _, inputs: [inputs["x"].var((0, 2, 3))])


@pytest.mark.parametrize(("counter", "condition"), [("[1]", "[1]"), ("[1]", ""), ("", "[1]")])
def test_a_loop_has_the_counter_and_condition_that_its_body_declares(counter, condition):
    text = f"""g (float[4,3] x, int64[1] n, bool{condition} go) => (float[] rows, bool[] flags) {{
        rows, flags = Loop<body = b (int64{counter} i, bool{condition} c)
            => (bool[] d, float[] row, bool[] flag) {{
            d = Identity(c) row = Gather(x, i) flag = Identity(c) }}>(n, go) }}"""
    inputs = {"x": random(4, 3), "n": np.int64([3]), "go": np.full([1] if condition else [], True)}
    check(model_from(text), inputs, oracle=onnx_runtime)


@pytest.mark.parametrize(("limit", "expected"), [("n", [0, 1, 2, 3, 4]), ('""', [0, 1, 2])])
def test_a_loop_without_a_condition_heeds_its_body_only_if_it_has_no_limit(limit, expected):
    text = f"""g (int64 n, int64 last) => (y) {{
        y = Loop<body = b (int64 i, bool c) => (go, i) {{ go = Less(i, last) }}>({limit}, "") }}"""
    assert run(text, n=np.array(5), last=np.array(2))[0].tolist() == expected


@pytest.mark.parametrize("end", [2**31 - 1, 2**63 - 1, -(2**31), -(2**63)])
def test_a_backward_slice_clamps_its_end_as_numpy_does(end):
    text = """g (float[n] x, int64[1] end) => (y, z) {
        y = Slice(x, back, end, axes, back)
        z = Slice(x, back, known, axes, back) }"""
    model = model_from(text, back=[-1], axes=[0], known=[end])
    x = random(5)
    check(model, {"x": x, "end": np.int64([end])}, oracle=lambda *_: [x[-1:end:-1]] * 2)


@pytest.mark.parametrize("op", ["MaxPool", "AveragePool", "LpPool"])
def test_valid_pooling_takes_whole_windows_even_with_ceil_mode(op):
    def model(ceil_mode):
        return model_from(f"""g (float[n,3,h,w] x) => (float[] y) {{
            y = {op}<kernel_shape=[2,3], strides=[2,3], auto_pad="VALID", ceil_mode={ceil_mode}>(x)
        }}""")

    check(model(1), *IMAGES, oracle=lambda _, inputs: onnx_runtime(model(0), inputs))


@pytest.mark.parametrize("side", ["SAME_UPPER", "SAME_LOWER"])
def test_same_conv_transpose_multiplies_sizes_even_with_a_kernel_below_its_stride(side):
    def model(padding):
        text = f"""g (float[n,3,h,w] x) => (float[] y) {{
            y = ConvTranspose<strides=[4,3], {padding}>(x, w, bias) }}"""
        return model_from(text, w=random(3, 2, 1, 2), bias=random(2))

    explicit = model("output_padding=[3,1]")
    check(model(f'auto_pad="{side}"'), *IMAGES, oracle=lambda _, x: onnx_runtime(explicit, x))


def test_old_clip_has_finite_bounds_by_default():
    model = model_from("g (float[3] x) => (y, z) { y = Clip<min=0.0>(x) z = Clip<max=0.0>(x) }", 10)
    check(model, {"x": np.float32([-INF, 1, INF])}, oracle=onnx_runtime, tolerance=0)


def test_a_constant_list_of_sizes_may_be_long():
    names = ", ".join(f"y{i}" for i in range(1500))
    text = f"g (float[1500] x) => (y0, y1499) {{ {names} = Split(x, sizes) }}"
    check(model_from(text, sizes=np.ones(1500, np.int64)), {"x": random(1500)})


def test_max_roi_pool():
    text = """g (float[n,3,h,w] x, float[r,5] rois) => (float[] y) {
        y = MaxRoiPool<pooled_shape=[2,3], spatial_scale=0.5>(x, rois) }"""
    rois = np.float32([[1, 0, 0, 15, 13], [0, 5, 3, 6, 4], [0, -9, -7, 30, 5], [1, 40, 2, 50, 9]])
    check(model_from(text), {"x": random(2, 3, 8, 9), "rois": rois}, oracle=onnx_runtime)


@pytest.mark.parametrize(
    ("node", "message"),
    [
        ("y, i = TopK(x, k)", "cannot take 5 of 3"),
        ("y = Det(x)", "should have the size 3"),
        ('y = Einsum<equation="ii">(x)', "has no diagonal"),
        ('y = Einsum<equation="ijk">(x)', "does not label"),
        ('y = Einsum<equation="ij->k">(x)', "cannot have the label k"),
        ('y = Resize(x, "", "", k)', "sizes is"),
        ("y = Resize(x)", "either scales or sizes"),
        ("y = Squeeze(x, k)", "axis 5 is out of range"),
        ("c = Cast<to=9>(k) d = Tile(c, k) y = Compress<axis=0>(x, d)", "out of range"),
        ("s = SequenceConstruct(x) y = Shape(s)", "sequence"),
        ("s = SequenceConstruct(x) y = SequenceAt(s, k)", "position 5 is out of range"),
    ],
)
def test_refusals(node, message):
    with pytest.raises(tenon.Error, match=message):
        run(f"g (float[n,m] x, int64[1] k) => (y) {{ {node} }}", x=random(2, 3), k=np.int64([5]))


@pytest.mark.parametrize(
    ("node", "message"),
    [
        ('y = STFT(x, zero, "", one)', "expected at least 1, not 0"),
        ('h = Shape<start=2>(x) n = Sub(h, h) y = STFT(x, n, "", one)', "at least 1, not 0"),
        ("y, z = Split<axis=1>(x, sizes)", "expected at least 0, not -2"),
        ("y = Slice(x)", "input 1 is missing"),
        ("y = MaxPool<kernel_shape=[0]>(x)", r"the kernel \[0\] is empty"),
        ("y = ConvTranspose<group=0>(x, x)", "group must be positive"),
        ("i = Cast<to=7>(x) y = MaxUnpool(x, i)", "kernel_shape is missing"),
        ("y = ReverseSequence(x, lengths)", "sequence_lens must be from 0 to 1"),
        ('n = Cast<to=6>(lengths) y = RNN(x, w, w, "", n)', "sequence_lens must be from 0 to 1"),
        (
            'y = Resize<coordinate_transformation_mode="tf_crop_and_resize">(x, roi, scales)',
            r"roi is f32\[8\]; it should have the shape \[6\]",
        ),
    ],
)
def test_operands_that_make_no_sense(node, message):
    constants = {"zero": 0, "one": 1, "sizes": [5, -2], "w": random(1, 1, 1), "roi": random(8)}
    text = f"g (float[1,3,1] x, int64[3] lengths) => (y) {{ {node} }}"
    model = model_from(text, scales=np.ones(3, np.float32), **constants)
    for length in (-1, 2):
        with pytest.raises(tenon.Error, match=message):
            tenon.compile(model).run({"x": random(1, 3, 1), "lengths": np.int64([1, length, 0])})


@pytest.mark.parametrize("count", [300, 5000])
@pytest.mark.parametrize("kind", ["float", "double", "int64", "uint64"])
def test_unique_sorts_long_lists_with_extremes(kind, count):
    dtype = np.dtype({"float": "float32"}.get(kind, kind))
    if dtype.kind == "f":
        extremes = [np.inf, -np.inf, 0.0, -0.0, np.finfo(dtype).smallest_subnormal, np.nan]
    else:
        extremes = [np.iinfo(dtype).min, np.iinfo(dtype).max, 0]
    x = np.concatenate(
        [(random(count) * 99).astype(np.int64).astype(dtype), np.array(extremes, dtype)]
    )
    model = tenon.compile(
        model_from(f"g ({kind}[n] x) => (y, a, b, c) {{ y, a, b, c = Unique(x) }}")
    )
    for values in (x, x[:count], x[:count] // 7, np.ones_like(x)):
        for got, wanted in zip(
            model.run({"x": values}).values(), np.unique(values, True, True, True), strict=True
        ):
            np.testing.assert_array_equal(got, wanted)
