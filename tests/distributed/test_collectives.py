"""The four collectives against NumPy, with other data on each rank."""

import ml_dtypes
import numpy as np
import pytest

import tenon
from helpers import assert_close, model_from, random
from ranks import collectives_of, run_cases

RANKS = 4
TYPES = {
    "float": np.float32,
    "double": np.float64,
    "float16": np.float16,
    "bfloat16": ml_dtypes.bfloat16,
    "int8": np.int8,
    "int64": np.int64,
    "uint8": np.uint8,
    "uint16": np.uint16,
    "uint32": np.uint32,
    "uint64": np.uint64,
}
REDUCTIONS = {"sum": np.sum, "max": np.max, "min": np.min, "prod": np.prod}
# Persistent, refreshed and plain requests, and a number of ranks that only a run knows.
WAYS = {
    "static": ("4,8", {"shards": RANKS}),
    "refreshed": ("4,8", {"shards": RANKS, "refresh_addresses": True}),
    "dynamic": ("n,8", {"shards": RANKS}),
    "any ranks": ("4,8", {}),
    "unoptimised": ("4,8", {"shards": RANKS, "opt_level": 0}),
}
# Each takes the operands of all ranks, and gives the result on one.
OPERATORS = {
    "AllReduce": lambda xs, rank: xs.sum(0),
    "AllGather": lambda xs, rank: np.concatenate(xs, 0),
    "AllGather<axis=-1>": lambda xs, rank: np.concatenate(xs, 1),
    "ReduceScatter": lambda xs, rank: np.split(xs.sum(0), RANKS, 0)[rank],
    'ReduceScatter<axis=1, op="max">': lambda xs, rank: np.split(xs.max(0), RANKS, 1)[rank],
    "Broadcast": lambda xs, rank: xs[0],
    "Broadcast<root=3>": lambda xs, rank: xs[3],
}
OPERANDS = random(2, RANKS, 4, 8)  # by run and rank
EXTREMES = ['AllReduce<op="max">', 'AllReduce<op="min">', 'ReduceScatter<op="max">']
# Zeros. In row r, rank r has a NaN, and is alone with the sign of two others.
SPECIAL = np.zeros((1, RANKS, 4, 8), np.float32)
SPECIAL[..., 2] = -0.0
SPECIAL[0, range(RANKS), range(4), :3] = [np.nan, -0.0, 0.0]

CONTROL_FLOW = """g (float[4,8] x, bool c) => (float[4,8] y) {
    y = Loop(trips, "", x) <body =
      body (int64 i, bool go, float[4,8] a) => (bool on, float[4,8] b) {
        on = Identity(go)
        b = If(c) <
            then_branch = yes () => (float[4,8] s) { s = ai.tenon.AllReduce(a) },
            else_branch = no () => (float[4,8] t) { t = ai.tenon.Broadcast<root=1>(a) }>
    }>
}"""
# `a` is read again, and then overwritten, while its AllReduce could be under way.
OVERLAPPING = """g (float[4,8] x) => (float[4,8] y, float[4,8] z) {
    a = Exp(x)
    s = ai.tenon.AllReduce(a)
    y = Mul(s, x)
    p = MatMul(a, w)
    q = Softmax(p)
    t = ai.tenon.AllReduce<op="max">(q)
    z = Neg(t)
}"""


def graph_of(nodes, shape="4,8", dtype="float"):
    outputs = ", ".join(f"{dtype}[] y{i}" for i in range(len(nodes)))
    body = "\n".join(f"y{i} = ai.tenon.{node}(x)" for i, node in enumerate(nodes))
    return model_from(f"g ({dtype}[{shape}] x) => ({outputs}) {{ {body} }}")


def typed_operands(dtype):
    """Small whole numbers. Unsigned types wrap the negative ones, which sets their top bit."""
    return np.rint(2 * OPERANDS[:1]).astype(np.int64).astype(dtype)


@pytest.fixture(scope="module")
def job(tmp_path_factory):
    def runs(operands, **others):
        return [[{"x": run[rank], **others} for run in operands] for rank in range(RANKS)]

    cases = {
        way: (tenon.compile(graph_of(OPERATORS, shape), **options), runs(OPERANDS))
        for way, (shape, options) in WAYS.items()
    }
    for name, dtype in TYPES.items():
        model = graph_of([f'AllReduce<op="{op}">' for op in REDUCTIONS], dtype=name)
        cases[name] = (tenon.compile(model), runs(typed_operands(dtype)))
    for way in ("static", "dynamic"):
        shape, options = WAYS[way]
        model = tenon.compile(graph_of(EXTREMES, shape), **options)
        cases[f"special {way}"] = (model, runs(SPECIAL))
    cases["empty"] = (cases["dynamic"][0], runs(OPERANDS[:, :, :0]))
    cases["overlapping"] = (tenon.compile(model_from(OVERLAPPING, w=random(8, 8))), runs(OPERANDS))
    looping = tenon.compile(model_from(CONTROL_FLOW, trips=2))
    for taken in (True, False):
        cases[taken] = (looping, runs(OPERANDS, c=np.array(taken)))
    return run_cases(tmp_path_factory.mktemp("collectives"), RANKS, cases)


@pytest.mark.parametrize("way", WAYS)
def test_each_collective_in_each_way_of_binding(job, way):
    for rank, runs in enumerate(job[way]):
        for outputs, operands in zip(runs, OPERANDS, strict=True):
            expected = [formula(operands, rank) for formula in OPERATORS.values()]
            assert_close(list(outputs.values()), expected)


@pytest.mark.parametrize("name", TYPES)
def test_each_reduction_of_each_type(job, name):
    dtype = TYPES[name]
    operands = typed_operands(dtype)[0]
    wide = operands.astype(np.float64) if "float" in name else operands
    for runs in job[name]:
        for got, reduction in zip(runs[0].values(), REDUCTIONS.values(), strict=True):
            np.testing.assert_array_equal(got, reduction(wide, 0).astype(dtype), strict=True)


@pytest.mark.parametrize("way", ["static", "dynamic"])
def test_max_and_min_keep_a_nan_and_order_zeros_from_any_rank(job, way):
    for (outputs,) in job[f"special {way}"]:
        for got, is_negative in zip(outputs.values(), [False, True, False], strict=True):
            assert np.isnan(got[:, 0]).all()
            assert (got[:, 1:] == 0).all()
            assert (np.signbit(got[:, 1:3]) == is_negative).all()


def test_empty_tensors(job):
    for runs in job["empty"]:
        assert [y.size for y in runs[0].values()] == [0] * len(OPERATORS)


def test_collectives_inside_loops_and_branches(job):
    for summed, copied in zip(job[True], job[False], strict=True):
        for run, operands in enumerate(OPERANDS):
            assert_close(summed[run]["y"], RANKS * operands.sum(0))
            assert_close(copied[run]["y"], operands[1])


def test_independent_steps_run_while_a_collective_is_under_way(job):
    report = tenon.compile(model_from(OVERLAPPING, w=random(8, 8))).report()
    first = report["collectives"][0]
    meanwhile = report["steps"][first["step"] + 1 : first["wait_before_step"]]
    assert {"matmul", "all_reduce"} <= {step["kind"] for step in meanwhile}
    for rank, runs in enumerate(job["overlapping"]):
        for outputs, operands in zip(runs, OPERANDS, strict=True):
            scores = np.exp(np.exp(operands) @ random(8, 8))
            assert_close(outputs["y"], np.exp(operands).sum(0) * operands[rank])
            assert_close(outputs["z"], -(scores / scores.sum(-1, keepdims=True)).max(0))


@pytest.mark.parametrize("shape", ["4,8", "n,8"])
def test_a_collective_works_in_place_where_its_operand_dies(shape):
    def in_place(last):
        text = f"""g (float[{shape}] x) => (float[] y) {{
            a = Exp(x)
            s = ai.tenon.AllReduce(a)
            y = Add(s, {last})
        }}"""
        return collectives_of(tenon.compile(model_from(text)), "in_place")

    assert in_place("x") == [True]
    assert in_place("a") == [False]


def test_collectives_keep_their_order_and_are_neither_folded_nor_merged():
    text = """g (float[1000] x) => (float[] y, float[] z, float[] w) {
        big = Tile(x, times)
        a = ai.tenon.Broadcast(big)
        z = ai.tenon.AllReduce(one)
        w = ai.tenon.AllReduce(one)
        y = ReduceSum(a)
    }"""
    model = tenon.compile(model_from(text, times=[100], one=np.ones(1, np.float32)))
    assert sorted(collectives_of(model)) == ["all_reduce", "all_reduce", "broadcast"]
    imported = tenon.compile(model_from(text, times=[100], one=np.ones(1, np.float32)), opt_level=0)
    assert collectives_of(model) == collectives_of(imported)


@pytest.mark.parametrize(
    ("node", "message"),
    [
        ('AllReduce<op="mean">', "mean"),
        ("AllGather<axis=2>", "axis 2"),
        ("ReduceScatter<axis=1>", r"axis 1 of f32\[4,8\] does not divide among 3 ranks"),
        ("Broadcast<root=3>", "the root 3 is not a rank"),
        ("Broadcast<root=-1>", "the root -1 is not a rank"),
    ],
)
def test_bad_attributes(node, message):
    with pytest.raises(tenon.Error, match=message):
        tenon.compile(graph_of([node]), shards=3)
