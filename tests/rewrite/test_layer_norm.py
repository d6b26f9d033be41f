"""Every spelling of a layer norm is one step with the right answer, and look-alikes keep theirs."""

import itertools
from collections import namedtuple

import numpy as np
import pytest

import tenon
from helpers import assert_close, check, model_from, random, step_kinds

SHAPE = (3, 4, 6)
EPSILON = 0.25  # large, so that losing it would show
SQUARES = {
    "mul": "sq = Mul(d, d)",
    "pow": "sq = Pow(d, two)",
    "subtracted twice": "e = Sub(x, mean) sq = Pow(e, two)",
    "difference times difference": "e = Sub(x, mean) f = Sub(x, mean) sq = Mul(e, f)",
    "reversed difference": "e = Sub(mean, x) sq = Mul(e, e)",
}
CLAMPS = {
    "none": "v = Add({var|eps})",
    "variance": "c = Max({var|zero}) v = Add({c|eps})",
    "sum": "c = Add({var|eps}) v = Clip(c, zero)",
    "relu": "c = Relu(var) v = Add({c|eps})",
}
# Each gives `root` or `inverse`, and the operator that scales by it.
ROOTS = {
    "sqrt, div": ("root = Sqrt(v)", "Div(@, root)"),
    "pow, div": ("root = Pow(v, half)", "Div(@, root)"),
    "sqrt, reciprocal": ("root = Sqrt(v) inverse = Reciprocal(root)", "Mul({@|inverse})"),
    "pow, one over": ("root = Pow(v, half) inverse = Div(one, root)", "Mul({@|inverse})"),
    "negative pow": ("inverse = Pow(v, minus_half)", "Mul({@|inverse})"),
}
# `[a]` scales a by the root. The first two words say whether gamma and beta are used.
TAILS = [
    (False, False, "y = [d]"),
    (False, True, "n = [d] y = Add({n|beta})"),
    (True, False, "n = [d] y = Mul({n|gamma})"),
    (True, True, "n = [d] p = Mul({n|gamma}) y = Add({p|beta})"),
    (True, True, "n = Mul({d|gamma}) p = [n] y = Add({p|beta})"),
    (True, True, "s = [gamma] p = Mul({d|s}) y = Add({p|beta})"),
    (True, True, "s = [gamma] p = Mul({x|s}) q = Mul({mean|s}) r = Sub(beta, q) y = Add({p|r})"),
    (True, False, "s = [gamma] p = Mul({x|s}) m = Neg(mean) q = Mul({m|s}) y = Add({p|q})"),
    (False, True, "p = [x] q = [mean] r = Sub(beta, q) y = Add({p|r})"),
]
AXES = [[-1], [2], [1, 2], [-1, -2]]
Spelling = namedtuple("Spelling", "square clamp root tail axes swaps casts broadcast")
CONSTANTS = {"zero": 0, "one": 1, "two": 2, "half": 0.5, "minus_half": -0.5, "eps": EPSILON}


def ordered(text, swaps):
    """Writes each `{a|b}` as two operands, in the order that the next bit of `swaps` picks."""
    head, *parts = text.split("{")
    for position, part in enumerate(parts):
        pair, rest = part.split("}")
        head += ", ".join(pair.split("|")[:: -1 if swaps >> position & 1 else 1]) + rest
    return head


def formula(spelling):
    root, scaling = ROOTS[spelling.root]
    tail = spelling.tail[2]
    for name in ("d", "n", "x", "mean", "gamma"):
        tail = tail.replace(f"[{name}]", scaling.replace("@", name))
    mean = f"ReduceMean<axes={spelling.axes}>"
    text = f"""mean = {mean}(x) d = Sub(x, mean) {SQUARES[spelling.square]} var = {mean}(sq)
        {CLAMPS[spelling.clamp]} {root} {tail}"""
    return ordered(text, spelling.swaps)


def layer_norm_model(spelling):
    normalised = SHAPE[-len(spelling.axes) :]
    leading = SHAPE[: -len(spelling.axes)]
    row = (1,) * len(leading) + normalised
    operands = {
        "plain": "gamma = Identity(g) beta = Identity(b)",
        "expand": "gamma = Expand(g, shape) beta = Expand(b, shape)",
        "tile": "gamma = Tile(g, repeats) beta = Tile(b, repeats)",
    }[spelling.broadcast]
    dtype, enter, leave = ("float", "Identity", "Identity")
    if spelling.casts:
        dtype, enter, leave = ("float16", "Cast<to=1>", "Cast<to=10>")
    model = model_from(
        f"""m ({dtype}{list(SHAPE)} input, float{list(row)} g, float{list(row)} b)
            => ({dtype}{list(SHAPE)} output) {{
            x = {enter}(input) {operands} {formula(spelling)} output = {leave}(y) }}""",
        opset=14,
        shape=np.array(SHAPE),
        repeats=np.array(leading + (1,) * len(normalised)),
        **{name: np.float32(value) for name, value in CONSTANTS.items()},
    )
    x = random(*SHAPE, dtype=np.float16 if spelling.casts else np.float32)
    return model, {"input": x, "g": random(*row, seed=1), "b": random(*row, seed=2)}


def exact(x, axes, gamma=1, beta=0, epsilon=EPSILON):
    x = x.astype(np.float64)
    centred = x - x.mean(tuple(axes), keepdims=True)
    return centred / np.sqrt(x.var(tuple(axes), keepdims=True) + epsilon) * gamma + beta


def spellings():
    """The four choices that shape the pattern are crossed in full. The rest are drawn for each."""
    generator = np.random.default_rng(0)
    for choices in itertools.product(SQUARES, CLAMPS, ROOTS, TAILS):
        axes, swaps, casts, broadcast = generator.integers(0, [len(AXES), 1 << 8, 4, 3]).tolist()
        yield Spelling(
            *choices, AXES[axes], swaps, casts == 0, ("plain", "expand", "tile")[broadcast]
        )


def test_every_spelling_is_one_step_that_agrees_with_the_unfused_graph():
    for spelling in spellings():
        model, inputs = layer_norm_model(spelling)
        compiled = tenon.compile(model)
        assert step_kinds(compiled) == ["reduction"], spelling
        assert compiled.report()["fusions"].get("layer_norm") == 1, spelling

        has_gamma, has_beta, _ = spelling.tail
        gamma, beta = inputs["g"] if has_gamma else 1, inputs["b"] if has_beta else 0
        got = compiled.run(inputs)["output"]
        unfused = tenon.compile(model, opt_level=0).run(inputs)["output"]
        # After a cast to f16, the last bit of an f32 can move the last bit of the result.
        tolerance = 2**-10 if spelling.casts else 1e-5
        assert_close(got, unfused, tolerance)
        expected = exact(inputs["input"], spelling.axes, gamma, beta)
        assert_close(got, expected.astype(got.dtype), tolerance)


@pytest.mark.parametrize("tail", TAILS)
def test_the_variance_is_accurate_when_the_mean_is_10000_times_the_spread(tail):
    text = formula(Spelling("pow", "none", "sqrt, reciprocal", tail, [-1], 0, False, "plain"))
    model = model_from(
        f"m (float[8,768] x) => (float[8,768] y) {{ {text} }}",
        opset=14,
        two=np.float32(2),
        eps=np.float32(1e-12),
        gamma=np.ones(768, np.float32),
        beta=np.zeros(768, np.float32),
    )
    y = tenon.compile(model).run({"x": random(8, 768) + 10_000})["y"]
    np.testing.assert_allclose(y.astype(np.float64).var(-1), 1, rtol=1e-5)


def test_rows_that_are_not_finite_or_have_no_spread():
    x = random(5, 6)
    x[0, 1], x[1, 2], x[2, 3], x[3] = np.nan, np.inf, -np.inf, 2
    for clamp, tail in itertools.product(CLAMPS, TAILS):
        text = formula(Spelling("mul", clamp, "negative pow", tail, [-1], 0, False, "plain"))
        constants = {name: np.float32(value) for name, value in (CONSTANTS | {"eps": 0}).items()}
        model = model_from(
            f"m (float[5,6] x) => (float[5,6] y) {{ {text} }}",
            opset=14,
            gamma=random(6),
            beta=random(6, seed=1),
            **constants,
        )
        assert check(model, {"x": x}).report()["fusions"]["layer_norm"] == 1


def variation(
    first="axes=[-1]", second="axes=[-1]", epsilon="eps", tail="y = Div(d, root)", also="", **given
):
    """A layer norm of a cube, where a wrong axis still broadcasts. `given` are further inputs."""
    inputs = {"x": random(4, 4, 4) * 3 + 1} | given
    ports = ", ".join(f"float{list(value.shape) or ''} {name}" for name, value in inputs.items())
    model = model_from(
        f"""m ({ports}) => (y{also}) {{
            mean = ReduceMean<{first}>(x) d = Sub(x, mean) sq = Mul(d, d)
            var = ReduceMean<{second}>(sq) v = Add({epsilon}, var) root = Sqrt(v) {tail} }}""",
        opset=14,
        eps=np.float32(EPSILON),
        per_row=np.abs(random(4, 1)),
        deep=np.full((1, 1, 1, 1), EPSILON, np.float32),
    )
    return check(model, inputs).report()


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        ({"first": "axes=[1]"}, "the two means are over different axes"),
        ({"second": "axes=[1,2]"}, "the two means are over different axes"),
        ({"first": "axes=[1]", "second": "axes=[1]"}, "the axes are not the trailing ones"),
        ({"epsilon": "per_row"}, "epsilon is not a known scalar"),
        ({"epsilon": "e", "e": np.array(0.5, np.float32)}, "epsilon is not a known scalar"),
        ({"epsilon": "deep"}, "a constant adds axes"),
        *(
            ({"also": f", {name}"}, "an inner value is used elsewhere")
            for name in ("mean", "d", "var", "root")
        ),
    ],
)
def test_a_look_alike_is_refused_with_its_reason(change, reason):
    report = variation(**change)
    assert not {"layer_norm", "rms_norm"} & set(report["fusions"])
    assert [(miss["rule"], miss["reason"]) for miss in report["near_misses"]] == [
        ("layer_norm", reason)
    ]


@pytest.mark.parametrize(
    "change",
    [
        {"first": "axes=[-1], keepdims=0"},
        {"second": "axes=[-1], keepdims=0"},
        {"first": "axes=[-1], keepdims=0", "second": "axes=[-1], keepdims=0"},
        {"tail": "e = Sub(mean, x) y = Div(e, root)"},
        {"tail": "y = Mul(d, root)"},
        {"tail": "low = Cast<to=10>(root) high = Cast<to=1>(low) y = Div(d, high)"},
        {
            "tail": "s = Div(g, root) p = Mul(x, s) q = Div(mean, root) y = Sub(p, q)",
            "g": random(4),
        },
    ],
)
def test_a_formula_that_is_no_layer_norm_keeps_its_answer(change):
    assert "layer_norm" not in variation(**change)["fusions"]


@pytest.mark.parametrize("shape", [(4, 1), (4, 4, 4), (2, 1, 1, 4), (2, 4, 4, 4)])
@pytest.mark.parametrize(
    "tail", ["n = Div(d, root) p = Mul(n, g)", "s = Div(g, root) p = Mul(d, s)"]
)
def test_a_gamma_that_varies_by_row_or_widens_the_result(shape, tail):
    assert variation(tail=tail + " y = Add(p, g)", g=random(*shape))["fusions"]["layer_norm"] == 1


def test_axes_of_size_one_may_lie_anywhere():
    model = model_from(
        """m (float[n,8] rows) => (y) {
            x = Reshape(rows, shape) mean = ReduceMean<axes=[0,2,3]>(x) d = Sub(x, mean)
            sq = Mul(d, d) var = ReduceMean<axes=[0,2,3]>(sq) root = Sqrt(var)
            y = Div(d, root) }""",
        opset=14,
        shape=np.array([1, -1, 8, 1]),
    )
    compiled = check(model, {"rows": random(5, 8)}, {"rows": random(1, 8)})
    assert compiled.report()["fusions"]["layer_norm"] == 1
    assert step_kinds(compiled) == ["reduction"]


def test_a_centred_value_that_is_cast_up():
    model = model_from(
        """m (float16[4,8] x) => (float[4,8] y) {
            mean = ReduceMean<axes=[-1]>(x) low = Sub(x, mean) d = Cast<to=1>(low) sq = Mul(d, d)
            var = ReduceMean<axes=[-1]>(sq) v = Add(var, eps) root = Sqrt(v) y = Div(d, root) }""",
        opset=14,
        eps=np.float32(EPSILON),
    )
    x = random(4, 8, dtype=np.float16)
    compiled = tenon.compile(model)
    assert compiled.report()["fusions"] == {"layer_norm": 1}
    assert_close(compiled.run({"x": x})["y"], exact(x, [-1]).astype(np.float32))


@pytest.mark.parametrize(
    ("source", "spread", "is_dropped"),
    [
        ((6,), "Expand(@, shape)", True),
        ((1, 1, 6), "Tile(@, rows)", True),
        ((1, 2, 6), "Tile(@, pairs)", False),
        ((3, 4, 3), "Tile(@, columns)", False),
    ],
)
def test_the_operator_drops_the_broadcast_of_gamma_and_beta(source, spread, is_dropped):
    model = model_from(
        f"""m (float[3,4,6] x, float{list(source)} g, float{list(source)} b) => (y) {{
            gamma = {spread.replace("@", "g")} beta = {spread.replace("@", "b")}
            y = LayerNormalization<epsilon={EPSILON}>(x, gamma, beta) }}""",
        shape=np.array(SHAPE),
        rows=np.array([3, 4, 1]),
        pairs=np.array([3, 2, 1]),
        columns=np.array([1, 1, 2]),
    )
    inputs = {"x": random(*SHAPE), "g": random(*source, seed=1), "b": random(*source, seed=2)}
    compiled = check(model, inputs)
    assert ("drop_expand" in compiled.report()["fusions"]) == is_dropped
    assert compiled.report()["fusions"]["layer_norm"] == 1
    assert not is_dropped or step_kinds(compiled) == ["reduction"]
