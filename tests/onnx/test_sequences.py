"""Sequences and optionals, mostly those whose contents only a run knows."""

import numpy as np
import pytest

import node_suite
import tenon
from helpers import assert_close, check, command, model_from, onnx_runtime, random

RAGGED = [random(2, 3), random(0, 3), random(4, 3), random(1, 3)]


def number(value):
    return np.array(value, np.int64)


def test_a_sequence_of_known_length():
    text = """g (float[n,3] x) => (y, count, has) {
        parts = SplitToSequence<axis=1, keepdims=0>(x)
        zero = Constant<value_int=0>()
        first = SequenceAt(parts, zero)
        rest = SequenceErase(parts, zero)
        turned = SequenceInsert(rest, first)
        scaled = SequenceMap<body = b (float[] u, float[] v) => (float[] w) { w = Mul(u, v) }>(
            turned, first)
        boxed = Optional(scaled)
        has = OptionalHasElement(boxed)
        opened = OptionalGetElement(boxed)
        count = SequenceLength(opened)
        y = ConcatFromSequence<axis=1, new_axis=1>(opened) }"""
    x = random(4, 3)
    y, count, has = tenon.compile(model_from(text)).run({"x": x}).values()
    assert_close(y, np.roll(x, -1, 1) * x[:, :1])
    assert (count, has) == (3, True)


def test_positions_that_come_with_the_run():
    model = model_from("""g (seq(float[n,3]) s, float[m,3] x, int64 i, int64 j)
        => (seq(float[n,3]) t, float[a,3] item, float[b,3] all, int64 count) {
        longer = SequenceInsert(s, x, i)
        t = SequenceErase(longer, j)
        item = SequenceAt(t, i)
        all = ConcatFromSequence<axis=0>(t)
        count = SequenceLength(t) }""")
    positions = [(0, 4), (3, 0), (-1, -1), (-4, 2)]
    runs = [{"s": RAGGED, "x": random(5, 3), "i": number(i), "j": number(j)} for i, j in positions]
    compiled = check(model, *runs, oracle=onnx_runtime)
    for change, cause in [
        ({"i": number(5)}, "position 5 is out of range for a sequence of 4"),
        ({"j": number(-6)}, "position -6 is out of range"),
        ({"s": [random(2, 3), random(2, 4)], "j": number(0)}, "differ in shape"),
        ({"s": [random(3)], "j": number(0)}, "item 0 has rank 1, not 2"),
        ({"s": [random(2, 3, dtype=np.float64)]}, '"s": item 0: expected f32, got f64'),
        ({"s": random(2, 3)}, '"s": expected a sequence'),
    ]:
        with pytest.raises(tenon.Error, match=cause):
            compiled.run(runs[0] | change)


@pytest.mark.parametrize("axis", [0, 1, -1])
@pytest.mark.parametrize(
    ("arguments", "attributes", "stacks"),
    [("x", ", keepdims=0", 1), ("x", "", 0), ("x, each", "", 0), ("x, lengths", "", 0)],
)
def test_splitting_and_joining(axis, arguments, attributes, stacks):
    model = model_from(f"""g (float[a,b,c] x, int64 each, int64[k] lengths)
        => (seq(float[]) parts, float[] y) {{
        parts = SplitToSequence<axis={axis}{attributes}>({arguments})
        y = ConcatFromSequence<axis={0 if stacks else axis}, new_axis={stacks}>(parts) }}""")
    inputs = {"x": random(5, 5, 5), "each": number(2), "lengths": number([1, 0, 4])}
    check(model, inputs, oracle=onnx_runtime)


APPENDING = """g (float[n] x, int64 trips) => (seq(float[m]) s, float[k] y) {{
    empty = SequenceEmpty()
    yes = Constant<value=bool{{1}}>()
    s = Loop<body = b (int64 i, bool c, seq(float[m]) old) => (bool d, seq(float[m]) new) {{
        d = Identity(c)
        f = Cast<to=1>(i)
        {body}
    }}>(trips, yes, empty)
    y = ConcatFromSequence<axis=0>(s) }}"""
APPENDS = {
    "fixed size": "v = Mul(x, f) new = SequenceInsert(old, v)",
    "size from data": """z = Sin(f) keep = Less(x, z) v = Compress(x, keep)
        new = SequenceInsert(old, v)""",
    "at times": """z = Sin(f) w = Cos(f) odd = Less(z, w) new = If<
        then_branch = t () => (seq(float[m]) more) { v = Add(x, f) more = SequenceInsert(old, v) },
        else_branch = e () => (seq(float[m]) same) { same = Identity(old) }>(odd)""",
    "from the last": """started = Cast<to=9>(i) v = If<
        then_branch = t () => (float[m] a) {
            back = Constant<value_int=-1>() last = SequenceAt(old, back) a = Cos(last) },
        else_branch = e () => (float[m] first) { first = Identity(x) }>(started)
        new = SequenceInsert(old, v)""",
}


@pytest.mark.parametrize("body", APPENDS.values(), ids=APPENDS)
def test_appending_in_a_loop_moves_only_the_new_item(body):
    runs = [{"x": random(64), "trips": number(trips)} for trips in (1, 40)]
    session = check(model_from(APPENDING.format(body=body)), *runs, oracle=onnx_runtime).session()

    def bytes_moved(trips):
        return sum(step.bytes for step in session.profile(runs[0] | {"trips": number(trips)}))

    assert bytes_moved(400) < 5 * bytes_moved(100)


def test_a_loop_reads_a_listed_sequence_and_replaces_items():
    model = model_from("""g (float[3,n] x, int64 trips) => (seq(float[n]) s) {
        rows = SplitToSequence<keepdims=0>(x)
        three = Constant<value_int=3>()
        yes = Constant<value=bool{1}>()
        s = Loop<body = b (int64 i, bool c, seq(float[n]) old) => (bool d, seq(float[n]) new) {
            d = Identity(c)
            at = Mod(i, three)
            u = SequenceAt(old, at)
            v = SequenceAt(rows, at)
            w = Add(u, v)
            rest = SequenceErase(old, at)
            new = SequenceInsert(rest, w, at)
        }>(trips, yes, rows) }""")
    runs = [{"x": random(3, 4), "trips": number(trips)} for trips in (0, 7)]
    check(model, *runs, oracle=onnx_runtime)


def test_mapping_items_of_differing_shapes():
    model = model_from("""g (seq(float[n,3]) s, float[3,2] w) => (seq(float[]) p, seq(int64[]) q) {
        p, q = SequenceMap<body = b (float[n,3] u, float[3,2] v) => (float[n,2] a, int64[2] z) {
            a = MatMul(u, v) z = Shape(u) }>(s, w) }""")
    w = random(3, 2)
    expected = [[item @ w for item in RAGGED], [number(item.shape) for item in RAGGED]]
    compiled = check(model, {"s": RAGGED, "w": w}, oracle=lambda *_: expected)
    assert compiled.run({"s": [], "w": w}) == {"p": [], "q": []}


OPTIONAL = """g (optional(float[n,2]) o, float[2] x) => (float[m,2] y, optional(float[n,2]) p) {
    has = OptionalHasElement(o)
    y, p = If<
        then_branch = t () => (float[m,2] a, optional(float[n,2]) b) {
            v = OptionalGetElement(o) a = Add(v, x) b = Optional(a) },
        else_branch = e () => (float[m,2] c, optional(float[n,2]) d) {
            axes = Constant<value_ints=[0]>() c = Unsqueeze(x, axes) d = Identity(o) }>(has) }"""


def test_an_optional_is_given_as_none_or_left_out():
    runs = [{"o": random(3, 2), "x": random(2)}, {"o": None, "x": random(2)}]
    compiled = check(model_from(OPTIONAL), *runs, oracle=onnx_runtime)
    assert compiled.run({"x": random(2)})["p"] is None
    assert [(info.name, info.optional) for info in compiled.inputs] == [("o", True), ("x", False)]
    opening = model_from("g (optional(float[2]) o) => (y) { y = OptionalGetElement(o) }")
    with pytest.raises(tenon.Error, match="the optional is empty"):
        tenon.compile(opening).run({})


def test_sequences_survive_saving_and_describe_themselves(tmp_path):
    path = tmp_path / "model.tenon"
    tenon.compile(model_from("g (seq(float[n,3]) s) => (t) { t = SequenceErase(s) }")).save(path)
    model = tenon.load(path)
    assert model.inputs == [("s", np.float32, ("n", 3))]
    assert [(info.kind, info.shape) for info in model.outputs] == [("sequence", ("?", 3))]
    strided = [random(3, 2).T, *RAGGED]
    assert_close(model.run({"s": strided})["t"], strided[:-1])
    assert '"s" sequence(f32[n,3])' in command("inspect", path)
    assert "from Python or C++" in command("run", path, "-o", tmp_path, status=1)
    with pytest.raises(tenon.Error, match="only a tensor of numbers"):
        model.run({"s": RAGGED}, out={"t": random(18)})


@pytest.mark.parametrize(
    "options", [{"state": {"t": "s"}}, {"donate": ["s"]}, {"alias": {"t": "x"}}, {"last": {"t": 0}}]
)
def test_options_for_tensors_refuse_a_sequence(options):
    model = model_from("g (seq(float[n]) s, float[m] x) => (t) { t = SequenceInsert(s, x) }")
    with pytest.raises(tenon.Error, match="tensor"):
        tenon.compile(model, **options)


def test_a_loop_fills_an_optional_sequence_with_items_of_two_ranks():
    case = node_suite.cases()["test_loop16_seq_none"]
    (trips, proceed, given), (expected,) = case.data_sets[0]
    model = tenon.compile(case.model)
    for start in (given, None):
        outputs = model.run({"trip_count": trips, "cond": proceed, "opt_seq": start})
        assert_close(outputs["seq_res"], expected)
