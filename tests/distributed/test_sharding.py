"""`shards=N` against ONNX Runtime. Five heads divide evenly among neither two nor three ranks."""

import copy

import numpy as np
import pytest
from onnx.numpy_helper import from_array

import tenon
from helpers import assert_close, model_from, onnx_runtime, random
from ranks import collectives_of, run_cases
from ranks.transformers import HEAD, LAYERS, Transformer, tokens

STATE = {"present_*": "past_*"}
PROMPTS = [{"ids": tokens(2, 5)}, {"ids": tokens(2, 1)}, {"ids": tokens(2, 2)}]
FIXED = {"batch": 2, "length": 5}
PAST = {f"past_{kind}{i}": random(2, 5, 3, HEAD, seed=i) for kind in "kv" for i in range(LAYERS)}
ROWS = [{"x": random(3, 64)}]


def pair(body, dtype="float", outputs="", **weights):
    """`body` makes the weight `w` of the first of two products."""
    text = f"""g ({dtype}[n,64] x) => ({dtype}[n,8] y {outputs}) {{
        {body}
        p = MatMul(x, w)
        h = Relu(p)
        y = MatMul(h, down)
    }}"""
    down = random(96, 8, dtype=np.float16 if dtype == "float16" else np.float32)
    return model_from(text, opset=21, down=down, **weights)


IN_A_LOOP = """g (float[n,64] x) => (float[n,64] y) {
    y = Loop(trips, "", x) <body =
      body (int64 i, bool go, float[n,64] a) => (bool on, float[n,64] b) {
        on = Identity(go)
        p = MatMul(a, up)
        h = Tanh(p)
        b = MatMul(h, down)
    }>
}"""

# The two sizes `n` may differ after all, and then so does what the -1 stands for.
UNEQUAL = model_from(
    """g (float[n,64] x, float[n] like) => (float[] y, float[] z) {
        z = MatMul(x, large)
        p = MatMul(x, up)
        rows = Shape(like)
        shape = Concat<axis=0>(rows, rest)
        grouped = Reshape(p, shape)
        s = Softmax(grouped)
        h = Reshape(s, flat)
        y = MatMul(h, down)
    }""",
    up=random(64, 384),
    down=random(384, 96),
    large=random(64, 9216),
    rest=[-1, 16],
    flat=[-1, 384],
)

# Each is a model, the options, and the inputs of its runs.
CASES = {
    "separate": (Transformer("separate").model, {}, PROMPTS),
    "static": (Transformer("separate", **FIXED).model, {}, PROMPTS[:1]),
    "stacked": (Transformer("stacked", heads=6).model, {}, PROMPTS),
    "unoptimised": (Transformer("split").model, {"opt_level": 0}, PROMPTS),
    "one head": (Transformer("separate", heads=1, **FIXED).model, {}, PROMPTS[:1]),
    "returned cache": (Transformer("split", cache=True).model, {}, [PROMPTS[0] | PAST]),
    "returned hidden layer": (pair("", outputs=", float[n,96] h", w=random(64, 96)), {}, ROWS),
    "quantised": (
        pair(
            "w = DequantizeLinear<axis=1>(codes, scales)",
            codes=(40 * random(64, 96)).clip(-127, 127).astype(np.int8),
            scales=np.abs(random(96)),
        ),
        {},
        ROWS,
    ),
    "general variant": (UNEQUAL, {}, [{"x": random(4, 64), "like": random(n)} for n in (4, 2)]),
    "loop": (
        model_from(IN_A_LOOP, trips=3, up=0.1 * random(64, 50), down=0.1 * random(50, 64)),
        {},
        ROWS,
    ),
}
DECODERS = {style: Transformer(style, cache=True).model for style in ("split", "grouped")}
HALVES = pair("", "float16", w=random(64, 96, dtype=np.float16))
NOISE = model_from("g (float[n,64] x) => (float[n,64] y) { y = RandomNormalLike(x) }")


def with_initializers(model, arrays):
    model = copy.deepcopy(model)
    model.graph.initializer.extend(from_array(array, name) for name, array in arrays.items())
    return model


@pytest.fixture(scope="module", params=[2, 3])
def job(request, tmp_path_factory):
    ranks = request.param
    cases = CASES | {name: (model, {"state": STATE}, PROMPTS) for name, model in DECODERS.items()}
    cases["primed"] = (with_initializers(DECODERS["split"], PAST), {"state": STATE}, PROMPTS)
    cases["halves"] = (HALVES, {}, [{"x": random(3, 64, dtype=np.float16)}])
    cases["noise"] = (NOISE, {}, ROWS)
    compiled = {
        name: (tenon.compile(model, shards=ranks, **options), [runs] * ranks)
        for name, (model, options, runs) in cases.items()
    }
    results = run_cases(tmp_path_factory.mktemp("shards"), ranks, compiled)
    return {name: (compiled[name][0], results[name]) for name in cases}


@pytest.mark.parametrize("name", CASES)
def test_every_rank_gives_the_answer_of_one_process(job, name):
    model, _, runs = CASES[name]
    for number, inputs in enumerate(runs):
        expected = onnx_runtime(model, inputs)
        for outputs in job[name][1]:
            assert_close(list(outputs[number].values()), expected)


@pytest.mark.parametrize("name", ["separate", "static", "stacked", "unoptimised", *DECODERS])
def test_a_layer_needs_two_all_reduces(job, name):
    embedding, logits = ["all_reduce"], ["all_gather"]
    assert collectives_of(job[name][0]) == embedding + ["all_reduce"] * 2 * LAYERS + logits


@pytest.mark.parametrize("name", ["quantised", "loop", "halves"])
def test_a_pair_of_products_needs_one_all_reduce(job, name):
    assert collectives_of(job[name][0]) == ["all_reduce"]


@pytest.mark.parametrize(
    ("name", "style", "held"), [*((name, name, 0) for name in DECODERS), ("primed", "split", 3)]
)
def test_the_cache_stays_split_by_heads(job, name, style, held):
    ranks = job[name][1]
    past = {key: value[:, :, :held] for key, value in PAST.items()}
    order = [f"past_{kind}{layer}" for layer in range(LAYERS) for kind in "kv"]
    for number, prompt in enumerate(PROMPTS):
        logits, *present = onnx_runtime(DECODERS[style], prompt | past)
        past = dict(zip(order, present, strict=True))
        for outputs in ranks:
            assert_close(outputs[number]["logits"], logits)
        for key, whole in past.items():
            assert_close(np.concatenate([outputs[number][key] for outputs in ranks], 1), whole)


def test_half_floats_are_summed_in_f32(job):
    x, w, down = (random(*s, dtype=np.float16).astype(float) for s in [(3, 64), (64, 96), (96, 8)])
    for outputs in job["halves"][1]:
        assert_close(outputs[0]["y"], (np.maximum(x @ w, 0) @ down).astype(np.float16), 1e-3)
    assert collectives_of(job["halves"][0], "bytes") == ["32*n"]


def test_all_ranks_draw_the_same_random_numbers(job):
    first, *others = (outputs[0]["y"] for outputs in job["noise"][1])
    assert first.std() > 0.5
    for other in others:
        np.testing.assert_array_equal(other, first)


def test_each_of_two_ranks_holds_about_half_of_the_weights(tmp_path):
    model = Transformer("split", heads=32, cache=True).model
    whole = tenon.compile(model, state=STATE).report()["memory"]["weight_bytes"]
    tenon.compile(model, state=STATE, shards=2).save(tmp_path / "model.tenon")
    memory = tenon.load(tmp_path / "model.tenon").report()["memory"]
    assert memory["weight_bytes"] == max(memory["weight_bytes_by_rank"])
    assert 0.4 * whole < memory["weight_bytes"] < 0.6 * whole


def test_runs_outside_the_expected_case_use_split_weights_too(job):
    """The variants share their piece of `up`. Each cuts `down` its own way."""
    whole = tenon.compile(UNEQUAL).report()["memory"]["weight_bytes"]
    report = job["general variant"][0].report()
    down = 384 * 96 * 4
    assert report["memory"]["weight_bytes"] == (whole + down) / report["ranks"]


def test_a_weight_with_a_default_is_split_too():
    text = """g (float[n,64] x, float[64,512] w) => (float[n,512] y) { y = MatMul(x, w) }"""
    model = tenon.compile(model_from(text, w=random(64, 512)), shards=2)
    assert model.report()["memory"]["weight_bytes"] < 0.6 * 64 * 512 * 4


@pytest.mark.parametrize("shards", [0, -1, 129])
def test_the_number_of_shards_has_limits(shards):
    with pytest.raises(tenon.Error, match="shards must be from 1 to 128"):
        tenon.compile(NOISE, shards=shards)
