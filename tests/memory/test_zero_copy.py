"""The caller's memory: inputs, `out`, `donate` and `alias`, and what is refused."""

import resource

import numpy as np
import pytest

import tenon
from helpers import assert_close, model_from, random

CACHE = model_from(
    """g (float[n,4] cache, int64[1,1] at, float[1,4] row) => (float[] updated, float[] old) {
        updated = ScatterND(cache, at, row)
        old = GatherND(cache, at) }"""
)


def inputs_for(cache, at=1):
    return {"cache": cache, "at": np.array([[at]]), "row": random(1, 4, seed=at)}


def expected_for(inputs):
    at = inputs["at"].item()
    updated = inputs["cache"].copy()
    updated[at] = inputs["row"]
    return {"updated": updated, "old": inputs["cache"][at : at + 1].copy()}


def run_and_check(model, inputs, out=None):
    expected = expected_for(inputs)
    results = model.run(inputs, out)
    for name, wanted in expected.items():
        assert_close(results[name], wanted)
    return results


def zero_copy(model):
    return {port["name"]: port["zero_copy"] for port in model.report()["io"]}


def test_by_default_no_input_changes():
    model = tenon.compile(CACHE)
    cache = random(5, 4)
    cache.flags.writeable = False
    run_and_check(model, inputs_for(cache))
    assert_close(cache, random(5, 4))
    assert not zero_copy(model)["cache"]


def test_an_alias_is_updated_where_it_lies_at_any_address():
    model = tenon.compile(CACHE, alias={"updated": "cache"})
    assert model.report()["copies"] == []
    assert all(zero_copy(model).values())
    memory = random(400)
    for start, rows in ((0, 5), (1, 5), (37, 60), (3, 2)):
        cache = memory[start : start + 4 * rows].reshape(rows, 4)
        outside = np.delete(memory, np.s_[start : start + 4 * rows])
        assert run_and_check(model, inputs_for(cache))["updated"] is cache
        assert_close(np.delete(memory, np.s_[start : start + 4 * rows]), outside)


def test_an_alias_with_other_strides_is_copied_in_and_back():
    model = tenon.compile(CACHE, alias={"updated": "cache"})
    memory = random(5, 8)
    inputs = inputs_for(memory[::-1, ::2])
    expected = expected_for(inputs)
    model.run(inputs)
    assert_close(memory[::-1, ::2], expected["updated"])
    assert_close(memory[:, 1::2], random(5, 8)[:, 1::2])


def test_an_alias_that_no_step_touches_keeps_its_value():
    source = model_from("g (float[n,4] x) => (y) { y = Identity(x) }")
    memory = random(5, 8)
    result = tenon.compile(source, alias={"y": "x"}).run({"x": memory[::-1, ::2]})["y"]
    assert_close(result, random(5, 8)[::-1, ::2])
    assert_close(memory, random(5, 8))


def test_out_buffers_may_move_between_runs():
    model = tenon.compile(CACHE)
    for start in (0, 3):
        memory = np.zeros(50, np.float32)
        out = {"updated": memory[start : start + 20].reshape(5, 4), "old": memory[None, 40:44]}
        inputs = inputs_for(random(5, 4))
        run_and_check(model, inputs, out)
        for name, wanted in expected_for(inputs).items():
            assert_close(out[name], wanted)
        assert np.count_nonzero(memory) == 24


def test_overlaps_are_refused_unless_an_alias_says_so():
    plain, aliased = tenon.compile(CACHE), tenon.compile(CACHE, alias={"updated": "cache"})
    memory = random(9, 4)
    inputs = inputs_for(memory[:5])
    for model, given, out, cause in (
        (plain, inputs, {"updated": memory[:5]}, 'overlaps input "cache"'),
        (plain, inputs, {"updated": memory[4:]}, 'overlaps input "cache"'),
        (
            plain,
            inputs_for(random(4, 4)),
            {"updated": memory[:4], "old": memory[3:4]},
            "overlaps out",
        ),
        (aliased, inputs, {"updated": memory[4:]}, "only be left in its input"),
        (aliased, inputs, {"old": memory[:1]}, 'overlaps input "cache"'),
        (aliased, inputs | {"row": memory[2:3]}, None, 'overlaps input "row"'),
    ):
        with pytest.raises(tenon.Error, match=cause):
            model.run(given, out)
    assert_close(memory, random(9, 4))
    run_and_check(aliased, inputs, {"updated": inputs["cache"]})


@pytest.mark.parametrize("options", [{"donate": ["cache"]}, {"alias": {"updated": "cache"}}])
def test_an_array_that_is_given_away_must_be_writable(options):
    cache = random(5, 4)
    cache.flags.writeable = False
    with pytest.raises(tenon.Error, match='"cache" is donated or aliased, but read-only'):
        tenon.compile(CACHE, **options).run(inputs_for(cache))


def strided(strides):
    return np.lib.stride_tricks.as_strided(random(200)[100:], (5, 4), strides)


def test_an_array_whose_axes_interleave_without_meeting_can_be_written():
    model, inputs, out = tenon.compile(CACHE), inputs_for(random(5, 4)), strided((16, 20))
    model.run(inputs, {"updated": out})
    np.testing.assert_array_equal(out, model.run(inputs)["updated"])


@pytest.mark.parametrize("strides", [(0, 4), (4, 4), (-12, 4), (16, 2), (60, 40), (14, 4)])
def test_an_array_whose_elements_overlap_cannot_be_written(strides):
    rows = strided(strides)
    with pytest.raises(tenon.Error, match=r'"cache" .* share an address'):
        tenon.compile(CACHE, alias={"updated": "cache"}).run(inputs_for(rows))
    with pytest.raises(tenon.Error, match=r'"updated" .* share an address'):
        tenon.compile(CACHE).run(inputs_for(random(5, 4)), {"updated": rows})


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"donate": ["nope"]}, 'donate: no input matches "nope"'),
        ({"alias": {"nope": "cache"}}, 'alias: no output matches "nope"'),
        ({"state": {"updated": "no.*"}}, r'state: no input matches "no\.\*"'),
        ({"alias": {"updated": "at"}}, 'does not fit input "at"'),
        ({"state": {"old": "at"}}, 'does not fit input "at"'),
        ({"alias": {"updated": "row"}, "dims": {"n": 5}}, 'does not fit input "row"'),
        ({"alias": {"updated": "cache", "old": "cache"}}, "two outputs cannot both go"),
        ({"state": {"updated": "cache"}}, 'no input gives the size "n"'),
    ],
)
def test_options_that_do_not_fit(options, cause):
    with pytest.raises(tenon.Error, match=cause):
        tenon.compile(CACHE, **options)


def test_a_size_that_does_not_fit_an_alias_is_refused_before_anything_is_written():
    model = tenon.compile(CACHE, alias={"old": "cache"})
    cache = random(5, 4)
    with pytest.raises(tenon.Error, match='does not fit input "cache"'):
        model.run(inputs_for(cache))
    assert_close(cache, random(5, 4))


def test_an_out_buffer_for_a_size_that_depends_on_data():
    model = tenon.compile(
        model_from(
            "g (float[6] x, int64[1] end) => (float[] y) { s = Slice(x, zero, end) y = Neg(s) }",
            zero=[0],
        )
    )
    memory = np.zeros(6, np.float32)
    model.run({"x": random(6), "end": np.array([3])}, {"y": memory[:3]})
    assert_close(memory[:3], -random(6)[:3])
    for end in (2, 4):
        with pytest.raises(tenon.Error, match='out "y"'):
            model.run({"x": random(6), "end": np.array([end])}, {"y": memory[:3]})
    assert not memory[3:].any()


def test_a_large_output_is_used_again_only_once_it_is_dropped():
    model = tenon.compile(model_from("g (float[n] x) => (y) { y = Neg(x) }"))
    x = np.ones(10 << 20, np.float32)
    first = model.run({"x": x})["y"][:9]
    second = model.run({"x": 2 * x})["y"]
    address = second.ctypes.data
    del second
    faults = resource.getrusage(resource.RUSAGE_SELF).ru_minflt
    third = model.run({"x": x})["y"]
    assert resource.getrusage(resource.RUSAGE_SELF).ru_minflt - faults < 10
    del model
    assert third.ctypes.data == address
    assert (first == -1).all()
    assert (third == -1).all()


def test_an_output_too_large_for_memory_is_named():
    model = tenon.compile(model_from("g (float[1] x, int64[1] n) => (y) { y = Expand(x, n) }"))
    with pytest.raises(tenon.Error, match=r'out of memory for the \d+ bytes of output "y"'):
        model.run({"x": random(1), "n": np.array([1 << 46])})
