"""Loop nests whose reads are not one plain run, at sizes that take each of their paths."""

import numpy as np
import pytest

import tenon
from helpers import assert_close, check, model_from, onnx_runtime, random


@pytest.mark.parametrize("channels", [16, 33, 96, 272])
@pytest.mark.parametrize("width", [9, 131])
def test_a_large_depthwise_filter_reads_zeros_in_all_of_its_padding(channels, width):
    text = f"""g (float[1,{channels},8,{width}] x) => (y) {{
        a = Conv(x, mix)
        b = Conv<group={channels}, pads=[3,3,3,3]>(a, w)
        y = Conv(b, mix) }}"""
    model = model_from(text, mix=random(channels, channels, 1, 1), w=random(channels, 1, 7, 7))
    check(model, {"x": random(1, channels, 8, width)}, oracle=onnx_runtime)


@pytest.mark.parametrize("reduction", ["ReduceSum", "ReduceMax"])
def test_a_reduction_down_the_columns(reduction):
    model = model_from(f"g (float[n,m] x) => (y) {{ y = {reduction}(x, axes) }}", axes=[0])
    inputs = [{"x": random(40, columns)} for columns in (1, 127, 128, 129, 700)]
    check(model, *inputs, oracle=onnx_runtime)


@pytest.mark.parametrize("mode", ["edge", "reflect"])
@pytest.mark.parametrize("columns", ["m", 70])
@pytest.mark.parametrize("margin", [1, 19, 69, 150])
def test_padding_from_the_row_itself(mode, columns, margin):
    text = f'g (float[3,{columns}] x) => (y) {{ y = Pad<mode="{mode}">(x, pads) }}'
    model, x = model_from(text, pads=[1, margin, 2, 3]), random(3, 70)
    check(model, {"x": x}, oracle=lambda *_: [np.pad(x, [(1, 2), (margin, 3)], mode)])


@pytest.mark.parametrize("block", [2, 3, 4])
def test_a_row_that_interleaves_a_few_sources(block):
    text = f"g (float[1,{2 * block**2},5,m] x) => (y) {{ y = DepthToSpace<blocksize={block}>(x) }}"
    inputs = [{"x": random(1, 2 * block**2, 5, columns)} for columns in (1, 16, 37)]
    check(model_from(text), *inputs, oracle=onnx_runtime)


@pytest.mark.parametrize("dilation", [3, 12])
def test_a_dilated_convolution_whose_taps_mostly_fall_in_the_padding(dilation):
    pads, dilations = [dilation] * 4, [dilation] * 2
    text = f"g (float[n,32,h,v] x) => (y) {{ y = Conv<pads={pads}, dilations={dilations}>(x, w) }}"
    inputs = [{"x": random(2, 32, size, size + 1)} for size in (2, 13, 30)]
    check(model_from(text, w=random(48, 32, 3, 3)), *inputs, oracle=onnx_runtime)


def test_a_long_chain_of_channel_shuffles():
    steps = "".join(
        f"a{i} = Reshape(x{i}, s{i % 3}) b{i} = Transpose(a{i}) x{i + 1} = Reshape(b{i}, flat)\n"
        for i in range(24)
    )
    shapes = {"s0": [2, 30], "s1": [3, 20], "s2": [5, 12], "flat": [60]}
    model, x = model_from(f"g (float[60] x0) => (x24) {{ {steps} }}", **shapes), random(60)
    assert_close(tenon.compile(model).run({"x0": x})["x24"], onnx_runtime(model, {"x0": x})[0])


@pytest.mark.parametrize("keys", [[5, -3, 0, 9], [5, -3, 0, 2**40]], ids=["dense", "sparse"])
def test_a_table_gives_its_default_to_keys_far_outside_it(keys):
    text = f"""g (int64[n] x) => (y) {{
        y = ai.onnx.ml.LabelEncoder<keys_int64s={keys}, values_int64s=[1, 2, 3, 4]>(x) }}"""
    x = np.int64([*range(-5, 12), 2**40, 2**32 + 5, -(2**63), 2**63 - 1])
    check(model_from(text), {"x": x}, oracle=onnx_runtime)


@pytest.mark.parametrize("in_sum", ["Exp(x)", "Exp(z)", "Tanh(x)", "Exp(flipped)"])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_only_the_same_function_of_the_same_row_is_shared_with_its_sum(in_sum, dtype):
    kind = "float" if dtype == np.float32 else "double"
    text = f"""g ({kind}[2,n,n] x, {kind}[2,n,n] z) => (y) {{
        flipped = Transpose<perm=[0,2,1]>(x)
        terms = {in_sum} squares = Mul(terms, terms) total = ReduceSum(squares, axes)
        e = Exp(x) y = Div(e, total) }}"""
    shapes = [(2, n, n) for n in (1, 16, 83)]
    inputs = [{"x": random(*s, dtype=dtype), "z": random(*s, dtype=dtype, seed=1)} for s in shapes]
    check(model_from(text, axes=[2]), *inputs)
