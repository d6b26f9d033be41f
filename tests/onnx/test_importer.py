"""Opsets, functions, symbolic sizes and external data."""

import numpy as np
import onnx
import pytest

import tenon
from helpers import assert_close, check, model_from, onnx_runtime, random, step_kinds


def test_attributes_of_old_opsets():
    model = model_from(
        """g (float[n,4,6] x) => (float[] y) {
            a = Slice<starts=[1], ends=[1000], axes=[2]>(x)
            b = Pad<pads=[0,1,0,0,0,2], value=0.5>(a)
            c = Clip<min=-0.5, max=1.0>(b)
            d = Unsqueeze<axes=[0]>(c)
            e = Squeeze<axes=[0]>(d)
            f, unused = Split<axis=1, split=[3,2]>(e)
            s = Softmax(f)
            y = ReduceSum<axes=[2], keepdims=0>(s)
        }""",
        opset=7,
    )
    check(model, {"x": random(2, 4, 6)}, oracle=onnx_runtime)


def test_local_functions_with_attributes_and_nested_calls():
    model = model_from("""
        g (float[n] x) => (float[n] y) { a = local.Twice<slope=0.5>(x)
                                         y = local.Leaky(a) }
        <domain: "local", opset_import: ["" : 20]>
        Leaky <slope: float = 0.125> (v) => (w) { w = LeakyRelu<alpha: float = @slope>(v) }
        <domain: "local", opset_import: ["" : 20, "local" : 1]>
        Twice <slope> (v) => (w) { u = local.Leaky<slope: float = @slope>(v)
                                   w = local.Leaky<slope: float = @slope>(u) }""")
    x = random(9)
    assert_close(tenon.compile(model).run({"x": x})["y"], np.where(x < 0, x / 32, x))


def test_shape_arithmetic_leaves_no_step():
    model = model_from(
        """g (float[batch,length,12] x) => (float[] y) {
            shape = Shape(x)
            rows = Slice(shape, zero, two)
            wanted = Concat<axis=0>(rows, rest)
            split = Reshape(x, wanted)
            y = Relu(split)
        }""",
        zero=[0],
        two=[2],
        rest=[-1, 4],
    )
    compiled = check(model, {"x": random(2, 5, 12)}, {"x": random(1, 1, 12)})
    assert step_kinds(compiled) == ["elementwise"]
    assert compiled.outputs[0].shape == ("batch", "length", 3, 4)


def test_a_label_is_no_promise_of_equality():
    model = model_from("g (float[n,n] a, float[n,n] b) => (float[7,7] y) { y = Add(a, b) }")
    pairs = [((3, 3), (3, 3)), ((2, 5), (2, 5)), ((4, 1), (1, 19)), ((0, 3), (1, 3))]
    compiled = check(model, *({"a": random(*a), "b": random(*b)} for a, b in pairs))
    with pytest.raises(
        tenon.Error, match=r'"y" \(Add\): cannot broadcast f32\[2,3\] with f32\[2,4'
    ):
        compiled.run({"a": random(2, 3), "b": random(2, 4)})


def test_a_computed_zero_in_a_reshape_copies_the_input_size():
    model = model_from(
        """g (float[6] x, float[n] like) => (float[] y) {
            n = Shape(like)
            wanted = Concat<axis=0>(n, rest)
            y = Reshape(x, wanted)
        }""",
        rest=[-1],
    )
    check(model, *({"x": random(6), "like": random(n)} for n in (2, 0, 3)))


def test_shapes_and_bounds_that_arrive_at_run_time():
    model = model_from(
        """g (float[n,6] x, int64[2] shape, int64[1] start, int64[1] end, int64[1] step)
            => (float[] y) {
            a = Reshape(x, shape)
            b = Slice(a, start, end, one, step)
            y = Exp(b)
        }""",
        one=[1],
    )
    cases = [([3, -1], 1, 2**63 - 1, 2), ([0, 6], -1, -(2**63), -1), ([-1, 12], 5, 2, 1)]
    names = ("shape", "start", "end", "step")
    inputs = [dict(zip(names, map(np.atleast_1d, case), strict=True)) for case in cases]
    check(model, *({"x": random(4, 6), **rest} for rest in inputs))


def test_an_initializer_is_a_default_only_from_ir_version_4():
    text = "g (float[3] x, float[3] w) => (float[3] y) { y = Mul(x, w) }"
    inputs = {"x": random(3), "w": random(3, seed=1)}
    model = check(model_from(text, w=random(3)), {"x": inputs["x"]}, inputs)
    assert [info.name for info in model.inputs] == ["x"]
    with pytest.raises(tenon.Error, match='no input "w"'):
        tenon.compile(model_from(text, opset=8, ir_version=3, w=random(3))).run(inputs)


def test_nodes_may_come_in_any_order():
    model = model_from("g (float[3] x) => (float[3] y) { y = Neg(a)\n a = Abs(x) }")
    assert_close(tenon.compile(model).run({"x": random(3)})["y"], -abs(random(3)))


@pytest.mark.parametrize("dtype", ["float32", "float64", "float16", "int8", "uint64", "bool"])
def test_weights_in_typed_lists(dtype):
    values = np.array([0, 1, 100, 3]).astype(dtype)
    model = model_from("g () => (float[4] y) { y = Identity(w) }")
    kind = onnx.helper.np_dtype_to_tensor_dtype(values.dtype)
    model.graph.initializer.append(onnx.helper.make_tensor("w", kind, [4], values))
    assert_close(tenon.compile(model).run({})["y"], values, 0)


def test_external_data_in_the_layout_of_the_hugging_face_cache(tmp_path):
    model = model_from("g (float[2,8] x) => (float[] y) { y = MatMul(x, w) }", w=random(8, 70))
    blobs, snapshot = tmp_path / "blobs", tmp_path / "snapshots" / "main"
    blobs.mkdir()
    snapshot.mkdir(parents=True)
    onnx.save(model, blobs / "model.onnx", save_as_external_data=True, location="weights")
    for name, blob in [("model.onnx", "1f"), ("weights", "2e")]:
        (snapshot / name).symlink_to((blobs / name).rename(blobs / blob))
    got = tenon.compile(snapshot / "model.onnx").run({"x": random(2, 8)})["y"]
    assert_close(got, random(2, 8) @ random(8, 70))


def test_a_skip_connection_is_expected_to_fit_but_may_broadcast():
    model = model_from(
        """m (float[1,2,n] x) => (y) {
            half = MaxPool<kernel_shape=[2], strides=[2]>(x)
            quarter = MaxPool<kernel_shape=[2], strides=[2]>(half)
            sixth = MaxPool<kernel_shape=[3], strides=[3]>(half)
            y = Add(quarter, sixth) }"""
    )
    fitting, broadcasting = ({"x": random(1, 2, n)} for n in (6, 8))
    compiled = check(model, fitting, broadcasting, oracle=onnx_runtime)
    assert "broadcast" not in str(compiled.report()["memory"])
    with pytest.raises(tenon.Error, match="cannot broadcast"):
        compiled.run({"x": random(1, 2, 24)})


@pytest.mark.parametrize(
    ("formula", "expected"),
    [
        ("y = Pow(n, two)", lambda n: n**2),
        ("y = Pow(n, n)", lambda n: n**n),
        ("a = Mul(n, large) b = Mul(a, large) y = Mul(b, n)", lambda n: (n * (2**40 + 1)) ** 2),
        ("a = Mul(n, n) b = Mul(a, a) y = Mul(b, b)", lambda n: n**8),
        ("y = Add(n, most)", lambda n: n + 2**63 - 1),
    ],
)
def test_arithmetic_on_sizes_wraps_as_integers_do(formula, expected):
    text = f"g (float[k] x) => (y) {{ n = Shape(x) {formula} }}"
    model = tenon.compile(model_from(text, two=2, large=2**40 + 1, most=2**63 - 1))
    for n in (3, 13) if "Pow(n, n)" in formula else (3, 100_000):
        assert model.run({"x": random(n)})["y"].view(np.uint64).tolist() == [expected(n) % 2**64]


def test_a_constant_fault_is_an_error_only_in_a_branch_that_is_taken():
    text = """g (bool c) => (y) {
        y = If(c)<then_branch = a () => (p) { p = Gather(table, outside) },
                  else_branch = b () => (q) { q = Neg(table) }> }"""
    model = tenon.compile(model_from(text, table=np.float32([1, 2]), outside=[4, 5]))
    assert model.run({"c": np.array(False)})["y"].tolist() == [-1, -2]
    with pytest.raises(tenon.Error, match="out of range"):
        model.run({"c": np.array(True)})
