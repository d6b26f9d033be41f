"""What a seed promises, and the bounds of uniform numbers."""

import numpy as np
import onnx
import pytest
from ml_dtypes import bfloat16

import tenon
from helpers import model_from

COUNT = 64
#: Each draws `u` from `x`, which holds halves.
DRAWS = [
    f"u = RandomUniform<shape=[1,{COUNT}], seed=3.0>()",
    f"u = RandomNormal<shape=[1,{COUNT}], seed=3.0>()",
    "u = RandomUniformLike<seed=3.0>(x)",
    "u = RandomNormalLike<seed=3.0>(x)",
    "u = Bernoulli<seed=3.0>(x)",
    f"k = Multinomial<sample_size={COUNT}, seed=3.0>(x) u = Cast<to=1>(k)",
    "yes = Constant<value=bool {1}>() u = Dropout<seed=3>(x, , yes)",
]
#: Each makes four draws, and gives them as `y`.
REPEATS = {
    "loop": 'y = Loop<body = b (int64 i, bool c) => (c, u) {{ {draw} }}>(four, "")',
    "nested loops": """y = Loop<body = a (int64 i, bool c) => (c, z) {{
        z = Loop<body = b (int64 j, bool d) => (d, u) {{ {draw} }}>(two, "") }}>(two, "")""",
    "branch in a loop": """y = Loop<body = a (int64 i, bool c) => (c, z) {{
        is_late = Less(two, i)
        z = If<then_branch = t () => (u) {{ {draw} }}, else_branch = e () => (u) {{ {draw} }}>(
            is_late) }}>(four, "")""",
    "scan": "y = Scan<num_scan_inputs=1, body = b (row) => (u) {{ {draw} }}>(rows)",
    "listed sequence": """s = SequenceConstruct(x, x, x, x)
        t = SequenceMap<body = b (item) => (float[] u) {{ {draw} }}>(s)
        y = ConcatFromSequence<axis=0>(t)""",
    "packed sequence": f"""s = SplitToSequence(rows)
        t = SequenceMap<body = b (float[1] item) => (float[1,{COUNT}] u) {{{{ {{draw}} }}}}>(s)
        y = ConcatFromSequence<axis=0>(t)""",
    "functions": """a = local.Draw(x) b = local.Draw(x) c = local.Twice(x)
        y = Concat<axis=0>(a, b, c)""",
    "functions in a loop": """y = Loop<body = b (int64 i, bool c) => (c, z) {{
        z = local.Twice(x) }}>(two, "")""",
}
FUNCTIONS = """
    <domain: "local", opset_import: ["" : 20]> Draw (x) => (u) {{ {draw} }}
    <domain: "local", opset_import: ["" : 20, "local" : 1]>
    Twice (x) => (y) {{ a = local.Draw(x) b = local.Draw(x) y = Concat<axis=0>(a, b) }}"""


def four_draws(repeat, draw, **options):
    text = f"g (float[1,{COUNT}] x, float[n] rows) => (y) {{{{ {repeat} }}}} {FUNCTIONS}"
    model = tenon.compile(model_from(text.format(draw=draw), two=2, four=4), **options)
    inputs = {"x": np.full((1, COUNT), 0.5, np.float32), "rows": np.zeros(4, np.float32)}
    first, second = (model.run(inputs)["y"].reshape(4, COUNT) for _ in range(2))
    np.testing.assert_array_equal(first, second)
    return first


@pytest.mark.parametrize("draw", DRAWS)
def test_every_seeded_operator_draws_anew_in_each_iteration(draw):
    assert len(np.unique(four_draws(REPEATS["loop"], draw), axis=0)) == 4


@pytest.mark.parametrize("repeat", REPEATS.values(), ids=REPEATS)
def test_a_seed_starts_a_stream_wherever_its_node_repeats(repeat):
    draws = four_draws(repeat, DRAWS[0])
    assert len(np.unique(draws)) == draws.size
    np.testing.assert_array_equal(draws[0], np.float32(np.random.RandomState(3).rand(COUNT)))
    np.testing.assert_array_equal(draws, four_draws(repeat, DRAWS[0], opt_level=0))


def test_each_member_of_a_batched_scan_draws_anew():
    text = """g (float[2,3] x) => (y) { y = Scan<num_scan_inputs=1, body = b (item) => (u) {
        u = RandomUniform<shape=[1], seed=3.0>() }>("", x) }"""
    y = tenon.compile(model_from(text, 8)).run({"x": np.zeros((2, 3), np.float32)})["y"]
    assert len(np.unique(y)) == 6


def test_neighbouring_seeds_share_no_iteration():
    draws = [four_draws(REPEATS["loop"], DRAWS[0].replace("3.0", seed)) for seed in ("3.0", "4.0")]
    assert len(np.unique(np.concatenate(draws), axis=0)) == 8


def uniform(dtype, low, high):
    code = onnx.helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
    attributes = f"shape=[50000], dtype={code}, low={low:.9e}, high={high:.9e}, seed=1.0"
    model = model_from(f"g () => (y) {{ y = RandomUniform<{attributes}>() }}", 22)
    return tenon.compile(model).run({})["y"].astype(np.float64)


@pytest.mark.parametrize("dtype", [np.float16, bfloat16])
@pytest.mark.parametrize(("low", "high"), [(0, 1), (-2, -1), (0.1, 0.3), (-0.3, 0.7), (-2e-7, 0)])
def test_uniform_numbers_stay_in_a_half_open_interval(dtype, low, high):
    y = uniform(dtype, low, high)
    assert np.float32(low) <= y.min() and y.max() < np.float32(high)


@pytest.mark.parametrize(
    ("dtype", "low", "high", "expected"),
    [
        (np.float32, 2**23, 2**23 + 3, [2**23, 2**23 + 1, 2**23 + 2]),
        (np.float16, 1024.25, 1027.75, [1025, 1026, 1027]),
        (np.float16, 65472, 70000, [65472, 65504]),
        (np.float16, 1027, 1024, [1025, 1026, 1027]),
        (np.float16, 1024.125, 1024.25, [1024]),
        (np.float64, 5, 5, [5]),
    ],
)
def test_uniform_numbers_reach_all_that_lies_between_the_bounds(dtype, low, high, expected):
    assert np.unique(uniform(dtype, low, high)).tolist() == expected
