"""Ranks that depend on the run: variants where shapes decide, and forks where data does."""

import itertools
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnx
import pytest

import tenon
from helpers import assert_close, check, command, model_from, onnx_runtime, random, step_kinds

PRODUCT = model_from("g (float[] x) => (y) { p = MatMul(x, w) y = Relu(p) }", w=random(3, 2))
SQUEEZE = model_from("g (float[a, 1, b] x) => (y) { s = Squeeze(x) y = Neg(s) }")


def agree(model, *feeds, **options):
    return check(model, *feeds, oracle=onnx_runtime, **options)


def saved(model, folder):
    model.save(folder / "model.tenon")
    return tenon.load(folder / "model.tenon")


def test_an_input_without_a_rank_takes_any():
    model = agree(PRODUCT, *({"x": random(*[2] * rank, 3)} for rank in range(7)))
    assert model.inputs[0].shape is None
    assert model.outputs[0].shape is None


def test_a_saved_file_has_the_likely_ranks_and_says_how_to_add_another(tmp_path):
    loaded = saved(tenon.compile(PRODUCT), tmp_path)
    for shape in [(5, 3), (2, 5, 3), (1, 2, 5, 3)]:
        assert loaded.run({"x": random(*shape)})["y"].shape == (*shape[:-1], 2)
    with pytest.raises(tenon.Error, match=r'again with \{"x": \[3\]\} in the `variants` option'):
        loaded.run({"x": random(3)})
    loaded = saved(tenon.compile(PRODUCT, variants=[{"x": [3]}]), tmp_path)
    assert loaded.run({"x": random(3)})["y"].shape == (2,)


def test_a_variant_that_a_run_has_added_is_saved(tmp_path):
    model = tenon.compile(SQUEEZE)
    model.run({"x": random(4, 1, 1)})
    assert saved(model, tmp_path).run({"x": random(7, 1, 1)})["y"].shape == (7,)


def test_the_command_line_adds_variants(tmp_path):
    source, file, x = tmp_path / "m.onnx", tmp_path / "m.tenon", tmp_path / "x.npy"
    onnx.save(PRODUCT, source)
    np.save(x, random(3))
    run = ["--input", f"x={x}", "-o", tmp_path / "out"]
    command("compile", source, "-o", file)
    assert "--variant" in command("run", file, *run, status=1)
    command("compile", source, "-o", file, "--variant", '{"x": [3]}')
    command("run", file, *run)
    command("run", source, *run)
    assert "agrees" in command("verify", source, "--input", f"x={x}")
    assert "--shape" in command("bench", source, status=1)
    assert "shapes by name" in command("compile", source, "--variant", "x=3", status=2)


@pytest.mark.parametrize(
    ("shapes", "message"),
    [
        ({"z": [1]}, 'variants: the model has no input "z"'),
        ({"x": [1, 2, 3]}, r"does not fit f32\[a,1,b\]"),
        ({"x": [-1, 1, 3]}, "the size -1 is outside"),
    ],
)
def test_bad_variants(shapes, message):
    with pytest.raises(tenon.Error, match=message):
        tenon.compile(SQUEEZE, variants=[shapes])


def test_a_rank_that_the_model_cannot_take_fails_only_its_run():
    model = tenon.compile(PRODUCT)
    with pytest.raises(tenon.Error, match="MatMul"):
        model.run({"x": np.float32(1)})
    assert model.run({"x": random(3)})["y"].shape == (2,)


def test_inputs_that_need_different_ranks():
    text = "g (float[] x, float[] b) => (y) { y = Conv(x, w, b) }"
    agree(model_from(text, w=random(2, 3, 1, 1)), {"x": random(1, 3, 4, 4), "b": random(2)})


def test_a_model_that_fits_no_likely_rank_asks_for_a_shape():
    model = model_from("g (float[] x) => (y) { y = Transpose<perm=[6,5,4,3,2,1,0]>(x) }")
    with pytest.raises(tenon.Error, match=r'"x" declares no rank.*--variant'):
        tenon.compile(model)
    agree(model, {"x": random(1, 2, 1, 2, 3, 1, 2)}, variants=[{"x": [1] * 7}])


def test_squeeze_without_axes(tmp_path):
    feeds = [{"x": random(a, 1, b)} for a, b in itertools.product([3, 1, 0], repeat=2)]
    agree(SQUEEZE, *feeds)
    assert saved(tenon.compile(SQUEEZE), tmp_path).run(feeds[3])["y"].shape == (3,)


def test_squeeze_in_a_model_that_makes_sense_only_for_a_batch_of_one():
    text = "g (float[n, 2, 3] x) => (y) { s = Squeeze(x) y = Transpose<perm=[1,0]>(s) }"
    agree(model_from(text), {"x": random(1, 2, 3)})


def test_an_added_variant_keeps_the_constants_as_they_were_given():
    factor = np.float32([2])
    text = "g (float[a, b] x, float[1] k) => (y) { s = Squeeze(x) y = Mul(s, k) }"
    model = tenon.compile(model_from(text), constants={"k": factor})
    factor[0] = 5
    assert model.run({"x": np.ones((2, 1), np.float32)})["y"].tolist() == [2, 2]


def test_a_session_keeps_its_state_when_a_variant_is_added():
    text = """g (float[] x, float[n] seen) => (next) {
        row = Reshape(x, flat) next = Concat<axis=0>(seen, row) }"""
    session = tenon.compile(model_from(text, flat=[-1]), state={"next": "seen"}).session()
    inputs = [random(*[2] * rank) for rank in (2, 1, 6, 2, 0)]
    for x in inputs:
        session.run({"x": x})
    assert_close(session.state["seen"], np.concatenate([x.ravel() for x in inputs]))


def test_threads_that_need_variants_at_once():
    model = tenon.compile(PRODUCT)
    inputs = [random(*[2] * rank, 3) for rank in (0, 4, 5, 1)] * 4
    with ThreadPoolExecutor(8) as pool:
        results = list(pool.map(lambda x: model.run({"x": x})["y"], inputs))
    assert_close(results, [onnx_runtime(PRODUCT, {"x": x})[0] for x in inputs])


@pytest.mark.parametrize(
    "node",
    [
        "ReduceSum<keepdims=0>(x, list)",
        "ReduceMax<keepdims=1>(x, list)",
        "Unsqueeze(x, list)",
    ],
)
@pytest.mark.parametrize("source", ["list = Identity(axes)", "list = Compress(axes, all)"])
def test_a_number_of_axes_that_varies(node, source):
    text = f"g (float[2, 3, 4] x, int64[k] axes, bool[k] all) => (y) {{ {source} y = {node} }}"
    feeds = [
        {"x": random(2, 3, 4), "axes": np.int64(axes), "all": np.ones(len(axes), bool)}
        for axes in ([1], [2, 0], [0, 1, 2], [-1], [])
    ]
    agree(model_from(text), *feeds)


def test_a_shape_whose_length_varies():
    model = model_from("g (float[12] x, int64[k] to) => (y) { y = Reshape(x, to) }")
    agree(model, *({"x": random(12), "to": np.int64(to)} for to in ([12], [3, -1], [2, 1, 2, 3])))


MAYBE_SQUEEZED = """If(c)<then_branch = a () => (p) { p = Squeeze(x, one) },
                          else_branch = b () => (q) { q = Identity(x) }>"""
BOTH_WAYS = [{"c": np.array(c), "x": random(2, 1, 4)} for c in (True, False)]


def test_branches_that_differ_in_rank_at_an_output():
    text = (
        f"g (bool c, float[n, 1, 4] x) => (y, z) {{ s = {MAYBE_SQUEEZED} y = Tanh(s) z = Neg(x) }}"
    )
    model = agree(model_from(text, one=[1]), *BOTH_WAYS)
    assert [port.shape for port in model.outputs] == [None, ("n", 1, 4)]
    for feed, shape in zip(BOTH_WAYS, [(2, 4), (2, 1, 4)], strict=True):
        out = np.empty(shape, np.float32)
        model.run(feed, out={"y": out})
        assert_close(out, np.tanh(feed["x"]).reshape(shape))


def test_several_ranks_leave_a_branch_and_are_read_outside():
    text = f"""g (bool outer, bool c, float[2, 1, 4] x) => (y, shape) {{
        s = If(outer)<then_branch = t () => (u) {{ u = {MAYBE_SQUEEZED} }},
                      else_branch = e () => (v) {{ v = ReduceSum<keepdims=0>(x) }}>
        y = Add(s, s)
        shape = Shape(s) }}"""
    feeds = [feed | {"outer": np.array(outer)} for feed in BOTH_WAYS for outer in (True, False)]
    agree(model_from(text, one=[1]), *feeds)


def test_state_cannot_vary_in_rank():
    text = f"g (bool c, float[1, 1, 4] x) => (y) {{ y = {MAYBE_SQUEEZED} }}"
    session = tenon.compile(model_from(text, one=[1]), state={"y": "x"}).session()
    session.run({"c": np.array(False)})
    with pytest.raises(tenon.Error, match='"y" must always have rank 3, and here it has 2'):
        session.run({"c": np.array(True)})


def test_squeezing_a_size_that_depends_on_data():
    text = "g (float[n] x) => (y) { found = NonZero(x) at = Squeeze(found) y = Gather(x, at) }"
    agree(model_from(text), *({"x": np.float32(x)} for x in ([0, 2, 3], [0, 2, 0], [0, 0])))


def loop(body, header="float[t, 3] x", trips="Gather(shape, zero)", results="next", **weights):
    text = f"""g ({header}) => (y) {{
        shape = Shape(x)
        trips = {trips}
        y = Loop(trips, "", start)<body = b (int64 i, bool c, carried) => (c2, {results}) {{
            c2 = Identity(c) {body} }}> }}"""
    return model_from(text, zero=0, first=[0], **weights)


LENGTHS = [{"x": random(t, 3)} for t in (4, 1, 0)]


def test_a_carried_value_that_gains_rank():
    agree(loop("row = Gather(x, i) next = Add(carried, row)", start=np.float32(0)), *LENGTHS)


def test_a_carried_value_that_gains_rank_each_time():
    model = agree(loop("next = Unsqueeze(carried, first)", start=np.float32(7)), *LENGTHS)
    with pytest.raises(tenon.Error, match="rank"):
        model.run({"x": random(17, 3)})


@pytest.mark.parametrize("seed", [(0, 3), (0, 0), (0, 5)])
def test_a_concat_onto_an_empty_seed(seed):
    body = "row = Gather(x, i) item = Unsqueeze(row, first) next = Concat<axis=0>(carried, item)"
    agree(loop(body, start=np.zeros(seed, np.float32)), *LENGTHS)


def test_a_seed_that_is_not_empty_must_fit():
    body = "row = Gather(x, i) item = Unsqueeze(row, first) next = Concat<axis=0>(carried, item)"
    with pytest.raises(tenon.Error, match="cannot join"):
        tenon.compile(loop(body, start=random(1, 5))).run(LENGTHS[0])


def test_a_slice_at_the_counter_as_a_bound():
    body = """at = Unsqueeze(i, first) after = Add(at, one) from = Slice(order, at, after)
        to = Add(from, one) row = Slice(x, from, to, first) next = Add(carried, row)"""
    header = "float[t, 3] x, int64[t] order"
    model = loop(body, header, start=random(1, 3), one=[1])
    agree(model, {"x": random(3, 3), "order": np.int64([2, 0, 0])})


def test_a_short_loop_that_builds_a_shape_is_unrolled():
    text = """g (float x) => (y, totals) {
        shape, totals = Loop(three, "", one)<body = b (int64 i, bool c, old) => (c2, next, total) {
            c2 = Identity(c)
            next = Concat<axis=0>(old, two)
            grown = Expand(x, next)
            total = ReduceSum<keepdims=0>(grown) }>
        y = Expand(x, shape) }"""
    model = agree(model_from(text, three=3, one=[1], two=[2]), {"x": np.array(2, np.float32)})
    assert model.outputs[0].shape == (1, 2, 2, 2)
    assert not {"If", "Loop"} & set(step_kinds(model))


def test_an_item_of_a_sequence_in_a_shape():
    """As PyTorch exports repeat_interleave."""
    text = """g (float[t, 2] x, int64[t] times) => (y) {
        count = Shape(times)
        ones = ConstantOfShape<value = int64[1] {1}>(count)
        counts = SplitToSequence(times, ones)
        rows = SplitToSequence(x, ones)
        trips = Size(times)
        none = SequenceEmpty()
        parts = Loop(trips, "", none)<body = b (int64 i, bool c, so_far) => (c2, next) {
            c2 = Identity(c)
            k = SequenceAt(counts, i)
            row = SequenceAt(rows, i)
            to = Concat<axis=0>(k, two)
            repeated = Expand(row, to)
            next = SequenceInsert(so_far, repeated) }>
        y = ConcatFromSequence<axis=0>(parts) }"""
    agree(model_from(text, two=[2]), {"x": random(3, 2), "times": np.int64([2, 1, 3])})


@pytest.mark.parametrize(
    ("node", "lists"),
    [
        ("Pad(x, a)", [[1, 0, 0, 2, 0, 1]]),
        ("Tile(x, a)", [[1, 2, 2]]),
        ("GatherND(x, a)", [[1], [1, 2, 0], [0, 2]]),
        ("ScatterND(x, a, zero)", [[1, 2, 0]]),
    ],
)
def test_lists_whose_length_only_a_search_finds(node, lists):
    text = f"g (float[2, 3, 4] x, int64[?] a) => (y) {{ y = {node} }}"
    feeds = [{"x": random(2, 3, 4), "a": np.int64(entries)} for entries in lists]
    agree(model_from(text, zero=np.float32(0)), *feeds)


def test_items_of_any_rank():
    text = """g (seq(float[]) items, int64 i) => (y, mapped) {
        item = SequenceAt(items, i)
        y = Neg(item)
        mapped = SequenceMap<body = b (a) => (float[] r) { r = Abs(a) }>(items) }"""
    items = [random(2), random(), random(2, 1, 3), random(0, 2)]
    items = [np.asarray(item) for item in items]
    agree(model_from(text), *({"items": items, "i": np.array(i)} for i in range(4)))


def test_joining_items_of_any_rank():
    model = model_from("g (seq(float[]) items) => (y) { y = ConcatFromSequence<axis=0>(items) }")
    agree(model, {"items": [random(2), random(3)]}, {"items": [random(2, 3), random(1, 3)]})


def test_a_loop_that_never_runs_may_have_any_body():
    model = loop("next = Reshape(carried, five)", trips="Identity(zero)", start=random(2), five=[5])
    agree(model, LENGTHS[0])
