"""`tenon.Graph`: operators, control flow, variables, inlined models and mistakes."""

import operator

import numpy as np
import onnx
import pytest

import tenon
from helpers import assert_close, model_from, onnx_runtime, random

X = random(3, 4)


@pytest.fixture
def graph():
    return tenon.Graph()


@pytest.fixture
def x(graph):
    return graph.input("x", np.float32, ["batch", 4])


def results_of(graph, values, feed=None, **options):
    for i, value in enumerate(values):
        graph.output(f"y{i}", value)
    return list(tenon.compile(graph, **options).session().run(feed or {"x": X}).values())


def test_a_layer_and_a_running_total(graph, x):
    weights = random(4, 3)
    total = graph.variable("total", np.zeros(3, np.float32))
    y = graph.op("Relu", x @ graph.constant(weights))
    graph.assign(total, total + graph.op("ReduceSum", y, [0], keepdims=0))
    graph.output("y", y)
    graph.output("total", total)
    assert (y.dtype, y.shape, total.shape) == (np.float32, ("batch", 3), (3,))
    model = tenon.compile(graph)
    session = model.session()
    expected = np.maximum(X @ weights, 0)
    for runs in (1, 2):
        results = session.run({"x": X})
        assert_close(results["y"], expected)
        assert_close(results["total"], runs * expected.sum(0))
        assert_close(session.state["total"], runs * expected.sum(0))


def test_a_variable_is_updated_in_place(graph, x):
    rows = graph.variable("rows", np.zeros((1000, 4), np.float32))
    graph.assign(rows, graph.op("ScatterND", rows, graph.input("at", np.int64, ["batch", 1]), x))
    report = tenon.compile(graph).report()
    assert report["copies"] == []
    assert report["memory"]["arena_bytes"] < 1000


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64, np.int32, np.uint8])
def test_numbers_and_lists_take_the_other_operands_type(graph, dtype):
    data = np.array([1, 2, 3], dtype)
    x = graph.input("x", dtype, [3])
    names = ["add", "sub", "mul", "lt", "le", "gt", "ge", "eq", "ne"]
    names += ["truediv", "pow"] if data.dtype.kind == "f" else ["mod", "and_", "or_", "xor"]
    formulas = [lambda v, name=name: getattr(operator, name)(v, 2) for name in names]
    formulas += [lambda v, name=name: getattr(operator, name)(3, v) for name in names]
    formulas += [lambda v: data * v, lambda v: (v > 1) & ~(v > 2)]
    got = results_of(graph, [formula(x) for formula in formulas] + [x + [4, 5, 6]], {"x": data})  # noqa: RUF005
    for result, expected in zip(got, [f(data) for f in formulas] + [data + data + 3], strict=True):
        assert result.dtype == expected.dtype
        assert_close(result, expected)


def test_operands_and_attributes_of_every_kind(graph, x):
    row = tenon.TensorType(np.float32, [4])
    body = tenon.Subgraph([row, row], lambda total, item: (total + item, total + item))
    words = graph.op("Constant", value_strings=["a", "b"])
    nothing = graph.op("Optional", type=row)
    cases = [
        (graph.op("Clip", x, None, 1), np.minimum(X, 1)),
        (graph.op("Where", x > 0, 1, x), np.where(X > 0, 1, X)),
        (graph.op("LeakyRelu", x, alpha=2), np.where(X > 0, X, 2 * X)),
        (graph.op("Resize", x, None, [1, 2], mode="nearest"), X.repeat(2, 1)),
        (graph.op("Transpose", x, perm=(1, 0)), X.T),
        (graph.op("Cast", x, to=np.int8), X.astype(np.int8)),
        (graph.op("ConstantOfShape", [2], value=np.int32([7])), np.int32([7, 7])),
        (graph.op("ai.onnx.ml.Scaler", x, offset=[1], scale=[0.5]), (X - 1) / 2),
        (graph.op("TopK", x, [1], outputs=2)[1], X.argmax(1)[:, None]),
        (graph.op("Scan", [0.0] * 4, x, body=body, num_scan_inputs=1, outputs=2)[1], X.cumsum(0)),
        (words == "b", np.array([False, True])),
        (graph.op("OptionalHasElement", nothing), np.array(False)),
        (graph.op("SequenceAt", graph.op("SequenceConstruct", x, -x), 1), -X),
        (
            graph.op("Reshape", x, graph.op("Cast", graph.op("Sqrt", [144.0]), to=np.int64)),
            X.ravel(),
        ),
    ]
    for got, (_, expected) in zip(results_of(graph, [v for v, _ in cases]), cases, strict=True):
        assert_close(got, expected)


def test_outputs_may_take_the_names_of_inputs(graph):
    a, b = graph.input("a", np.int64, []), graph.input("b", np.int64, [])
    graph.output("a", b)
    graph.output("b", a - b)
    assert tenon.compile(graph).run({"a": 5, "b": 2}) == {"a": 2, "b": 3}
    assert tenon.compile(graph, constants={"b": 1}).run({"a": 5}) == {"a": 1, "b": 4}


def test_a_loop_with_a_condition_that_collects_and_assigns(graph):
    steps = graph.variable("steps", 0)

    def collatz(i, n):
        graph.assign(steps, steps + 1)
        return graph.if_else(n % 2 == 0, lambda: n / 2, lambda: 3 * n + 1), n + 100 * i

    last, seen = graph.loop(None, graph.input("n", np.int64, []), collatz, lambda n: n != 1)
    got = results_of(graph, [last, seen, steps], {"n": 5})
    assert [value.tolist() for value in got] == [1, [5, 116, 208, 304, 402], 5]


def test_branches_that_return_literals_or_differ_in_rank(graph, x):
    total = graph.op("ReduceSum", x, keepdims=0)
    clipped, sign = graph.if_else(total < 0, lambda: (0, -1), lambda: (total, 0.5))
    either = graph.if_else(total < 0, lambda: total, lambda: x)
    for i, value in enumerate([clipped, sign, either * 2]):
        graph.output(f"y{i}", value)
    model = tenon.compile(graph)
    for data, expected in [(abs(X), [abs(X).sum(), 0.5]), (-abs(X), [0, -1])]:
        *numbers, doubled = model.run({"x": data}).values()
        assert_close(np.stack(numbers), np.float32(expected))
        assert_close(doubled, np.asarray(2 * (data if data.sum() > 0 else data.sum())))


def test_a_loop_that_carries_a_sequence(graph, x):
    empty = graph.op("SequenceEmpty", dtype=np.float32)
    items = graph.loop(2, empty, lambda _, items: graph.op("SequenceInsert", items, x))
    assert items.dtype == np.float32
    (joined,) = results_of(graph, [graph.op("ConcatFromSequence", items, axis=0)])
    assert_close(joined, np.concatenate([X, X]))


def test_a_variable_that_grows(graph, x):
    seen = graph.variable("seen", np.zeros((0, 4), np.float32), ["n", 4])
    graph.loop(2, [], lambda _: graph.assign(seen, graph.op("Concat", seen, x, axis=0)))
    session = tenon.compile(graph).session()
    for rows in (X, X[:1]):
        session.run({"x": rows})
    assert_close(session.state["seen"], np.concatenate([X, X, X[:1], X[:1]]))


def scaled(step, opset, **weights):
    return model_from(
        f"""g (float[n, 4] x) => (y) {{ t = MatMul(x, w) u = local.f(t) y = Softmax<axis=0>(u) }}
        <domain: "local", opset_import: ["" : {opset}]> f (a) => (b) {{ b = {step}(a) }}""",
        opset=opset,
        **weights,
    )


@pytest.mark.parametrize("cache", [False, True])
def test_inlined_models_keep_their_opsets_functions_names_and_data(graph, x, tmp_path, cache):
    models = [scaled("Neg", 11, w=random(4, 4)), scaled("Tanh", 20, w=random(4, 4, seed=1))]
    graph.constant(1.0, name="w")
    value, expected = x, X
    for model in [*models, models[0]]:
        (expected,) = onnx_runtime(model, {"x": expected * 9})
        (tmp_path / "data").unlink(missing_ok=True)
        copy = onnx.load_from_string(model.SerializeToString())
        where = {"save_as_external_data": True, "location": "data", "size_threshold": 0}
        onnx.save(copy, tmp_path / "m.onnx", **where)
        value = graph.call(tmp_path / "m.onnx", {"x": value * 9})["y"]
    assert_close(results_of(graph, [value], cache=cache)[0], expected)


def test_an_inlined_model_with_strings_and_a_default(graph):
    model = model_from(
        "g (string[2] s, string[1] end) => (y) { y = StringConcat(s, end) }",
        end=np.array(["!"], object),
    )
    once = graph.call(model, {"s": graph.input("s", str, [2])})["y"]
    twice = graph.call(model, {"s": once, "end": ["?"]})["y"]
    assert results_of(graph, [twice], {"s": ["a", "b"]})[0].tolist() == ["a!?", "b!?"]


def test_a_run_checks_the_sizes_that_an_inlined_model_fixes(graph, x):
    model = model_from("g (float[3, 4] x) => (y) { y = Neg(x) }")
    graph.output("y", graph.call(model, {"x": x})["y"])
    compiled = tenon.compile(graph)
    assert_close(compiled.run({"x": X})["y"], -X)
    with pytest.raises(tenon.Error):
        compiled.run({"x": X[:2]})


def escaped(graph, x):
    kept = []
    graph.if_else(True, lambda: kept.append(x + 1))
    return kept[0] * 2


def assigned_before_a_mistake(graph, x, total):
    graph.loop(2, [], lambda _: (graph.assign(total, total + 1), x + np.int32(1)))


NEGATION = model_from("g (float[n, 5] x) => (y) { y = Neg(x) }")
UNKNOWN = model_from("g (float[n, 4] x) => (y) { y = local.Odd(x) }")
MISTAKES = {
    r"Add\(f32\[batch,4\], f32\[5\]\): cannot broadcast": lambda g, x, v: x + random(5),
    r"Mul\(f32\[batch,4\], i64\[4\]\)": lambda g, x, v: x * np.arange(4),
    r"MatMul\(f32\[batch,4\], f32\[3,4\]\)": lambda g, x, v: x @ X,
    r"Rellu\(f32\[batch,4\]\): there is no such": lambda g, x, v: g.op("Rellu", x),
    "attribute axes is not supported": lambda g, x, v: g.op("Relu", x, axes=[0]),
    "attribute axis: it cannot be": lambda g, x, v: g.op("Softmax", x, axis={}),
    "output 1 is not supported": lambda g, x, v: g.op("Relu", x, outputs=2),
    "i64 cannot represent 0.5": lambda g, x, v: v * 0.5,
    "u8 cannot represent -1": lambda g, x, v: g.constant(1, np.uint8) + -1,
    "another graph": lambda g, x, v: x + tenon.Graph().constant(1.0),
    "outside the branch": lambda g, x, v: escaped(g, x),
    "has that name already": lambda g, x, v: g.input("v", np.float32, []),
    "the size -1": lambda g, x, v: g.input("z", np.float32, [-1]),
    "only a variable": lambda g, x, v: g.assign(x, x),
    r"i64\[2\] does not fit i64\[\]": lambda g, x, v: g.assign(v, [1, 2]),
    "must be one bool": lambda g, x, v: g.if_else(x > 0, lambda: x, lambda: x),
    r"return \(f32\[batch,4\]\) and \(i64": lambda g, x, v: g.if_else(v > 0, lambda: x, lambda: v),
    "inside a branch": lambda g, x, v: g.if_else(v > 0, lambda: g.output("z", x)),
    "its body returns 0": lambda g, x, v: g.loop(2, x, lambda i, c: None),
    r"loop\(f32\[batch,4\]\)": lambda g, x, v: g.loop(2, x, lambda i, c: i),
    r"Add\(f32\[batch,4\], i32\[\]\)": assigned_before_a_mistake,
    "only a run knows": lambda g, x, v: bool(v > 0),
    r"f32\[batch,4\] does not fit f32\[n,5\]": lambda g, x, v: g.call(NEGATION, {"x": x}),
    'no input "z"': lambda g, x, v: g.call(NEGATION, {"z": x}),
    "it is missing": lambda g, x, v: g.call(NEGATION, {}),
    "unsupported operators: local.Odd": lambda g, x, v: g.call(UNKNOWN, {"x": x}),
}


def test_a_mistake_is_reported_at_once_and_leaves_the_graph_usable(graph, x):
    v = graph.variable("v", 7)
    for message, mistake in MISTAKES.items():
        with pytest.raises(tenon.Error, match=message):
            mistake(graph, x, v)
    y, count = results_of(graph, [x + 1, v])
    assert_close(y, X + 1)
    assert count == 7
