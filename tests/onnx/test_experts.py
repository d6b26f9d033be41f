"""MoE and QMoE, against ONNX Runtime."""

import numpy as np
import pytest

import tenon
from helpers import assert_close, check, onnx_runtime, random
from microsoft_models import case, microsoft_model, u8

EXPERTS, HIDDEN, INNER = 5, 32, 64
X, SCORES = random(2, 3, HIDDEN), random(6, EXPERTS)
SWIGLU = {"activation_type": "swiglu", "swiglu_fusion": 1}
CLAMPED = SWIGLU | {"activation_alpha": 1.7, "activation_beta": 1.0, "swiglu_limit": 0.8}


def shapes(attributes):
    ways = 2 if attributes.get("activation_type") == "swiglu" else 1
    return [(EXPERTS, ways * INNER, HIDDEN), (EXPERTS, HIDDEN, INNER)]


def plain(scores=SCORES, **attributes):
    layers = [x for shape in shapes(attributes) for x in (random(*shape) / 6, random(*shape[:2]))]
    return case("MoE", X, scores, *layers, **attributes)


def quantised(bits, block=0, has_zeros=False, shares=None, **attributes):
    layers, zeros = [], []
    for experts, rows, depth in shapes(attributes):
        blocks = (experts, rows, depth // block) if block else (experts, rows)
        scales = random(*blocks) / (2 << bits)
        layers += [u8(experts, rows, depth * bits // 8), scales, random(experts, rows)]
        zeros.append(u8(*blocks[:-1], -(-blocks[-1] * bits // 8)) if has_zeros else None)
    inputs = [X, SCORES, *layers, None, None, None, *zeros, None, shares]
    attributes |= {"block_size": block} if block else {}
    return case("QMoE", *inputs, expert_weight_bits=bits, k=2, **attributes)


CASES = [
    case("MoEGroupRouter", X, random(HIDDEN) / 4, n_group=4, topk_group=2, top_k=3),
    case("MoEGroupRouter", X, random(HIDDEN), n_group=8, topk_group=3, top_k=4, group_topk=1),
    plain(),
    plain(k=3, activation_type="gelu"),
    plain(np.round(SCORES), k=2, activation_type="identity"),
    plain(k=2, normalize_routing_weights=1, **CLAMPED),
    plain(k=EXPERTS, **SWIGLU),
    quantised(4, **CLAMPED),
    quantised(4, 16, **SWIGLU),
    quantised(4, 32, has_zeros=True, activation_type="silu"),
    quantised(4, has_zeros=True),
    quantised(8, has_zeros=True, **SWIGLU),
    quantised(2, 16, **SWIGLU),
    quantised(4, 16, shares=np.abs(SCORES[::-1]), **SWIGLU),
    quantised(4, 16, shares=np.abs(SCORES[::-1]), normalize_routing_weights=1, **SWIGLU),
]


@pytest.mark.parametrize(("model", "x"), CASES)
def test_results(model, x):
    check(model, {"in0": x}, oracle=onnx_runtime)


def routed(first, second, first_scales, second_scales):
    return microsoft_model(
        """g (float[n,256] x, float[n,4] scores) => (float[] y) {
        y = com.microsoft.QMoE<k=2, block_size=32, activation_type="swiglu", swiglu_fusion=1>(
            x, scores, first, first_scales, "", second, second_scales) }""",
        first=first,
        second=second,
        first_scales=first_scales,
        second_scales=second_scales,
    )


def test_weights_keep_their_width_and_idle_experts_are_not_read():
    weights = [u8(4, 512, 128), u8(4, 256, 128), random(4, 512, 8) / 64, random(4, 256, 8) / 64]
    expected_model = routed(*weights)
    weights[2][1] = np.nan
    compiled = tenon.compile(routed(*weights))
    assert compiled.report()["memory"]["weight_bytes"] < 1.1 * sum(w.nbytes for w in weights)
    for tokens in (1, 9):
        inputs = {"x": random(tokens, 256), "scores": random(tokens, 4) - np.float32([0, 99, 0, 0])}
        assert_close(compiled.run(inputs)["y"], onnx_runtime(expected_model, inputs)[0])
    empty = {"x": random(0, 256), "scores": random(0, 4)}
    assert compiled.run(empty)["y"].shape == (0, 256)


def test_more_choices_than_experts_are_refused():
    with pytest.raises(tenon.Error, match="cannot take 6 of 5"):
        tenon.compile(plain(k=6).values[0])
