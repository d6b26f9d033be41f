"""Who may skip the copy: each row of the table in docs/distributed.md, with buffers that move."""

import pytest

import tenon
from helpers import assert_close, model_from, random
from ranks import collectives_of, run_cases

RANKS = 2
# Each graph comes with its results on a rank, from `x` and `v` there and a sum over the ranks.
EDGES = (
    "g (float[3,4] x, float[4] v) => (float[] y) { y = ai.tenon.AllReduce(x) }",
    lambda x, v, total: [total(lambda x, v: x)],
)
INTERIOR = (
    """g (float[3,4] x, float[4] v) => (float[] y) {
        a = Abs(x)
        s = ai.tenon.AllReduce(a)
        y = Add(s, v)
    }""",
    lambda x, v, total: [total(lambda x, v: abs(x)) + v],
)
DYNAMIC = (EDGES[0].replace("3,4", "n,4"), EDGES[1])
STATIC_REGION = (
    """g (float[n,4] x, float[4] v) => (float[] y) {
        s = ai.tenon.AllReduce(v)
        t = Sub(s, v)
        y = Mul(x, t)
    }""",
    lambda x, v, total: [x * (total(lambda x, v: v) - v)],
)
TWO_REGIONS = (
    """g (float[n,4] x, float[4] v) => (float[] y) {
        a = Abs(v)
        s = ai.tenon.AllReduce(a)
        scaled = Mul(x, s)
        m = ReduceSum<keepdims=0>(scaled, zero)
        t = ai.tenon.AllReduce(m)
        y = Add(x, t)
    }""",
    lambda x, v, total: [x + total(lambda x, v: x.sum(0)) * total(lambda x, v: abs(v))],
)
# The graph, `refresh_addresses`, the bindings, the values that are staged, and the ports that are.
ROWS = {
    "static": (EDGES, False, ["persistent"], ["x", "y"], ["x", "y"]),
    "static, inside": (INTERIOR, False, ["persistent"], [], []),
    "refreshed": (EDGES, True, ["refreshed"], [], []),
    "static region": (STATIC_REGION, False, ["persistent"], ["v"], ["v"]),
    "static region, refreshed": (STATIC_REGION, True, ["persistent"], ["v"], ["v"]),
    "two static regions": (TWO_REGIONS, False, ["persistent"] * 2, ["m"], []),
    "two static regions, refreshed": (TWO_REGIONS, True, ["persistent"] * 2, ["m"], []),
    "dynamic": (DYNAMIC, False, ["plain"], [], []),
    "dynamic, refreshed": (DYNAMIC, True, ["plain"], [], []),
}


def compile_row(name):
    (text, _), refresh, *_ = ROWS[name]
    return tenon.compile(model_from(text, zero=[0]), shards=RANKS, refresh_addresses=refresh)


def inputs_of(name, rank):
    """The long run makes the arena of the dynamic regions grow, and so move."""
    lengths = (3, 3, 3) if "3,4" in ROWS[name][0][0] else (3, 5000, 1)
    seeds = enumerate(lengths, 10 * rank)
    return [{"x": random(n, 4, seed=seed), "v": random(4, seed=seed)} for seed, n in seeds]


@pytest.fixture(scope="module")
def job(tmp_path_factory):
    cases = {
        name: (compile_row(name), [inputs_of(name, rank) for rank in range(RANKS)]) for name in ROWS
    }
    return run_cases(tmp_path_factory.mktemp("binding"), RANKS, cases)


@pytest.mark.parametrize("name", ROWS)
def test_results_follow_the_buffers(job, name):
    for run, everywhere in enumerate(zip(*(inputs_of(name, r) for r in range(RANKS)), strict=True)):

        def total(formula, everywhere=everywhere):
            return sum(formula(**inputs) for inputs in everywhere)

        for rank, inputs in enumerate(everywhere):
            expected = ROWS[name][0][1](**inputs, total=total)
            assert_close(list(job[name][rank][run].values()), expected)


@pytest.mark.parametrize("name", ROWS)
def test_the_report_gives_each_decision(name):
    _, _, bindings, staged, copied_ports = ROWS[name]
    model = compile_row(name)
    report = model.report()
    assert collectives_of(model, "binding") == bindings
    assert [copy["value"] for copy in report["copies"]] == staged
    assert all("staging copy" in copy["reason"] for copy in report["copies"])
    assert [port["name"] for port in report["io"]] == ["x", "v", "y"]
    assert [port["name"] for port in report["io"] if not port["zero_copy"]] == copied_ports
    assert [info.name for info in model.inputs] == ["x", "v"]


def test_a_port_that_is_not_copied_says_why():
    for name, reason in ("refreshed", "bound anew"), ("dynamic", "plain non-blocking"):
        x, _, y = compile_row(name).report()["io"]
        assert reason in x["reason"]
        assert reason in y["reason"]


def test_a_dynamic_graph_is_divided_into_regions():
    report = compile_row("two static regions").report()
    regions = report["regions"]
    assert [region["kind"] for region in regions] == ["static", "dynamic", "static", "dynamic"]
    for collective, region in zip(report["collectives"], regions[::2], strict=True):
        assert collective["step"] - region["first_step"] in range(region["steps"])
    assert [region["kind"] for region in compile_row("static").report()["regions"]] == ["static"]


@pytest.mark.parametrize("refresh", [False, True])
def test_an_input_is_overwritten_only_if_it_is_aliased(refresh):
    def in_place(**options):
        model = tenon.compile(model_from(EDGES[0]), refresh_addresses=refresh, **options)
        return collectives_of(model, "in_place") == [True] and not model.report()["copies"]

    assert not in_place()
    assert in_place(alias={"y": "x"}) == refresh
