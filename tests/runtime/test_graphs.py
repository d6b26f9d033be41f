"""Files of several graphs, the variables that those share, and saved state."""

import resource
import signal

import numpy as np
import pytest

import tenon
from helpers import assert_close, model_from, onnx_runtime, random

W = random(64, 64)
ENCODER = model_from("g (float[t, 64] audio) => (keys) { keys = MatMul(audio, w) }", w=W)
DECODER = model_from(
    """g (float[1, 64] x, float[t, 64] past_keys, float[n, 64] past_own) => (y, own) {
        q = MatMul(x, w)
        own = Concat<axis=0>(past_own, q)
        a = Gemm<transB=1>(q, past_keys)
        b = ReduceSum(own)
        y = Add(a, b) }""",
    w=W,
)
STATE = {"keys": "past_keys", "own": "past_own"}
AUDIO, X = random(5, 64), random(1, 64)


def pair(**options):
    return tenon.compile({"encode": ENCODER, "decode": DECODER}, state=STATE, **options)


def counter(step="Add(total, x)", kind="float[2]", **initial):
    text = f"g (float[2] x, {kind} total) => (next, y) {{ next = {step} y = Neg(total) }}"
    return model_from(text, **initial)


@pytest.mark.parametrize("opt_level", [0, 1])
def test_one_graph_reads_what_another_has_written(opt_level, tmp_path):
    pair(opt_level=opt_level).save(tmp_path / "m.tenon")
    session = tenon.load(tmp_path / "m.tenon").session()
    own = np.zeros((0, 64), np.float32)
    for audio in (AUDIO, random(9, 64)):
        assert session.run({"audio": audio}, graph="encode") == {}
        (keys,) = onnx_runtime(ENCODER, {"audio": audio})
        for x in (X, -X / 2):
            y, own = onnx_runtime(DECODER, {"x": x, "past_keys": keys, "past_own": own})
            assert_close(session.run({"x": x}, graph="decode")["y"], y)
    session.truncate(1)
    assert_close(session.state["past_own"], own[:1])
    assert_close(session.state["past_keys"], keys)


def test_each_graph_describes_itself():
    model = pair()
    assert model.graphs == ["encode", "decode"]
    assert [port.name for port in model.inputs] == ["audio"]
    assert [port.name for port in model.graph("decode").inputs] == ["x"]
    assert {port.name: port.shape[1] for port in model.states} == {"past_keys": 64, "past_own": 64}
    assert model.graph("decode").session().run({"x": X})["y"].shape == (1, 0)


def test_a_variable_is_not_copied_and_equal_weights_are_stored_once(tmp_path):
    model = pair()
    assert [model.graph(name).report()["copies"] for name in model.graphs] == [[], []]
    big = random(512, 512)
    graphs = {
        name: model_from(f"g (float[n, 512] x) => (y) {{ p = MatMul(x, w) y = {op}(p) }}", w=big)
        for name, op in [("a", "Relu"), ("b", "Tanh")]
    }
    model = tenon.compile(graphs)
    model.save(tmp_path / "m.tenon")
    assert (tmp_path / "m.tenon").stat().st_size < 1.2 * big.nbytes
    x = random(3, 512)
    assert_close(model.run({"x": x}, graph="b")["y"], np.tanh(x @ big), 1e-4)


def test_an_initial_value_that_one_graph_gives():
    graphs = {"read": counter("Identity(total)"), "add": counter(total=np.float32([1, 2]))}
    session = tenon.compile(graphs, state={"next": "total"}).session()
    for _ in range(2):
        session.run({"x": [10, 10]}, graph="add")
        assert session.run({"x": [0, 0]}, graph="read")["y"].tolist() == [-11, -12]
        session.reset()


def test_options_go_to_the_graphs_that_have_those_names():
    model = pair(shapes={"audio": (5, 64)}, dims={"t": 5})
    assert model.inputs[0].shape == (5, 64)
    with pytest.raises(tenon.Error, match='graph "encode": dims: the model has no dimension "z"'):
        pair(dims={"z": 1})


def test_the_cache_tells_graphs_apart_by_name(monkeypatch, tmp_path):
    monkeypatch.setenv("TENON_CACHE_DIR", str(tmp_path / "cache"))
    for names in (["a", "b"], ["b", "a"]):
        graphs = dict(zip(names, [ENCODER, counter()], strict=True))
        assert tenon.compile(graphs, cache=True).graphs == names


def test_a_graph_gains_a_variant_and_the_variables_stay():
    any_rank = model_from("g (float[] v, float[2] total) => (y) { y = Mul(v, total) }")
    graphs = {"add": counter(), "scale": any_rank}
    session = tenon.compile(graphs, state={"next": "total"}).session()
    session.run({"x": [1, 2]})
    assert session.run({"v": np.float32(3)}, graph="scale")["y"].tolist() == [3, 6]


@pytest.mark.parametrize(
    ("graphs", "options", "message"),
    [
        ({}, {}, "no graph to compile"),
        ({"a": ENCODER, "": DECODER}, {}, "needs a name"),
        ({"a": ENCODER, "b": b"junk"}, {}, 'graph "b": not an ONNX model'),
        ({"a": ENCODER, "b": DECODER}, {"donate": ["x"]}, "donate is for a model of one graph"),
        ({"a": ENCODER, "b": DECODER}, {"target": "sm_80"}, "only on a CPU"),
        (
            {"a": counter(), "b": counter("Identity(total)", "float[3]")},
            {"state": {"next": "total"}},
            r'"total" is f32\[2\] in one graph, and f32\[3\] in another',
        ),
        (
            {"a": counter(total=np.float32([0, 0])), "b": counter(total=np.float32([0, 1]))},
            {"state": {"next": "total"}},
            "different initial values",
        ),
    ],
)
def test_graphs_that_cannot_share_a_file(graphs, options, message):
    with pytest.raises(tenon.Error, match=message):
        tenon.compile(graphs, **options)


def test_a_result_is_not_taken_for_a_variable_of_its_name():
    graph = tenon.Graph()
    graph.output("total", -graph.input("total", np.float32, [2]))
    with pytest.raises(
        tenon.Error, match='an input and a result with the name of the variable "total"'
    ):
        tenon.compile({"add": counter(), "negate": graph}, state={"next": "total"})


def test_an_unknown_graph_and_a_value_that_fits_only_one():
    session = pair().session()
    with pytest.raises(tenon.Error, match='no graph "x"; the model has "encode", "decode"'):
        session.run({}, graph="x")
    with pytest.raises(tenon.Error, match=r"expected f32\[t,64\], got f32\[2,3\]"):
        session.state["past_keys"] = random(2, 3)


@pytest.fixture
def saved(tmp_path):
    """A session that has run, and its saved state."""
    session = pair().session()
    session.run({"audio": AUDIO})
    session.run({"x": X}, graph="decode")
    session.save_state(tmp_path / "state")
    return session, tmp_path / "state"


def test_saved_state_goes_on_in_another_session(saved):
    first, path = saved
    second = pair(opt_level=0).session()
    second.restore_state(path)
    results = [session.run({"x": X}, graph="decode")["y"] for session in (first, second)]
    assert_close(*results)


def test_state_that_had_no_value_has_none_again(saved):
    session, path = saved
    pair().session().save_state(path)
    session.restore_state(path)
    assert session.state["past_own"].shape == (0, 64)


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda data: data[:-1], "truncated"),
        (lambda data: data[:30], "truncated"),
        (lambda data: data + b"!", "goes on after"),
        (lambda data: data[:-1] + bytes([data[-1] ^ 1]), 'checksum of "past_own"'),
        (lambda data: data[:40] + bytes([data[40] ^ 1]) + data[41:], "index"),
        (lambda data: b"", "not a file of a session's state"),
    ],
)
def test_a_damaged_file_changes_nothing(saved, damage, message):
    session, path = saved
    session.run({"x": X}, graph="decode")
    path.write_bytes(damage(path.read_bytes()))
    with pytest.raises(tenon.Error, match=message):
        session.restore_state(path)
    assert session.state["past_own"].shape == (2, 64)


def test_the_state_of_another_model_changes_nothing(saved):
    session = tenon.compile(counter(), state={"next": "total"}).session()
    session.run({"x": [1, 2]})
    with pytest.raises(tenon.Error, match='no state "past_keys"'):
        session.restore_state(saved[1])
    assert session.state["total"].tolist() == [1, 2]


def test_a_failed_save_leaves_the_old_file(saved):
    session, path = saved
    before = path.read_bytes()
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    handler = signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    resource.setrlimit(resource.RLIMIT_FSIZE, (100, limits[1]))
    try:
        with pytest.raises(tenon.Error, match="too large"):
            session.save_state(path)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        signal.signal(signal.SIGXFSZ, handler)
    assert [file.read_bytes() for file in path.parent.iterdir()] == [before]


def test_lists_in_constants_take_the_types_of_each_graphs_inputs(tmp_path):
    built = tenon.Graph()
    built.output("y", built.input("a", np.int8, [2]) * 2)
    negation = "g ({}[2] {}) => (y) {{ y = Neg({}) }}".format
    (tmp_path / "c.onnx").write_bytes(model_from(negation("int32", "c", "c")).SerializeToString())
    graphs = {"a": built, "b": model_from(negation("float", "b", "b")), "c": tmp_path / "c.onnx"}
    session = tenon.compile(graphs, constants={"a": [1, 2], "b": [3, 4], "c": [5, 6]}).session()
    assert_close(session.run({}, graph="a")["y"], np.int8([2, 4]))
    assert_close(session.run({}, graph="b")["y"], np.float32([-3, -4]))
    assert_close(session.run({}, graph="c")["y"], np.int32([-5, -6]))

    with pytest.raises(tenon.Error, match=r'graph "d".*f32'):
        tenon.compile(
            graphs | {"d": model_from(negation("float", "a", "a"))}, constants={"a": [1, 2]}
        )
    with pytest.raises(tenon.Error, match=r'graph "d": absent\.onnx: '):
        tenon.compile(graphs | {"d": "absent.onnx"}, constants={"a": [1, 2]})
