"""Tiny files that stand for huge graphs or tensors."""

import resource
import subprocess

import numpy as np
import pytest

from helpers import check, model_from, random

GIGABYTE = 1 << 30


def outcome(model, folder):
    """Compiles with little memory, and returns the message, which is empty on success."""
    content = model if isinstance(model, bytes) else model.SerializeToString()
    (folder / "m.onnx").write_bytes(content)
    result = subprocess.run(
        ["tenon", "compile", folder / "m.onnx"],
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_DATA, (GIGABYTE, GIGABYTE)),
        capture_output=True,
        text=True,
        timeout=60,
    )
    assert result.returncode in (0, 1)
    assert "memory" not in result.stderr
    assert "internal error" not in result.stderr
    return result.stderr


def functions(bodies):
    header = '<domain: "local", opset_import: ["" : 20, "local" : 1]>'
    text = " ".join(f"{header} f{i} (x) => (y) {{ {body} }}" for i, body in enumerate(bodies))
    return model_from("g (float[2] x) => (y) { y = local.f0(x) } " + text)


def test_calls_that_double_at_each_level(tmp_path):
    bodies = [f"t = local.f{i + 1}(x) y = local.f{i + 1}(t)" for i in range(20)]
    assert "expands to more than" in outcome(functions([*bodies, "y = Sin(x)"]), tmp_path)


def test_a_function_that_calls_itself(tmp_path):
    assert "nested more than 64" in outcome(functions(["y = local.f0(x)"]), tmp_path)


def test_a_function_that_is_called_from_two_depths(tmp_path):
    """The first call is shallow enough, and the second is in a branch that may not be taken."""
    first = """t = local.f35(x) c = Less(x, x) all = ReduceMax<keepdims=0>(c)
        y = If(all) <then_branch = a () => (p) { p = local.f1(t) },
                     else_branch = b () => (t) { }>"""
    bodies = [first, *(f"y = local.f{i + 1}(x)" for i in range(1, 70)), "y = Sin(x)"]
    assert "nested more than 64" in outcome(functions(bodies), tmp_path)


def test_loops_that_double_the_work_of_importing_are_refused_even_in_a_branch(tmp_path):
    body = "y20 = Sin(x20)"
    for i in reversed(range(20)):
        body = f"""y{i} = Loop(n, "", x0) <body = b (int64 i, bool go, x{i + 1}) => (go, z) {{
            {body} z = Concat<axis=0>(y{i + 1}, x{i + 1}) }}>"""
    model = model_from(f"""g (float[2] x0, int64 n, bool c) => (y) {{
        y = If(c) <then_branch = t () => (y0) {{ {body} }}, else_branch = e () => (x0) {{ }}> }}""")
    assert "expands to too many nodes" in outcome(model, tmp_path)


def test_a_long_body_is_mapped_over_a_long_list_by_a_loop():
    body = " ".join(f"v{i + 1} = Neg(v{i})" for i in range(201))
    model = model_from(f"""g (float[1000] x) => (y) {{
        items = SplitToSequence(x)
        mapped = SequenceMap<body = b (float[1] v0) => (float[1] v201) {{ {body} }}>(items)
        y = ConcatFromSequence<axis=0>(mapped) }}""")
    check(model, {"x": random(1000)}, oracle=lambda _, inputs: [-inputs["x"]])


def test_too_many_nodes(tmp_path):
    """In protobuf's wire format, since building so many nodes takes seconds."""
    graph_of_4_mib, empty_node = b"\x3a\x80\x80\x80\x02", b"\x0a\x00"
    assert "more than 2000000 nodes" in outcome(graph_of_4_mib + empty_node * 2**21, tmp_path)


@pytest.mark.parametrize(
    ("kind", "rank", "message"),
    [
        ("{}", 17, "rank 17 is above the limit of 16"),
        ("seq({})", 17, "rank 17 is above the limit of 16"),
        ("seq({})", 9, "has rank 9; the limit is 8"),
    ],
)
def test_an_input_of_too_high_a_rank(tmp_path, kind, rank, message):
    declared = kind.format(f"float[{','.join('?' * rank)}]")
    model = model_from(f"g ({declared} x, int64 i) => (y) {{ y = SequenceAt(x, i) }}")
    assert message in outcome(model, tmp_path)


@pytest.mark.parametrize(
    "body",
    [
        "c = ConstantOfShape(huge) y = Add(x, c)",
        "c = Expand(one, huge) s = Sin(c) y = Add(x, s)",
        "c = Tile(square, huge) y = MatMul(c, x)",
        "c = Range(zero, many, one) y = Add(x, c)",
        "c0 = Identity(square) "
        + " ".join(f"c{i + 1} = Concat<axis=0>(c{i}, c{i})" for i in range(34))
        + " y = Add(x, c34)",
    ],
)
def test_huge_constants_are_left_for_the_run(tmp_path, body):
    numbers = {"zero": np.float32(0), "one": np.float32(1), "many": np.float32(2e9)}
    model = model_from(
        f"g (float[n,m] x) => (y) {{ {body} }}",
        huge=[60_000, 60_000],
        square=np.ones((2, 2), np.float32),
        **numbers,
    )
    assert outcome(model, tmp_path) == ""


@pytest.mark.parametrize(
    "body",
    [
        "c = Expand(one, vast) y = Add(x, c)",
        "y = Tile(x, vast)",
        "y = Reshape(x, ones)",
        "r = Range(zero, many, unit) s = CumSum(r, zero) y = Unsqueeze(x, s)",
    ],
)
def test_impossible_sizes_are_refused(tmp_path, body):
    numbers = {"one": np.float32(1), "zero": 0, "unit": 1, "many": 2**30}
    model = model_from(
        f"g (float[1,1] x) => (y) {{ {body} }}", vast=[2**40] * 2, ones=[1] * 17, **numbers
    )
    assert 'node "' in outcome(model, tmp_path)


def test_a_long_chain_of_reshapes_that_might_copy_a_zero():
    """Sizes that mention earlier sizes several times must not grow with the depth of the model."""
    layers = "\n".join(
        f"""s{i} = Shape(x{i})
            flipped{i} = Gather(s{i}, order)
            x{i + 1} = Reshape(x{i}, flipped{i})"""
        for i in range(41)
    )
    model = model_from(f"g (float[a, b] x0) => (x41) {{ {layers} }}", order=[1, 0])
    compiled = check(model, {"x0": random(2, 3)}, {"x0": random(0, 0)})
    assert len(str(compiled.outputs)) < 10_000
