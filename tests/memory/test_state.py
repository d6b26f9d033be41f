"""Sessions: state that is replaced, state that grows, and runs that fail."""

import numpy as np
import pytest

import tenon
from helpers import assert_close, model_from, random, reference

STATE = {"present.*": "past.*"}
PAST = 'float[batch,2,length,4] "past.k", float[batch,2,length,4] "past.v"'
RESULTS = 'float[] y, float[] "present.k", float[] "present.v"'
PROJECT = """
    e = Gather(table, ids)
    heads = Reshape(e, split)
    q = Transpose<perm=[0,2,1,3]>(heads)
    kf = MatMul(e, wk)  kh = Reshape(kf, split)  k = Transpose<perm=[0,2,1,3]>(kh)
    vf = MatMul(e, wv)  vh = Reshape(vf, split)  v = Transpose<perm=[0,2,1,3]>(vh)"""
ATTEND = """
    kt = Transpose<perm=[0,1,3,2]>({k})  s = MatMul(q, kt)  p = Softmax(s)  {y} = MatMul(p, {v})"""
WEIGHTS = {"table": random(9, 8), "wk": random(8, 8), "wv": random(8, 8, seed=1)}
WEIGHTS["split"] = np.array([0, 0, 2, 4])


def decoder():
    return model_from(
        f"""g (int64[batch,n] ids, {PAST}) => ({RESULTS}) {{ {PROJECT}
            "present.k" = Concat<axis=2>("past.k", k)  "present.v" = Concat<axis=2>("past.v", v)
            {ATTEND.format(k='"present.k"', v='"present.v"', y="y")} }}""",
        **WEIGHTS,
    )


def merged_decoder():
    """One branch has a past and the other has none, as Optimum exports them."""
    return model_from(
        f"""g (int64[batch,n] ids, {PAST}, bool[1] cached) => ({RESULTS}) {{
            y, "present.k", "present.v" = If(cached) <
              then_branch = t () => (float[] a, float[] ak, float[] av) {{ {PROJECT}
                ak = Concat<axis=2>("past.k", k)  av = Concat<axis=2>("past.v", v)
                {ATTEND.format(k="ak", v="av", y="a")} }},
              else_branch = f () => (float[] b, float[] k, float[] v) {{ {PROJECT}
                {ATTEND.format(k="k", v="v", y="b")} }}> }}""",
        **WEIGHTS,
    )


class Pair:
    """A session, and the reference with its state fed back by hand."""

    def __init__(self, model, batch=2, **options):
        self.model, self.batch = model, batch
        self.compiled = tenon.compile(model, state=STATE, **options)
        self.session = self.compiled.session()
        self.past = {name: np.zeros((batch, 2, 0, 4), np.float32) for name in self.session.state}
        self.generator = np.random.default_rng(0)

    def step(self, length, **more):
        inputs = {"ids": self.generator.integers(9, size=(self.batch, length)), **more}
        y, *present = reference(self.model, inputs | self.past)
        self.past = dict(zip(["past.k", "past.v"], present, strict=True))
        assert_close(self.session.run(inputs)["y"], y, 1e-4)
        self.check_state()

    def check_state(self):
        for name, expected in self.past.items():
            assert_close(self.session.state[name], expected)


def real_copies(compiled):
    return [copy for copy in compiled.report()["copies"] if not copy["layout_change"]]


@pytest.mark.parametrize("opt_level", [0, 1])
def test_a_cache_grows_past_its_spare_room(opt_level):
    pair = Pair(decoder(), opt_level=opt_level)
    for length in (3, 1, 1, 14, 1, 40, 1):
        pair.step(length)


def test_an_append_copies_no_old_rows():
    copies = real_copies(tenon.compile(decoder(), state=STATE))
    assert not [copy for copy in copies if "length" in str(copy["bytes"])]


def test_a_cache_grows_in_place_inside_a_branch():
    pair = Pair(merged_decoder())
    for length, cached in ((3, False), (1, True), (20, True), (1, True), (2, False), (1, True)):
        pair.step(length, cached=np.array([cached]))
    assert not [copy for copy in real_copies(pair.compiled) if "length" in str(copy["bytes"])]


@pytest.mark.parametrize("opt_level", [0, 1])
def test_truncate_assign_and_reset(opt_level):
    pair = Pair(decoder(), opt_level=opt_level)
    pair.step(7)
    for length in (4, 6, 0):
        pair.session.truncate(length)
        pair.past = {name: value[:, :, :length] for name, value in pair.past.items()}
        pair.check_state()
        pair.step(2)
    for length in (3, -1):
        with pytest.raises(tenon.Error, match="it holds 2"):
            pair.session.truncate(length)

    pair.batch = 3
    with pytest.raises(tenon.Error):
        pair.session.run({"ids": np.zeros((3, 1), np.int64)})
    pair.past = {name: random(3, 2, 5, 4)[..., ::-1] for name in pair.past}
    for name, value in pair.past.items():
        pair.session.state[name] = value
    pair.step(1)

    pair.session.reset()
    pair.batch = 1
    pair.past = {name: np.zeros((1, 2, 0, 4), np.float32) for name in pair.past}
    pair.step(2)


def appending(past, **options):
    model = model_from(
        """g (float[batch,n] past, float[batch,1] x) => (float[] y, float[] present)
           { present = Concat<axis=1>(past, x)  y = Neg(present) }""",
        past=past,
    )
    return tenon.compile(model, state={"present": "past"}, **options)


@pytest.mark.parametrize("past", [random(2, 3), np.zeros((2, 3), np.float32)])
def test_state_starts_from_its_initializer_and_returns_to_it(past, tmp_path):
    appending(past).save(tmp_path / "model.tenon")
    session, x = tenon.load(tmp_path / "model.tenon").session(), random(2, 1)
    for length in (3, 1):
        assert_close(session.state["past"], past)
        session.truncate(length)
        assert_close(session.run({"x": x})["y"], -np.concatenate([past[:, :length], x], 1))
        session.reset()


def test_only_a_file_with_an_initial_value_needs_format_version_2(tmp_path):
    for length, version in ((0, 1), (3, 2)):
        appending(random(1, length)).save(tmp_path / "model.tenon")
        assert (tmp_path / "model.tenon").read_bytes()[16] == version


def test_an_empty_initializer_leaves_the_batch_open_and_any_other_must_fit():
    assert appending(random(1, 0)).session().run({"x": random(4, 1)})["y"].shape == (4, 1)
    with pytest.raises(tenon.Error, match=r"its initializer is f32\[1,3\], which does not fit"):
        appending(random(1, 3), dims={"batch": 4})


def test_an_aliased_input_is_needed_even_if_it_has_an_initializer():
    model = model_from("g (float[2] x) => (float[2] y) { y = Neg(x) }", x=random(2))
    with pytest.raises(tenon.Error, match='input "x" is missing'):
        tenon.compile(model, alias={"y": "x"}).run({})


def test_sessions_do_not_share_state():
    compiled = tenon.compile(decoder(), state=STATE)
    first, second = compiled.session(), compiled.session()
    first.run({"ids": np.zeros((1, 3), np.int64)})
    second.run({"ids": np.zeros((1, 1), np.int64)})
    assert (first.state["past.k"].shape[2], second.state["past.k"].shape[2]) == (3, 1)
    with pytest.raises(tenon.Error, match="only through a session"):
        compiled.run({"ids": np.zeros((1, 1), np.int64)})


def failing_late(update):
    """It changes the state, and then gathers from it at an index that may be out of range."""
    model = model_from(
        f"""g (float[{"n" if "Concat" in update else 3},2] past, float[1,2] row, int64[1] at)
              => (float[] y, float[] present) {{ {update} y = Gather(present, at) }}""",
        first=[[0]],
        zero=[0],
        last=[-1],
    )
    session = tenon.compile(model, state={"present": "past"}).session()
    session.state["past"] = random(3, 2)
    return session, {"row": random(1, 2), "at": np.array([0])}


def test_a_failed_append_leaves_the_state_as_it_was():
    session, inputs = failing_late("r = Neg(row) present = Concat<axis=0>(past, r)")
    with pytest.raises(tenon.Error, match="out of range"):
        session.run(inputs | {"at": np.array([99])})
    assert_close(session.state["past"], random(3, 2))
    session.run(inputs)
    assert_close(session.state["past"], np.concatenate([random(3, 2), -inputs["row"]]))


def test_a_failed_append_inside_a_branch_leaves_the_state_as_it_was():
    pair = Pair(merged_decoder())
    pair.step(3, cached=np.array([False]))
    with pytest.raises(tenon.Error, match="out of range"):
        pair.session.run({"ids": np.full((2, 1), 99), "cached": np.array([True])})
    pair.check_state()
    pair.step(1, cached=np.array([True]))


@pytest.mark.parametrize(
    "update",
    [
        "present = ScatterND(past, first, row)",
        "present = Add(past, row)",
        "c = Concat<axis=0>(past, row) present = ScatterND(c, first, row)",
        "s = Slice(past, zero, last) r = Neg(row) present = Concat<axis=0>(s, r, row)",
    ],
)
def test_a_run_that_fails_after_overwriting_state_needs_a_reset(update):
    session, inputs = failing_late(update)
    with pytest.raises(tenon.Error, match="out of range"):
        session.run(inputs | {"at": np.array([99])})
    for action in (lambda: session.run(inputs), lambda: session.state["past"]):
        with pytest.raises(tenon.Error, match=r"call reset\(\)"):
            action()
    session.reset()
    session.run(inputs)


def test_a_run_that_is_refused_at_the_door_leaves_the_state_alone():
    session, inputs = failing_late("present = Add(past, row)")
    with pytest.raises(tenon.Error, match='out "y"'):
        session.run(inputs, out={"y": np.zeros((5, 2), np.float32)})
    assert_close(session.state["past"], random(3, 2))


def test_state_that_cannot_be_written_in_place_has_two_buffers_and_no_copy():
    model = model_from(
        "g (float[1,4] h, float[1,4] x) => (float[] y, float[] next) "
        "{ m = MatMul(h, w) next = Add(m, x) y = Sub(next, h) }",
        w=random(4, 4),
    )
    compiled = tenon.compile(model, state={"next": "h"})
    assert compiled.report()["copies"] == []
    session, h = compiled.session(), np.zeros((1, 4), np.float32)
    for seed in range(4):
        x = random(1, 4, seed=seed)
        y, h = reference(model, {"h": h, "x": x})
        assert_close(session.run({"x": x})["y"], y)
