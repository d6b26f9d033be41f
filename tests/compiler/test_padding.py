"""Skipping the padding of a batch, against ONNX Runtime on the whole of it."""

import numpy as np
import onnx
import pytest

import tenon
from helpers import assert_close, command, formats_in, model_from, onnx_runtime, random, rms_error

WIDTH, HEADS = 224, 4
SIZE = WIDTH // HEADS
WEIGHTS = {
    "table": random(50, WIDTH),
    "gain": 1 + random(WIDTH) / 10,
    "slopes": -np.abs(random(HEADS, 1, 1)) / 8,
    "taps": random(WIDTH, WIDTH, 3) / 24,
    **{f"w{i}": random(WIDTH, WIDTH, seed=i) / 14 for i in range(8)},
}
CONSTANTS = f"""
    zero = Constant<value_int=0>() one = Constant<value_int=1>()
    nought = Constant<value_float=0.0>()
    lowest = Constant<value_float=-3.4e38>()
    a0 = Constant<value_ints=[0]>() a1 = Constant<value_ints=[1]>() a2 = Constant<value_ints=[2]>()
    a12 = Constant<value_ints=[1,2]>() a13 = Constant<value_ints=[1,3]>()
    by_head = Constant<value_ints=[0,0,{HEADS},{SIZE}]>()
    joined = Constant<value_ints=[0,0,{WIDTH}]>()
    real = Cast<to=9>(mask) weight = Cast<to=1>(mask) shown = Unsqueeze(real, a12)
    sizes = Shape(mask) length = Gather(sizes, one) place = Range(zero, length, one)
    row = Unsqueeze(place, a1)"""
MASKS = {
    "keys": "bias = Where(shown, nought, lowest)",
    "both sides": """rows = Unsqueeze(real, a13) both = And(rows, shown)
        bias = Where(both, nought, lowest)""",
    "causal": """earlier = LessOrEqual(place, row) both = And(earlier, shown)
        bias = Where(both, nought, lowest)""",
    "by distance": """gap = Sub(place, row) far = Abs(gap) distance = Cast<to=1>(far)
        slope = Mul(distance, slopes) bias = Where(shown, slope, lowest)""",
    "window": """gap = Sub(place, row) far = Abs(gap) near = LessOrEqual(far, one)
        both = And(near, shown) bias = Where(both, nought, lowest)""",
    "old": "large = Constant<value_float=-10000.0>() bias = Where(shown, nought, large)",
    "too weak": "small = Constant<value_float=-2.0>() bias = Where(shown, nought, small)",
}
ENDS = {
    "all": "y = Identity(x2)",
    "class token": "y = Gather<axis=1>(x2, zero)",
    "mean": """w = Unsqueeze(weight, a2) kept = Mul(x2, w) y = ReduceSum<keepdims=0>(kept, a1)""",
    "maximum": """w = Unsqueeze(real, a2) kept = Where(w, x2, lowest)
        y = ReduceMax<keepdims=0>(kept, a1)""",
    "product": "w = Unsqueeze(weight, a1) y = MatMul(w, x2)",
    "last token": """count = ReduceSum(mask, a1) last = Sub(count, one) batch = Gather(sizes, zero)
        texts = Range(zero, batch, one) text = Unsqueeze(texts, a1) at = Concat<axis=1>(text, last)
        y = GatherND(x2, at)""",
}


def layer(i):
    def heads(name, weights, order):
        return f"""{name}0_{i} = MatMul(x{i}, w{weights})
            {name}1_{i} = Reshape({name}0_{i}, by_head)
            {name}{i} = Transpose<perm=[{order}]>({name}1_{i})"""

    return f"""{heads("q", 4 * i, "0,2,1,3")} {heads("k", 4 * i + 1, "0,2,3,1")}
        {heads("v", 4 * i + 2, "0,2,1,3")}
        s{i} = MatMul(q{i}, k{i}) m{i} = Add(s{i}, bias) p{i} = Softmax(m{i})
        h{i} = MatMul(p{i}, v{i})
        t{i} = Transpose<perm=[0,2,1,3]>(h{i}) r{i} = Reshape(t{i}, joined)
        o{i} = MatMul(r{i}, w{4 * i + 3}) sum{i} = Add(o{i}, x{i})
        x{i + 1} = LayerNormalization(sum{i}, gain)"""


def encoder(mask="keys", end=ENDS["all"], grid="b,n", embedded=False):
    data = f"float[{grid},{WIDTH}] x0" if embedded else f"int64[{grid}] ids"
    text = f"""g ({data}, int64[{grid}] mask) => (y) {{ {CONSTANTS} {MASKS.get(mask, mask)}
        {"" if embedded else "x0 = Gather(table, ids)"} {layer(0)} {layer(1)} {end} }}"""
    model = model_from(text, **WEIGHTS)
    for node in model.graph.node:
        node.name = node.output[0]
    return model


def batch(length=21):
    """Whole, padded on the right, on the left, with holes, of one token, and empty."""
    place = np.arange(length)
    rows = [place >= 0, place < 7, place >= length - 4, place % 3 != 1, place == 0, place < 0]
    mask = np.int64(rows)
    return {"ids": np.random.default_rng(length).integers(0, 50, mask.shape), "mask": mask}


def is_packed(model):
    return "skip_padding" in model.report()["fusions"]


def rows_multiplied(model, inputs):
    """By the first product, which makes the queries, the keys and the values."""
    first = next(step for step in model.session().profile(inputs) if step.kind == "matmul")
    return first.flops / (2 * WIDTH * 3 * WIDTH)


def real_part(source, inputs):
    return np.where(inputs["mask"][..., None] != 0, onnx_runtime(source, inputs)[0], 0)


@pytest.mark.parametrize("mask", MASKS)
def test_real_tokens_keep_their_values_and_the_padding_is_zero(mask):
    source = encoder(mask)
    model = tenon.compile(source, skip_padding="mask")
    for inputs in (batch(), batch(200), batch(1)):
        y = model.run(inputs)["y"]
        assert_close(y, real_part(source, inputs), 2e-5)
        assert not y[inputs["mask"] == 0].any()
    inputs = {name: x[:5] for name, x in batch().items()}
    expected = inputs["mask"].size if mask == "too weak" else inputs["mask"].sum()
    assert rows_multiplied(model, inputs) == expected


@pytest.mark.parametrize("grid", ["6,21", "b,21", "6,n"])
@pytest.mark.parametrize("options", [{}, {"opt_level": 0}, {"target": "x86-64-v3"}])
def test_it_means_the_same_however_the_model_is_compiled(grid, options):
    source, inputs = encoder(grid=grid), batch()
    model = tenon.compile(source, skip_padding="mask", **options)
    assert_close(model.run(inputs)["y"], real_part(source, inputs), 2e-5)
    assert is_packed(model) == ("opt_level" not in options)


def test_one_text_and_no_text():
    inputs = {name: x[1:2] for name, x in batch().items()}
    source = encoder(grid="1,21")
    model = tenon.compile(source, skip_padding="mask")
    assert_close(model.run(inputs)["y"], real_part(source, inputs), 2e-5)
    assert not model.run(inputs | {"mask": 0 * inputs["mask"]})["y"].any()
    nothing = {name: x[:0] for name, x in inputs.items()}
    assert tenon.compile(encoder(), skip_padding="mask").run(nothing)["y"].shape == (0, 21, WIDTH)


@pytest.mark.parametrize("mask", ["keys", "both sides", "causal", "window", "too weak"])
@pytest.mark.parametrize("end", list(ENDS)[1:])
def test_padding_that_no_output_reads_is_skipped_unasked(end, mask):
    source, inputs = encoder(mask, ENDS[end]), batch()
    model = tenon.compile(source)
    assert is_packed(model)
    for got, expected in zip(model.run(inputs)["y"], onnx_runtime(source, inputs)[0], strict=True):
        assert_close(got, expected, 5e-5)
    if mask in ("keys", "both sides"):
        assert rows_multiplied(model, {name: x[:2] for name, x in inputs.items()}) == 21 + 7


@pytest.mark.parametrize("end", [ENDS["all"], "y = ReduceMean(x2, a1)"])
def test_padding_that_an_output_reads_is_computed(end):
    assert not is_packed(tenon.compile(encoder(end=end)))


@pytest.mark.parametrize("odd", [np.nan, np.inf, 1e30])
def test_what_lies_in_the_padding_matters_only_without_the_option(odd):
    source, mask = encoder(end=ENDS["mean"], embedded=True), batch()["mask"][:5]
    clean = {"x0": random(5, 21, WIDTH), "mask": mask}
    dirty = clean | {"x0": clean["x0"].copy()}
    dirty["x0"][1, 15] = odd
    unasked = tenon.compile(source).run(dirty)["y"]
    assert_close(unasked, tenon.compile(source, disable=["skip_padding"]).run(dirty)["y"], 2e-5)
    asked = tenon.compile(source, skip_padding="mask").run(dirty)["y"]
    assert_close(asked, onnx_runtime(source, clean)[0], 2e-5)


def test_positions_may_lie_outside_the_texts_and_texts_may_share_an_axis_with_heads():
    def heads(name, i, order):
        return f"""{name}0 = MatMul(rows, w{i}) {name}1 = Reshape({name}0, split)
            {name} = Transpose<perm=[{order}]>({name}1)"""

    text = f"""g (float[6,21,{WIDTH}] x, int64[6,21] mask) => (y) {{ {CONSTANTS} {MASKS["keys"]}
        flat = Constant<value_ints=[126,{WIDTH}]>() split = Constant<value_ints=[21,24,{SIZE}]>()
        each = Constant<value_ints=[6,4,1,21]>() merged = Constant<value_ints=[24,1,21]>()
        back = Constant<value_ints=[21,6,{WIDTH}]>()
        first = Transpose<perm=[1,0,2]>(x) rows = Reshape(first, flat)
        {heads("q", 0, "1,0,2")} {heads("k", 1, "1,2,0")} {heads("v", 2, "1,0,2")}
        wide = Expand(bias, each) by_text = Reshape(wide, merged)
        s = MatMul(q, k) m = Add(s, by_text) p = Softmax(m) h = MatMul(p, v)
        t = Transpose<perm=[1,0,2]>(h) r = Reshape(t, back) y = Transpose<perm=[1,0,2]>(r) }}"""
    source = model_from(text, **WEIGHTS)
    inputs = {"x": random(6, 21, WIDTH), "mask": batch()["mask"]}
    model = tenon.compile(source, skip_padding="mask")
    assert_close(model.run(inputs)["y"], real_part(source, inputs), 2e-5)
    assert rows_multiplied(model, inputs) == inputs["mask"].sum()


def test_operands_that_vary_with_the_position_or_the_text_alone():
    end = """angle = Cast<to=1>(row) wave = Sin(angle) turned = Mul(x2, wave)
        count = ReduceSum(weight, a1) size = Unsqueeze(count, a2) y = Add(turned, size)"""
    source, inputs = encoder(end=end), batch()
    y = tenon.compile(source, skip_padding="mask").run(inputs)["y"]
    assert_close(y, real_part(source, inputs), 2e-5)


def test_it_works_with_int8():
    source, inputs = encoder("by distance"), batch(40)
    model = tenon.compile(source, skip_padding="mask", precision="int8")
    assert "int8" in formats_in(model)
    assert rms_error(model.run(inputs)["y"], real_part(source, inputs)) < 0.15


@pytest.mark.parametrize(
    ("changes", "node"),
    [
        ({"end": "y = ReduceMean(x2, a1)"}, "y"),
        ({"end": "sums = CumSum(x2, one) y = Relu(sums)"}, "sums"),
        ({"end": "c = Transpose<perm=[0,2,1]>(x2) mixed = Conv(c, taps) y = Relu(mixed)"}, "mixed"),
        ({"mask": "bias = Identity(nought)"}, "h0"),
    ],
)
def test_any_other_mixing_is_refused_by_name(changes, node):
    with pytest.raises(tenon.Error, match=f'skip_padding: node "{node}" .* mixes the positions'):
        tenon.compile(encoder(**changes), skip_padding="mask")


@pytest.mark.parametrize(
    ("name", "message"),
    [("attention_mask", 'no input "attention_mask"; it has "x0", "mask"'), ("x0", "not a mask")],
)
def test_a_wrong_input_is_refused(name, message):
    with pytest.raises(tenon.Error, match=message):
        tenon.compile(encoder(embedded=True), skip_padding=name)


def test_the_command_line_verifies_it(tmp_path):
    onnx.save(encoder(), tmp_path / "m.onnx")
    for name, x in batch().items():
        np.save(tmp_path / f"{name}.npy", x)
    inputs = [f"--input={name}={tmp_path}/{name}.npy" for name in batch()]
    assert "agrees" in command("verify", tmp_path / "m.onnx", "--skip-padding=mask", *inputs)
