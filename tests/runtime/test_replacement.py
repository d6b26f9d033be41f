"""A model with replaced weights answers as one that was compiled with them."""

import gc

import numpy as np
import onnx
import pytest

import tenon
from helpers import assert_close, command, model_from, onnx_runtime, random, step_kinds
from random_graphs.check import difference, generate

MLP = """g (float[n,96] x) => (y) {
    a = Gemm<transB=1>(x, w, b)  r = Relu(a)  y = MatMul(r, v) }"""
CONV = "g (float[1,32,28,28] x) => (y) { y = Conv<pads=[1,1,1,1]>(x, w) }"
NORMED = """g (float[1,32,14,14] x) => (y) {
    c = Conv<pads=[1,1,1,1]>(x, w, b)  y = BatchNormalization(c, scale, shift, mean, variance) }"""
PROJECTIONS = """g (float[2,5,32] x) => (y) {
    q0 = MatMul(x, wq)  q1 = Reshape(q0, heads)  q = Transpose<perm=[0,2,1,3]>(q1)
    k0 = MatMul(x, wk)  k1 = Reshape(k0, heads)  k = Transpose<perm=[0,2,3,1]>(k1)
    v0 = MatMul(x, wv)  v1 = Reshape(v0, heads)  v = Transpose<perm=[0,2,1,3]>(v1)
    s = MatMul(q, k)  p = Softmax(s)  y = MatMul(p, v) }"""


def mlp_weights(seed):
    return {
        "w": random(64, 96, seed=seed),
        "b": random(64, seed=seed),
        "v": random(64, 40, seed=seed),
    }


def only(outputs):
    (output,) = outputs.values()
    return output


def agrees(model, text, weights, feed, tolerance=1e-5):
    (expected,) = onnx_runtime(model_from(text, **weights), feed)
    assert_close(only(model.run(feed)), expected, tolerance)


def replaced(text, first, changes, feed, replaceable=("*",), **options):
    """Checks the old model and the new one against ONNX Runtime, and returns the new one."""
    model = tenon.compile(model_from(text, **first), replaceable=list(replaceable), **options)
    changed = model.with_weights(changes)
    agrees(changed, text, first | changes, feed)
    agrees(model, text, first, feed)
    return changed


@pytest.mark.parametrize("opt_level", [0, 1])
@pytest.mark.parametrize("names", ["w", "b", "wbv"])
def test_some_or_all_weights(names, opt_level):
    changes = {name: mlp_weights(1)[name] for name in names}
    replaced(MLP, mlp_weights(0), changes, {"x": random(5, 96)}, opt_level=opt_level)


@pytest.mark.parametrize("precision", ["model", "bf16", "int8", "int4"])
def test_equals_a_fresh_compile_after_loading_and_saving(precision, tmp_path):
    zeros = {name: np.zeros_like(value) for name, value in mlp_weights(0).items()}
    source = model_from(MLP, **zeros)
    tenon.compile(source, replaceable=["*"], precision=precision).save(tmp_path / "old.tenon")
    changed = tenon.load(tmp_path / "old.tenon").with_weights(mlp_weights(1))
    changed.save(tmp_path / "new.tenon")
    saved = tenon.load(tmp_path / "new.tenon")
    fresh = tenon.compile(model_from(MLP, **mlp_weights(1)), precision=precision)
    feed = {"x": random(5, 96)}
    assert step_kinds(changed) == step_kinds(fresh)
    for model in changed, saved:
        np.testing.assert_array_equal(only(model.run(feed)), only(fresh.run(feed)))
    assert not only(saved.with_weights(zeros).run(feed)).any()


@pytest.mark.parametrize("precision", ["bf16", "int8"])
def test_narrow_convolutions_equal_a_fresh_compile(precision):
    w = random(32, 32, 3, 3)
    model = tenon.compile(model_from(CONV, w=0 * w), replaceable=["w"], precision=precision)
    fresh = tenon.compile(model_from(CONV, w=w), precision=precision)
    feed = {"x": random(1, 32, 28, 28)}
    assert_close(only(model.with_weights({"w": w}).run(feed)), only(fresh.run(feed)))


@pytest.mark.parametrize("shape", [(), (1,), (8,)])
@pytest.mark.parametrize("backwards", [False, True])
def test_zeros_and_ones_leave_no_trace(shape, backwards):
    text = """g (float[3,8] x) => (y) {
        a = Mul(x, one)  b = Add(a, zero)  c = Div(b, unit)  d = Abs(c)  y = Pow(d, two) }"""
    plain = {"one": 1, "zero": 0, "unit": 1, "two": 2}
    plain = {name: np.full(shape, value, np.float32) for name, value in plain.items()}
    other = {name: np.asarray(abs(random(*shape, seed=i)) + 0.5) for i, name in enumerate(plain)}
    first, second = (other, plain) if backwards else (plain, other)
    replaced(text, first, second, {"x": random(3, 8)})


def test_literals_keep_their_fusions_until_one_changes(tmp_path):
    text = """g (float[2,8,16] x) => (y) {
        q = MatMul(x, w)  k = Transpose<perm=[0,2,1]>(x)  s = MatMul(q, k)  t = Mul(s, scale)
        p = Softmax(t)  y = MatMul(p, x) }"""
    first = {"w": random(16, 16) / 4, "scale": np.array(0.25, np.float32)}
    feed = {"x": random(2, 8, 16)}

    def fuses(model):
        return "attention" in [step.kind for step in model.session().profile(feed)]

    tuned = first | {"w": random(16, 16, seed=1) / 4}
    assert fuses(replaced(text, first, tuned, feed))
    changes = {"scale": np.array(-0.5, np.float32)}
    replaced(text, first, changes, feed).save(tmp_path / "scaled.tenon")
    scaled = tenon.load(tmp_path / "scaled.tenon")
    agrees(scaled, text, first | changes, feed)
    assert not fuses(scaled)
    assert fuses(scaled.with_weights(tuned))


def test_equal_weights_become_different():
    text = """g (float[4,16] x) => (y) {
        a = MatMul(x, u)  b = MatMul(x, v)  c = MatMul(x, fixed)  d = Mul(a, b)  y = Sub(d, c) }"""
    first = dict.fromkeys(["u", "v", "fixed"], random(16, 16))
    replaced(text, first, {"v": random(16, 16, seed=1)}, {"x": random(4, 16)}, ["u", "v"])


def test_joined_projections_keep_earlier_replacements(tmp_path):
    first = {name: random(32, 32, seed=i) / 6 for i, name in enumerate(["wq", "wk", "wv"])}
    first["heads"] = np.array([2, 5, 4, 8])
    feed = {"x": random(2, 5, 32)}
    keys, values = {"wk": random(32, 32, seed=5) / 6}, {"wv": random(32, 32, seed=6)}
    model = replaced(PROJECTIONS, first, keys, feed)
    assert step_kinds(model) == step_kinds(tenon.compile(model_from(PROJECTIONS, **first)))
    model.save(tmp_path / "keys.tenon")
    for earlier in model, tenon.load(tmp_path / "keys.tenon"):
        agrees(earlier.with_weights(values), PROJECTIONS, first | keys | values, feed)


def test_lora_merged_by_the_caller_or_by_the_graph():
    w, down, up = random(96, 64), random(96, 4), random(4, 64)
    feed = {"x": random(5, 96)}
    replaced("g (float[n,96] x) => (y) { y = MatMul(x, w) }", {"w": w}, {"w": w + down @ up}, feed)
    text = "g (float[n,96] x) => (y) { d = MatMul(down, up)  m = Add(w, d)  y = MatMul(x, m) }"
    first = {"w": w, "down": down, "up": 0 * up}
    assert step_kinds(replaced(text, first, {"up": up}, feed, ["down", "up"])) == ["matmul"]


@pytest.mark.parametrize("replaceable", [["*"], ["w"], ["scale", "variance"]])
def test_batch_norm_with_extreme_scales(replaceable):
    first = {name: random(32, seed=i) for i, name in enumerate(["b", "scale", "shift", "mean"])}
    first |= {"w": random(32, 32, 3, 3) * 1e6, "variance": np.ones(32, np.float32)}
    model = tenon.compile(model_from(NORMED, **first), replaceable=replaceable)
    changes = {"w": -first["w"]} if replaceable == ["w"] else {"scale": first["scale"] * 1e34}
    feed = {"x": random(1, 32, 14, 14) * 1e-6}
    # ONNX Runtime folds the scale into the weights, which overflow.
    now = {name: value.reshape(32, 1, -1) for name, value in (first | changes).items()}
    convolution = model_from(CONV.replace("28", "14"), w=(first | changes)["w"])
    centred = onnx_runtime(convolution, feed)[0] + now["b"] - now["mean"]
    expected = centred * (now["scale"] / np.sqrt(now["variance"] + 1e-5)) + now["shift"]
    assert_close(only(model.with_weights(changes).run(feed)), expected)


def odd_filters():
    whole, weak, dominant = (random(32, 32, 3, 3, seed=seed) for seed in range(3))
    weak[:, :, 0, 0] = 0
    dominant[:, 0, 1, 1] = 0
    dominant[np.arange(32), np.arange(32), 1, 1] = 1e6
    return {"whole": np.round(whole * 3), "weak": weak, "dominant": dominant}


@pytest.mark.parametrize("kind", odd_filters())
def test_winograd_judges_new_filters(kind):
    """A fresh compile gives these the direct method, whose bits differ from Winograd's."""
    w = odd_filters()[kind]
    feed = {"x": np.round(random(1, 32, 28, 28) * 3)}
    model = tenon.compile(model_from(CONV, w=random(32, 32, 3, 3)), replaceable=["w"])
    fresh = tenon.compile(model_from(CONV, w=w))
    assert "winograd" in model.report()["fusions"]
    assert "winograd" not in fresh.report()["fusions"]
    changed = model.with_weights({"w": w})
    np.testing.assert_array_equal(only(changed.run(feed)), only(fresh.run(feed)))
    agrees(changed, CONV, {"w": w}, feed, tolerance=0 if kind == "whole" else 1e-5)


@pytest.mark.parametrize(
    ("node", "shape"),
    [
        ("Conv<pads=[1,1,1,1]>", (32, 32, 3, 3)),
        ("Conv<pads=[4,4,4,4], dilations=[4,4], strides=[2,2]>", (32, 32, 3, 3)),
        ("Conv<pads=[1,1,1,1]>", (1, 32, 3, 3)),
        ("ConvTranspose<strides=[2,2], pads=[1,1,1,1]>", (32, 8, 4, 4)),
    ],
)
def test_an_infinite_weight_acts_as_in_a_fresh_compile(node, shape):
    text = f"g (float[1,32,28,28] x) => (y) {{ y = {node}(x, w) }}"
    w = random(*shape)
    model = tenon.compile(model_from(text, w=w), replaceable=["w"])
    w[0, 0, 0, 0] = np.inf
    feed = {"x": random(1, 32, 28, 28)}
    expected = only(tenon.compile(model_from(text, w=w)).run(feed))
    np.testing.assert_allclose(only(model.with_weights({"w": w}).run(feed)), expected, atol=1e-3)


def test_zero_points_and_codes():
    text = "g (float[3,64] x) => (y) { w = DequantizeLinear(q, s, z)  y = MatMul(x, w) }"
    codes = np.random.default_rng(0).integers(-100, 100, (2, 64, 96)).astype(np.int8)
    first = {"q": codes[0], "s": np.float32(1), "z": np.int8(0)}
    changes = {"q": codes[1], "s": np.array(0.5, np.float32), "z": np.array(7, np.int8)}
    x = random(3, 64)
    model = tenon.compile(model_from(text, **first), replaceable=["*"]).with_weights(changes)
    assert_close(only(model.run({"x": x})), x @ ((codes[1].astype(np.float32) - 7) / 2))


def test_shapes_and_axes_stay_fixed():
    text = """g (float[n,6] x) => (y) {
        s = Shape(x)  n = Gather(s, first)  to = Concat<axis=0>(n, rest)  r = Reshape(x, to)
        t = ReduceSum<keepdims=0>(r, axes)  y = Gather<axis=1>(t, picks) }"""
    first = {"first": [0], "rest": [3, 2], "axes": [2], "picks": [0, 2]}
    model = replaced(text, first, {"picks": np.array([1, 1])}, {"x": random(4, 6)})
    assert model.replaceable_weights == [("picks", np.int64, (2,))]
    unchanged = model.with_weights({name: np.array(value) for name, value in first.items()})
    agrees(unchanged, text, first, {"x": random(4, 6)})
    with pytest.raises(tenon.Error, match='"axes" cannot be replaced: it gives a shape'):
        model.with_weights({"axes": np.array([1])})
    with pytest.raises(tenon.Error, match='"rest" cannot be replaced: it gives a shape'):
        tenon.compile(model_from(text, **first), replaceable=["rest"])


def test_the_default_of_an_input():
    text = "g (float[2,4] x, float[4,4] w, float[4] b) => (y) { m = MatMul(x, w)  y = Add(m, b) }"
    first, changes = {"w": random(4, 4), "b": random(4)}, {"w": random(4, 4, seed=1)}
    model = replaced(text, first, changes, {"x": random(2, 4)})
    agrees(model, text, first | changes, {"x": random(2, 4), "b": random(4, seed=2)})


def test_branches_and_variants_that_runs_add():
    text = """g (x, bool c) => (y) { y = If(c) <
        then_branch = t () => (a) { a = Mul(x, w) },
        else_branch = e () => (b) { n = Neg(w)  b = Add(x, n) }> }"""
    source = model_from(text, w=random(2))
    source.graph.input[0].type.tensor_type.elem_type = onnx.TensorProto.FLOAT
    w = random(2, seed=1)
    model = tenon.compile(source, replaceable=["w"]).with_weights({"w": w})
    for x in random(3, 2), random(1, 2, 1, 2, 1, 2):
        assert_close(only(model.run({"x": x, "c": np.array(True)})), x * w)
        assert_close(only(model.run({"x": x, "c": np.array(False)})), x - w)


def test_several_graphs_share_a_weight_and_leave_variables_alone():
    w, x = random(4, 4, seed=1), random(2, 4)
    adding = """g (float[2,4] x, float[2,4] total) => (next) {
        m = MatMul(x, w)  next = Add(total, m) }"""
    reading = "g (float[2,4] total) => (y) { m = MatMul(total, w)  y = Mul(m, gain) }"
    graphs = {
        "add": model_from(adding, w=random(4, 4), total=np.ones((2, 4), np.float32)),
        "read": model_from(reading, w=random(4, 4), gain=np.float32(1)),
    }
    model = tenon.compile(graphs, state={"next": "total"}, replaceable=["*"])
    assert [weight.name for weight in model.replaceable_weights] == ["w", "gain"]
    session = model.with_weights({"w": w, "gain": np.float32(3)}).session()
    session.run({"x": x}, graph="add")
    assert_close(only(session.run({}, graph="read")), (1 + x @ w) @ w * 3)


def test_the_new_model_needs_neither_the_old_one_nor_the_arrays():
    model = tenon.compile(model_from(MLP, **mlp_weights(0)), replaceable=["*"])
    arrays = {name: np.asfortranarray(mlp_weights(1)[name]) for name in "wb"}
    changed = model.with_weights(arrays)
    for array in arrays.values():
        array.fill(0)
    del model
    gc.collect()
    agrees(changed, MLP, mlp_weights(1) | {"v": mlp_weights(0)["v"]}, {"x": random(5, 96)})


@pytest.mark.parametrize(
    ("wrong", "message"),
    [
        ({"nothing": random(2)}, 'no replaceable weight "nothing"'),
        ({"v": random(64, 40)}, 'no replaceable weight "v"'),
        ({"w": random(96, 64)}, r'"w" must be f32\[64,96\], not f32\[96,64\]'),
        ({"w": random(64, 96, dtype=np.float64)}, r"not f64\[64,96\]"),
    ],
)
def test_a_mistake_changes_nothing(wrong, message):
    model = tenon.compile(model_from(MLP, **mlp_weights(0)), replaceable=["w", "b"])
    with pytest.raises(tenon.Error, match=message):
        model.with_weights({"b": random(64, seed=1)} | wrong)
    agrees(model, MLP, mlp_weights(0), {"x": random(5, 96)})


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"replaceable": ["u*"]}, "no initializer matches"),
        ({"target": "sm_80"}, "must be a CPU"),
        ({"target": "x86-64-v3,x86-64-v4"}, "one target"),
        ({"shards": 2}, "cannot have shards"),
        ({"precision": "auto"}, "would not hold for other weights"),
    ],
)
def test_refused_options(options, message):
    with pytest.raises(tenon.Error, match=message):
        tenon.compile(model_from(MLP, **mlp_weights(0)), **{"replaceable": ["*"]} | options)


@pytest.mark.parametrize("seed", range(20))
def test_random_graphs_compiled_with_zeros_or_ones(seed):
    g, outputs = generate(seed)
    source = g.model(outputs)
    source.graph.initializer.append(onnx.numpy_helper.from_array(random(2), "unused"))
    names = {weight.name for weight in tenon.compile(source, replaceable=["*"]).replaceable_weights}
    weights = {}
    for tensor in source.graph.initializer:
        if tensor.name in names:
            weights[tensor.name] = value = onnx.numpy_helper.to_array(tensor)
            filler = np.full_like(
                value, seed % 2 if value.dtype.kind == "f" else 0
            )  # a valid index
            tensor.CopyFrom(onnx.numpy_helper.from_array(filler, tensor.name))
    model = tenon.compile(source, replaceable=["*"], threads=1).with_weights(weights)
    results = model.run({value.name: g.feeds[value.name] for value in source.graph.input})
    assert [difference(results[value.name], value) for value in outputs] == [None] * len(outputs)


def test_the_command_line(tmp_path):
    onnx.save(model_from(MLP, **mlp_weights(0)), tmp_path / "m.onnx")
    command("compile", tmp_path / "m.onnx", "--replaceable", "*", "-o", tmp_path / "m.tenon")
    model = tenon.load(tmp_path / "m.tenon").with_weights(mlp_weights(1))
    agrees(model, MLP, mlp_weights(1), {"x": random(5, 96)})
