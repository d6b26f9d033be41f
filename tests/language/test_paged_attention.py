"""PagedAttention against NumPy, and what keeps its sequences apart."""

import numpy as np
import pytest

import tenon
from helpers import assert_close, random, rms_error

SLOTS = 16
PAGES = 24
POOLS = ["keys", "values", "key_scales", "value_scales"]


class Cache:
    """One layer. Its pools start as NaNs, which no result may show."""

    def __init__(
        self, heads, shared, features, dtype=np.float32, slots=SLOTS, options=None, **settings
    ):
        garbage = 127 if dtype == np.int8 else np.nan
        self.pools = {
            "keys": np.full((PAGES, shared, features, slots), garbage, dtype),
            "values": np.full((PAGES, shared, slots, features), garbage, dtype),
        }
        if dtype == np.int8:
            self.pools |= {
                n: np.full((PAGES, shared, slots), np.nan, np.float32) for n in POOLS[2:]
            }
        graph = tenon.Graph()
        operands = [
            graph.input(name, np.float32, ["rows", count, features])
            for name, count in zip("qkv", [heads, shared, shared], strict=True)
        ]
        operands += [graph.input(name, np.int64, ["rows"]) for name in ["sequences", "positions"]]
        operands.append(graph.input("table", np.int64, ["lines", "columns"]))
        operands += [
            graph.input(n, x.dtype, ["pages", *x.shape[1:]]) for n, x in self.pools.items()
        ]
        y, *pools = graph.op(
            "ai.tenon.PagedAttention", *operands, outputs=1 + len(self.pools), **settings
        )
        graph.output("y", y)
        for name, pool in zip(self.pools, pools, strict=True):
            graph.output(f"new_{name}", pool)
        alias = {f"new_{name}": name for name in self.pools}
        self.model = tenon.compile(graph, alias=alias, **(options or {}))

    def run(self, table, *parts):
        """Each part is a sequence's (q, k, v), and the positions of it that this run takes."""
        feed = {
            name: np.concatenate([data[i][list(rows)] for data, rows in parts])
            for i, name in enumerate("qkv")
        }
        feed["sequences"] = np.repeat(range(len(parts)), [len(rows) for _, rows in parts])
        feed["positions"] = np.concatenate([list(rows) for _, rows in parts])
        y = self.model.run({**feed, "table": np.array(table), **self.pools})["y"]
        return np.split(y, np.cumsum([len(rows) for _, rows in parts])[:-1])


def sequence(length, heads, shared, features, seed=0):
    return [
        random(length, count, features, seed=3 * seed + i)
        for i, count in enumerate([heads, shared, shared])
    ]


def attend(q, k, v, scale=None, window=0, softcap=0.0):
    k, v = (np.repeat(x.astype(float), q.shape[1] // x.shape[1], 1) for x in (k, v))
    scores = np.einsum("qhd,khd->hqk", q, k) * (scale or q.shape[2] ** -0.5)
    if softcap:
        scores = softcap * np.tanh(scores / softcap)
    behind = np.arange(len(q))[:, None] - np.arange(len(q))
    scores[:, (behind < 0) | (behind >= (window or len(q)))] = -np.inf
    weights = np.exp(scores - scores.max(2, keepdims=True))
    return np.einsum("hqk,khd->qhd", weights / weights.sum(2, keepdims=True), v).astype(np.float32)


@pytest.mark.parametrize("options", [{}, {"opt_level": 0}, {"target": "x86-64-v3"}], ids=str)
@pytest.mark.parametrize(
    ("sizes", "slots", "settings"),
    [
        ((6, 2, 64), 64, {}),
        ((2, 2, 80), 16, {"window": 21, "scale": 0.25}),
        ((7, 1, 5), 48, {"softcap": 2.0}),
        ((1, 1, 1), 16, {"window": 1}),
    ],
)
def test_a_prompt_agrees_with_numpy(sizes, slots, settings, options):
    data = sequence(150, *sizes)
    cache = Cache(*sizes, slots=slots, options=options, **settings)
    table = np.random.default_rng(0).permutation(PAGES)[None]
    assert_close(cache.run(table, (data, range(150)))[0], attend(*data, **settings))


def test_f16_pools_round_only_the_keys_and_values():
    q, k, v = data = sequence(70, 4, 2, 24)
    (y,) = Cache(4, 2, 24, np.float16).run([range(5)], (data, range(70)))
    assert_close(y, attend(q, k.astype(np.float16), v.astype(np.float16)))


def test_pools_of_bytes_lose_about_one_percent():
    data = sequence(70, 4, 2, 24)
    (y,) = Cache(4, 2, 24, np.int8).run([range(5)], (data, range(70)))
    assert rms_error(y, attend(*data)) < 0.012


@pytest.mark.parametrize("dtype", [np.float16, np.int8])
@pytest.mark.parametrize("window", [0, 19])
def test_a_row_has_the_same_bits_in_any_batch(dtype, window):
    texts = [sequence(length, 8, 2, 32, seed=length) for length in [90, 41, 64]]
    alone = Cache(8, 2, 32, dtype, options={"threads": 1}, window=window)
    expected = [alone.run([range(6)], (data, range(len(data[0]))))[0] for data in texts]

    rng = np.random.default_rng(1)
    cache = Cache(8, 2, 32, dtype, options={"threads": 2}, window=window)
    table = rng.permutation(PAGES)[:18].reshape(3, 6)
    done = [0, 0, 0]
    while waiting := [i for i in rng.permutation(3) if done[i] < len(expected[i])]:
        steps = {
            i: range(done[i], min(done[i] + rng.choice([1, 1, 2, 7, 20]), len(expected[i])))
            for i in waiting[: rng.integers(1, 4)]
        }
        results = cache.run(table[list(steps)], *[(texts[i], rows) for i, rows in steps.items()])
        for (i, rows), y in zip(steps.items(), results, strict=True):
            np.testing.assert_array_equal(y, expected[i][rows])
            done[i] = rows.stop


@pytest.mark.parametrize("window", [0, 1, 64, 65, 66, 130])
def test_threads_share_one_row_without_changing_its_bits(window):
    data = sequence(300, 3, 1, 20)
    data[0] *= 4  # so that the spans have very different weights
    cache = Cache(3, 1, 20, options={"threads": 2}, window=window)
    (whole,) = cache.run([range(PAGES)], (data, range(300)))
    assert_close(whole, attend(*data, window=window))
    for rows in [*([row] for row in range(300)), range(124, 132), range(124, 133)]:
        np.testing.assert_array_equal(cache.run([range(PAGES)], (data, rows))[0], whole[rows])


def test_sequences_read_a_common_prefix_where_it_lies():
    first, second = sequence(40, 2, 1, 8), sequence(40, 2, 1, 8, seed=1)
    for ours, theirs in zip(second, first, strict=True):
        ours[:32] = theirs[:32]
    cache = Cache(2, 1, 8)
    cache.run([[3, 5]], (first, range(32)))
    results = cache.run([[3, 5, 0], [3, 5, 1]], (first, range(32, 40)), (second, range(32, 40)))
    assert_close(results, [attend(*first)[32:], attend(*second)[32:]])
    assert cache.model.report()["copies"] == []


def test_a_window_needs_no_page_that_it_has_passed():
    data = sequence(50, 2, 1, 8)
    cache = Cache(2, 1, 8, window=10)
    cache.run([[0, 1, 2]], (data, range(45)))
    (y,) = cache.run([[-1, -1, 2, 0]], (data, range(45, 50)))
    assert_close(y, attend(*data, window=10)[45:])


@pytest.mark.parametrize(
    ("table", "rows", "message"),
    [
        ([[0], [0]], [[0], [0]], "sequences 0 and 1 both have page 0, which this run writes"),
        ([[0, 1], [0, 2]], [[16], [3]], "both have page 0, which this run writes"),
        ([[0, 1, 2], [1, 0, 3]], [[32], [32]], "cannot hold two ranges"),
        ([[0, 0]], [[15, 16]], "cannot hold two ranges"),
        ([[PAGES]], [[0]], f"has page {PAGES}, and the pools have {PAGES}"),
        ([[-1, 0]], [[16]], "has page -1"),
        ([[0]], [[16]], "no position 16 of sequence 0"),
        ([[0]], [[-1]], "no position -1"),
        ([[0]], [[0], [0]], "no position 0 of sequence 1"),
        ([[0]], [[1, 3]], "row 1 is out of order"),
    ],
)
def test_a_table_that_mixes_sequences_is_refused_before_any_write(table, rows, message):
    data = sequence(40, 2, 1, 8)
    cache = Cache(2, 1, 8)
    with pytest.raises(tenon.Error, match=message):
        cache.run(table, *[(data, positions) for positions in rows])
    assert all(np.isnan(pool).all() for pool in cache.pools.values())


def test_heads_that_do_not_fit_are_refused():
    with pytest.raises(tenon.Error, match="3 heads of queries cannot share 2 of keys"):
        Cache(3, 2, 8)
