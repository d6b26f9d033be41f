"""If, Loop and Scan, against ONNX Runtime, whose loops follow the specification's shapes."""

import numpy as np
import pytest
from onnx import TensorProto
from onnx.helper import make_tensor_value_info

import tenon
from helpers import check, model_from, onnx_runtime, random


def copies(compiled):
    return [copy["reason"] for copy in compiled.report()["copies"]]


def loop_model(body, results="float[] y", outputs="float[] next", **weights):
    names = ", ".join(result.split()[-1] for result in results.split(", "))
    return model_from(
        f"""g (float[n,4] x, int64 trips) => ({results}) {{
            start = Neg(x)
            {names} = Loop(trips, yes, start) <body = b (int64 i, bool c, float[] v)
                => (bool go, {outputs}) {{ {body} }}> }}""",
        yes=True,
        **weights,
    )


def check_loop(model, trips=(0, 1, 2, 5)):
    runs = [{"x": random(n, 4), "trips": np.array(t)} for t in trips for n in (3, 40)]
    return check(model, *runs, oracle=onnx_runtime)


def test_a_carried_value_is_updated_in_place():
    assert copies(check_loop(loop_model("go = Identity(c) next = Add(v, x)"))) == []


def test_a_carried_value_that_needs_two_buffers_is_not_copied_between_iterations():
    compiled = check_loop(loop_model("go = Identity(c) next = MatMul(v, w)", w=random(4, 4)))
    steps = compiled.session().profile({"x": random(3, 4), "trips": np.array(9)})
    assert [step.kind for step in steps].count("copy") <= 1


def copied_bytes(compiled, trips):
    steps = compiled.session().profile({"x": random(3, 4), "trips": np.array(trips)})
    return sum(step.bytes for step in steps if step.kind == "copy")


@pytest.mark.parametrize("axis", [0, 1])
def test_a_carried_value_grows_without_being_copied(axis):
    compiled = check_loop(
        loop_model(f"go = Identity(c) r = Relu(x) next = Concat<axis={axis}>(v, r)"), (0, 1, 2, 70)
    )
    assert copied_bytes(compiled, 200) <= 2 * copied_bytes(compiled, 100)


@pytest.mark.parametrize("condition", ["Identity(c)", "Less(i, two)"])
def test_scan_outputs(condition):
    body = f"go = {condition} next = Add(v, x) item = Relu(next)"
    model = loop_model(body, "float[] y, float[] all", "float[] next, float[] item", two=2)
    check_loop(model, (1, 2, 5))


def test_a_loop_that_ends_on_its_data():
    body = "a = Abs(v) next = Add(a, a) m = ReduceMax<keepdims=0>(next) go = Less(m, limit)"
    model = loop_model(
        body, "float[] y, float[] all", "float[] next, float[] m", limit=np.float32(99)
    )
    check_loop(model, (1, 2**62))


def test_nested_loops_and_branches():
    body = """go = Identity(c)
        next = Loop(i, yes, v) <body = inner (int64 j, bool d, float[] u) => (bool on, float[] t) {
            on = Identity(d)  rest = Mod(j, two)  odd = Cast<to=9>(rest)
            t = If(odd) <
                then_branch = p () => (float[] s) {
                    at = Reshape(j, cell) s = ScatterND<reduction="add">(u, at, row) },
                else_branch = q () => (float[] same) { same = Identity(u) }> }>"""
    model = loop_model(body, two=2, cell=[1, 1], row=random(1, 4))
    assert copies(check_loop(model, (0, 1, 4))) == []


SCAN = """g (float[2,4] h, float[n,2,4] xs) => (float[] last, float[] ys) {{
    start = Neg(h)
    last, ys = Scan<num_scan_inputs=1, {} body = b (float[] v, float[] x)
        => (float[] next, float[] y) {{ next = Add(v, x) y = Relu(next) }}>(start, xs) }}"""


@pytest.mark.parametrize(
    "attributes",
    ["", "scan_input_directions=[1],", "scan_output_directions=[1], scan_output_axes=[1],"],
)
def test_scan(attributes):
    runs = [{"h": random(2, 4), "xs": random(n, 2, 4)} for n in (1, 6)]
    compiled = check(model_from(SCAN.format(attributes)), *runs, oracle=onnx_runtime)
    if "output" not in attributes:
        assert copies(compiled) == []


def test_scan_at_opset_8_has_a_batch_axis():
    model = model_from(
        """g (float[b,4] h, float[b,n,4] xs) => (float[] last, float[] ys) {
            last, ys = Scan<num_scan_inputs=1, directions=[1], body = s (float[4] v, float[4] x)
                => (float[4] next, float[4] y) { next = Add(v, x) y = Relu(next) }>("", h, xs) }""",
        opset=8,
        ir_version=4,
    )
    runs = [{"h": random(b, 4), "xs": random(b, 5, 4)} for b in (1, 3)]
    check(model, *runs, oracle=onnx_runtime)

    model.graph.node[0].input[0] = "lengths"
    model.graph.input.append(make_tensor_value_info("lengths", TensorProto.INT64, ["b"]))
    check(model, runs[1] | {"lengths": np.array([2, 5, 1])}, oracle=onnx_runtime)


def test_branches_with_different_sizes():
    model = model_from(
        """g (float[n,4] x, bool flag) => (float[] y) {
            r = If(flag) <then_branch = t () => (float[] a) { a = Concat<axis=0>(x, x) },
                          else_branch = e () => (float[] b) { b = Transpose(x) }>
            y = Neg(r) }"""
    )
    runs = [{"x": random(3, 4), "flag": np.array(flag)} for flag in (True, False)]
    check(model, *runs)


def test_a_failure_inside_a_loop_leaves_the_model_usable():
    body = "go = Identity(c) r = Gather(x, i) next = Add(v, r)"
    compiled = check_loop(loop_model(body), (3,))
    with pytest.raises(tenon.Error, match="out of range"):
        compiled.run({"x": random(3, 4), "trips": np.array(4)})
    assert compiled.run({"x": random(3, 4), "trips": np.array(3)})["y"].shape == (3, 4)


def squeeze_if_one(result, source):
    """As TorchScript exports `squeeze(-1)`."""
    return f"""
        {result}_shape = Shape<start=-1>({source})  {result}_is_one = Equal({result}_shape, one)
        {result} = If({result}_is_one) <
            then_branch = t () => (float[] squeezed) {{ squeezed = Squeeze({source}, last) }},
            else_branch = e () => (float[] same) {{ same = Identity({source}) }}>"""


def squeezing_model(rest):
    graph = f"g (float[2,m,n] x) => (float[] y) {{ {squeeze_if_one('a', 'x')} {rest} }}"
    return model_from(graph, one=[1], last=[-1], rows=[2, -1], w=random(3, 2))


def test_users_move_into_branches_until_the_ranks_agree():
    model = squeezing_model(
        f"""s = Softmax(a) {squeeze_if_one("b", "s")} axes = Constant<value_ints=[1]>()
            r = Reshape(b, rows) sum = ReduceMax(r, axes) y = MatMul(w, sum)"""
    )
    runs = [{"x": random(2, m, n)} for m in (1, 3) for n in (1, 4)]
    steps = check(model, *runs, oracle=onnx_runtime).report()["steps"]
    assert sum("y" in step["nodes"] and step["kind"] == "matmul" for step in steps) == 1


def test_a_user_that_fits_one_branch_fails_only_when_the_other_is_taken():
    model = model_from(
        """g (float[2,5] x, bool flag) => (float[] y) {
            a = If(flag) <then_branch = t () => (float[] same) { same = Identity(x) },
                          else_branch = e () => (float[] more) { more = Unsqueeze(x, zero) }>
            y = Gemm(w, a) }""",
        zero=[0],
        w=random(3, 2),
    )
    compiled = check(model, {"x": random(2, 5), "flag": np.array(True)})
    with pytest.raises(tenon.Error, match=r'"y" \(Gemm\)'):
        compiled.run({"x": random(2, 5), "flag": np.array(False)})
