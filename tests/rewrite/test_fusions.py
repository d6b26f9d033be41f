"""The other formulas that rules know: each against ONNX's reference, with its look-alikes."""

import numpy as np
import pytest
from huggingface_hub import hf_hub_download
from onnx import numpy_helper

import tenon
from helpers import check, command, model_from, onnx_runtime, random, step_kinds

NAMES = {"layer_norm", "rms_norm", "group_norm", "gelu", "gelu_tanh", "silu"}
NAMES |= {"softmax", "log_softmax", "rotary_embedding"}
CONSTANTS = {
    "one": 1,
    "two": 2,
    "three": 3,
    "half": 0.5,
    "eps": 0.25,
    "root2": 2**0.5,
    "over_root2": 0.5**0.5,
    "near_root2": 1.4142,
    "slope": (2 / np.pi) ** 0.5,
    "bend": 0.044715,
}


def fusions_in(model):
    fusions = model.report()["fusions"]
    return {name: fusions[name] for name in fusions if name in NAMES}


def formula(body, outputs="y", opset=14):
    model = model_from(
        f"m (float[n,20] x) => ({outputs}) {{ {body} }}",
        opset=opset,
        gamma=random(20),
        first=np.array([0]),
        last=np.array([-1]),
        **{name: np.float32(value) for name, value in CONSTANTS.items()},
    )
    special = random(4, 20)
    special[0, 0], special[1, 1], special[2, 2] = np.nan, np.inf, -np.inf
    return check(model, {"x": random(3, 20) * 3}, {"x": special})


ERF = "u = Div(x, root2) t = Erf(u)"
TANH = "c = Pow(x, three) b = Mul(bend, c) s = Add(x, b) u = Mul(slope, s) t = Tanh(u)"
CURVES = [
    ("gelu", ERF),
    ("gelu", "u = Mul(over_root2, x) t = Erf(u)"),
    ("gelu_tanh", TANH),
    ("gelu_tanh", TANH.replace("c = Pow(x, three)", "q = Mul(x, x) c = Mul(x, q)")),
    (
        "gelu_tanh",
        """a = Mul(x, slope) b = Mul(bend, x) c = Mul(b, x) s = Add(one, c)
        u = Mul(a, s) t = Tanh(u)""",
    ),
]
GATE = "g = Add(t, one) p = Mul(x, g) y = Mul(p, half)"
GATES = [
    GATE,
    "g = Add(one, t) p = Mul(half, x) y = Mul(p, g)",
    "g = Add(one, t) p = Mul(g, half) y = Mul(x, p)",
    "g = Add(one, t) p = Mul(x, g) y = Div(p, two)",
    "p = Mul(t, half) g = Add(half, p) y = Mul(g, x)",
]
MEAN_SQUARE = "q = Pow(x, two) v = ReduceMean<axes=[-1]>(q) e = Add(v, eps) r = Sqrt(e)"
SOFTMAX = "m = ReduceMax<axes=[-1]>(x) d = Sub(x, m) e = Exp(d) s = ReduceSum(e, last)"


@pytest.mark.parametrize(
    ("name", "body"),
    [
        *((name, f"{curve} {gate}") for name, curve in CURVES for gate in GATES),
        ("silu", "s = Sigmoid(x) y = Mul(s, x)"),
        ("silu", "m = Neg(x) e = Exp(m) s = Add(e, one) y = Div(x, s)"),
        ("softmax", f"{SOFTMAX} y = Div(e, s)"),
        ("softmax", f"{SOFTMAX} r = Reciprocal(s) y = Mul(r, e)"),
        ("log_softmax", f"{SOFTMAX} l = Log(s) y = Sub(d, l)"),
        ("rms_norm", f"{MEAN_SQUARE} y = Div(x, r)"),
        ("rms_norm", f"{MEAN_SQUARE} i = Div(one, r) p = Mul(x, i) y = Mul(gamma, p)"),
        ("rms_norm", f"{MEAN_SQUARE} p = Div(gamma, r) y = Mul(x, p)"),
    ],
)
def test_a_formula_is_one_step(name, body):
    compiled = formula(body)
    assert fusions_in(compiled) == {name: 1}
    assert len(step_kinds(compiled)) == 1


@pytest.mark.parametrize(
    ("name", "body"),
    [
        ("gelu", "y = Gelu(x)"),
        ("gelu_tanh", 'y = Gelu<approximate="tanh">(x)'),
        ("softmax", "y = Softmax(x)"),
        ("layer_norm", "p = LayerNormalization(x, gamma) y = Add(p, gamma)"),
        ("rms_norm", "y = RMSNormalization(x, gamma)"),
    ],
)
def test_an_operator_counts_like_its_formula(name, body):
    assert fusions_in(formula(body, opset=23)) == {name: 1}


@pytest.mark.parametrize(
    ("body", "outputs"),
    [
        (f"{ERF.replace('root2', 'near_root2')} {GATE}", "y"),
        (f"{ERF.replace('Erf', 'Tanh')} {GATE}", "y"),
        (f"{TANH.replace('Tanh', 'Erf')} {GATE}", "y"),
        (f"{TANH.replace('three', 'two')} {GATE}", "y"),
        (f"{ERF} {GATE}", "y, g"),
        ("d = Mul(x, two) s = Sigmoid(d) y = Mul(s, x)", "y"),
        ("e = Exp(x) s = ReduceSum(e, last) y = Div(e, s)", "y"),
        (f"{SOFTMAX.replace('last', 'first')} y = Div(e, s)", "y"),
        (f"{MEAN_SQUARE.replace('[-1]', '[0]')} y = Div(x, r)", "y"),
        (f"{MEAN_SQUARE} y = Div(gamma, r)", "y"),
    ],
)
def test_a_look_alike_keeps_its_answer(body, outputs):
    assert fusions_in(formula(body, outputs)) == {}


def test_log_softmax_keeps_log_probabilities_close_to_zero():
    model = model_from("m (float[2,3] x) => (y) { y = LogSoftmax(x) }")
    y = tenon.compile(model).run({"x": np.array([[0, -30, -40], [5, 5, -90]], np.float32)})["y"]
    np.testing.assert_allclose(y[:, 0], [-np.exp(-30) - np.exp(-40), -np.log(2)], rtol=1e-5)


@pytest.mark.parametrize("norm", ["LayerNormalization", "RMSNormalization"])
def test_a_residual_add_costs_no_step(norm):
    def kinds(body, outputs):
        text = f"m (float[5,8] x, float[5,8] r) => ({outputs}) {{ {body} y = {norm}(s, g) }}"
        model = model_from(text, opset=23, g=random(8), w=random(8, 8))
        return step_kinds(check(model, {"x": random(5, 8), "r": random(5, 8, seed=1)}))

    assert kinds("s = Add(x, r)", "y") == ["reduction"]
    assert kinds("p = MatMul(x, w) s = Add(p, r)", "y, s") == ["matmul", "reduction"]


@pytest.mark.parametrize("options", [{}, {"target": "x86-64-v3"}])
@pytest.mark.parametrize(
    "body",
    [
        "p = MatMul(a, w)",
        "g = MatMul(a, w) u = MatMul(a, v) s = Sigmoid(g) p = Mul(s, u)",
        "p = Conv<pads=[1,1,1,1]>(a, dense)",
        "d = Conv<group=16, pads=[1,1,1,1]>(a, thin) p = Conv(d, point)",
        "d = Conv<group=16, pads=[1,1,1,1]>(a, thin) q = Conv(d, point) p = Add(q, d)",
    ],
)
def test_an_operand_of_a_product_may_be_its_residual_too(body, options):
    text = f"m (float[2,16,24,24] x) => (y) {{ a = Tanh(x) {body} y = Add(p, a) }}"
    filters = {"dense": random(16, 16, 3, 3), "thin": random(16, 1, 3, 3)}
    model = model_from(
        text, w=random(24, 24), v=random(24, 24, seed=1), point=random(16, 16, 1, 1), **filters
    )
    check(model, {"x": random(2, 16, 24, 24)}, **options)


@pytest.mark.parametrize(
    ("body", "opset"),
    [
        (
            """g = Reshape(x, groups) i = InstanceNormalization(g, scale, shift) s = Shape(x)
            r = Reshape(i, s) p = Mul(r, gamma) y = Add(beta, p)""",
            14,
        ),
        (
            """g = Reshape(x, groups) m = ReduceMean<axes=[2]>(g) d = Sub(g, m) q = Mul(d, d)
            v = ReduceMean<axes=[2]>(q) e = Sqrt(v) i = Div(d, e) s = Shape(x) r = Reshape(i, s)
            p = Mul(r, gamma) y = Add(p, beta)""",
            14,
        ),
        ("y = GroupNormalization<num_groups=2>(x, flat, flat)", 21),
    ],
)
def test_group_norm(body, opset):
    model = model_from(
        f"m (float[n,6,3,5] x) => (y) {{ {body} }}",
        opset=opset,
        groups=np.array([0, 2, -1]),
        scale=random(2),
        shift=random(2, seed=1),
        gamma=random(6, 1, 1),
        beta=random(6, 1, 1, seed=1),
        flat=random(6),
    )
    compiled = check(model, {"x": random(2, 6, 3, 5)}, oracle=onnx_runtime)
    assert fusions_in(compiled) == {"group_norm": 1}
    assert step_kinds(compiled) == ["reduction"]


@pytest.mark.parametrize("offset", [0, 1000])
def test_group_norm_between_convolutions_stays_channels_last(offset):
    model = model_from(
        """m (float[n,8,5,7] x) => (y) {
            c = Conv(x, w, b) g = GroupNormalization<num_groups=4>(c, gamma, beta)
            y = Conv(g, v) }""",
        opset=21,
        w=random(24, 8, 1, 1),
        b=random(24) + offset,
        gamma=random(24),
        beta=random(24, seed=1),
        v=random(8, 24, 1, 1),
    )
    x = random(2, 8, 5, 7)
    weights = {t.name: numpy_helper.to_array(t).astype(float) for t in model.graph.initializer}
    w, b, gamma, beta, v = (weights[name] for name in ("w", "b", "gamma", "beta", "v"))
    groups = (np.einsum("nchw,fc->nfhw", x, w[..., 0, 0]) + b[:, None, None]).reshape(2, 4, -1)
    normal = (groups - groups.mean(2, keepdims=True)) / np.sqrt(groups.var(2, keepdims=True) + 1e-5)
    scaled = normal.reshape(2, 24, 5, 7) * gamma[:, None, None] + beta[:, None, None]
    compiled = tenon.compile(model)
    expected = np.einsum("nchw,fc->nfhw", scaled, v[..., 0, 0])
    np.testing.assert_allclose(compiled.run({"x": x})["y"], expected, atol=1e-3)
    assert not any("24,5,7" in step["result"] for step in compiled.report()["steps"])


SWAPPED = "m = Neg(b) r = Concat<axis=-1>(m, a) p = Mul(x, cos) q = Mul(sin, r) y = Add(p, q)"
COMPLEX = """ac = Mul(a, cos) bs = Mul(b, sin) bc = Mul(b, cos) as = Mul(a, sin)
    re = Sub(ac, bs) im = Add(as, bc) y = Concat<axis=-1>(re, im)"""


@pytest.mark.parametrize(
    ("body", "width", "cut", "fires"),
    [
        (SWAPPED, 40, 20, True),
        (COMPLEX, 20, 20, True),
        (SWAPPED, 40, 15, False),
        (SWAPPED.replace("(m, a)", "(a, m)"), 40, 20, False),
        (SWAPPED.replace("Neg(b)", "Neg(a)").replace("(m, a)", "(m, b)"), 40, 20, False),
        (COMPLEX.replace("(re, im)", "(im, re)"), 20, 20, False),
    ],
)
def test_rotary_embedding(body, width, cut, fires):
    model = model_from(
        f"""m (float[1,n,3,40] rows, float[n,{width}] cos, float[n,{width}] sin) => (y) {{
            x = Transpose<perm=[0,2,1,3]>(rows) a, b = Split<axis=-1>(x, cuts) {body} }}""",
        cuts=np.array([cut, 40 - cut]),
    )
    inputs = {"rows": random(1, 5, 3, 40), "cos": random(5, width), "sin": random(5, width, seed=1)}
    compiled = check(model, inputs)
    assert fusions_in(compiled) == ({"rotary_embedding": 1} if fires else {})
    assert not fires or step_kinds(compiled) == ["elementwise"]


def test_minilm_at_opset_11_has_all_its_formulas_found():
    report = tenon.compile(hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")).report()
    counts = [report["fusions"].get(name) for name in ("layer_norm", "gelu", "attention")]
    assert counts == [13, 6, 6]


def test_inspect_names_the_rules_that_fired_and_the_guards_that_refused(tmp_path):
    model = model_from(
        f"m (float[4] x) => (y, g, z) {{ {ERF} {GATE} s = Sigmoid(x) z = Mul(x, s) }}",
        **{name: np.float32(CONSTANTS[name]) for name in ("root2", "one", "half")},
    )
    (tmp_path / "m.onnx").write_bytes(model.SerializeToString())
    text = command("inspect", tmp_path / "m.onnx")
    assert "silu x1" in text
    assert 'gelu at node "y" (Mul): an inner value is used elsewhere' in text
    assert "silu" not in command("inspect", tmp_path / "m.onnx", "--disable", "silu")
