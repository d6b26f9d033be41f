"""What a run costs once it repeats: one graph launch, with no capture, allocation or extra wait."""

import numpy as np
import pytest

import tenon
from foreign_arrays import ForeignArray, address_in, download, new_stream
from helpers import assert_close, model_from, random, reference

WEIGHTS = {name: random(16, 16, seed=seed) / 4 for seed, name in enumerate("uvw")}
BRANCHES = model_from(
    """g (float[n,16] x) => (y) {
        a = MatMul(x, u) p = Softmax(a)
        b = MatMul(x, v) q = LogSoftmax(b)
        s = Mul(p, q) y = MatMul(s, w) }""",
    **WEIGHTS,
)
DECODER = model_from(
    """g (float[n,16] x, float[m,16] past) => (y, present) {
        k = MatMul(x, u)
        present = Concat<axis=0>(past, k)
        e = Exp(present)
        t = ReduceMean(e, first)
        y = Add(x, t) }""",
    u=WEIGHTS["u"],
    first=[0],
)


@pytest.fixture(scope="module")
def model():
    return tenon.compile(BRANCHES, target="cuda")


def costs(simulator, *names):
    counters = simulator.counters()
    simulator.reset_counters()
    return tuple(counters[name] for name in names)


def expected(x):
    return reference(BRANCHES, {"x": x})[0]


def test_replays_give_the_bits_of_the_first_run(model):
    assert model.report()["placement"]["streams"] > 1
    session, x = model.session(), random(5, 16)
    first = session.run({"x": x})["y"]
    assert_close(first, expected(x))
    for _ in range(8):
        session.run({"x": -x})
        np.testing.assert_array_equal(session.run({"x": x})["y"], first)


def test_a_run_on_host_arrays_is_one_launch_between_two_copies(model, simulator):
    session, x = model.session(), random(5, 16)
    for _ in range(2):
        session.run({"x": x})
    simulator.reset_counters()
    session.run({"x": x})
    assert (
        costs(simulator, "uploads", "graph_launches", "downloads", "synchronisations") == (1,) * 4
    )


def test_a_run_on_the_same_device_arrays_is_one_launch_and_nothing_else(model, simulator):
    session, x = model.session(), random(5, 16)
    inputs, out = {"x": ForeignArray(x)}, {"y": ForeignArray(np.zeros_like(x))}
    for _ in range(2):
        session.run(inputs, out)
    out["y"].read_base()
    simulator.reset_counters()
    session.run(inputs, out)
    assert costs(simulator, "graph_launches", "captures", "synchronisations") == (1, 0, 0)
    assert_close(out["y"].read_base(), expected(x))
    assert costs(simulator, "uploads", "device_copies", "fills") == (0, 0, 0)


def test_runs_in_flight_each_keep_their_own_addresses_and_sizes(model):
    session = model.session()
    xs = [random(n, 16, seed=seed) for seed, n in enumerate([5, 5, 5, 4, 6, 5, 3])]
    inputs = [ForeignArray(x) for x in xs]
    results = [session.run({"x": x})["y"] for x in inputs]
    for x, y in zip(xs, results, strict=True):
        assert_close(np.asarray(y), expected(x))


def test_new_outputs_come_from_a_pool(model, simulator):
    session, inputs = model.session(), {"x": ForeignArray(random(1, 16))}
    for _ in range(20):
        session.run(inputs)
    simulator.reset_counters()
    for _ in range(32):
        session.run(inputs)
    assert costs(simulator, "allocations", "captures", "synchronisations") == (0, 0, 2)


def test_a_dropped_output_is_not_reused_under_a_reader_on_another_stream(model, driver):
    session, reader, x = model.session(), new_stream(), random(1, 16)
    inputs = [{"x": ForeignArray(x * (i / 8))} for i in range(40)]
    copies = [driver.allocate(x.nbytes) for _ in inputs]
    for copy, given in zip(copies, inputs, strict=True):
        capsule = session.run(given)["y"].__dlpack__(stream=reader, max_version=(1, 0))
        driver.call("cuMemcpyDtoDAsync_v2", copy, address_in(capsule), x.nbytes, reader)
    driver.call("cuStreamSynchronize", 0)
    for i, copy in enumerate(copies):
        assert_close(download(copy, x.shape, x.dtype, reader), expected(x * (i / 8)))


def test_changing_lengths_rarely_capture(simulator):
    source = model_from("g (float[n,64] x) => (y) { a = Softmax(x) y = Softmax<axis=0>(a) }")
    session = tenon.compile(source, target="cuda").session()
    lengths = np.random.default_rng(0).integers(1, 200, 60)
    for length in lengths:
        x = random(length, 64)
        assert_close(session.run({"x": x})["y"], reference(source, {"x": x})[0])
    captures, launches = costs(simulator, "captures", "graph_launches")
    assert captures <= 6
    assert launches >= 50


def test_a_token_is_one_launch_however_long_the_cache(simulator):
    session = tenon.compile(DECODER, target="cuda", state={"present": "past"}).session()
    past = np.zeros((0, 16), np.float32)

    def step(x):
        nonlocal past
        y, past = reference(DECODER, {"x": x, "past": past})
        assert_close(session.run({"x": x})["y"], y)

    for seed in range(2):
        step(random(1, 16, seed=seed))
    simulator.reset_counters()
    for seed in range(70):
        step(random(1, 16, seed=seed))
    assert costs(simulator, "graph_launches", "captures") == (70, 0)
    assert_close(session.state["past"], past)


def test_sessions_share_the_weights_and_the_kernels(simulator):
    source = model_from("g (int64[n] i) => (y) { y = Gather(t, i) }", t=random(1000, 64))
    model = tenon.compile(source, target="cuda")
    assert costs(simulator, "allocations", "module_loads") == (0, 0)
    model.run({"i": np.int64([3])})
    simulator.reset_counters()
    assert_close(model.session().run({"i": np.int64([7])})["y"], random(1000, 64)[[7]])
    loads, uploaded = costs(simulator, "module_loads", "bytes_uploaded")
    assert loads == 0
    assert uploaded < 1000


def test_the_weights_of_other_targets_stay_in_the_file(simulator):
    uploaded = []
    for target in ("sm_80", ["native", "sm_80", "aarch64"]):
        x = random(5, 16)
        assert_close(tenon.compile(BRANCHES, target=target).run({"x": x})["y"], expected(x))
        uploaded += costs(simulator, "bytes_uploaded")
    assert uploaded[0] == uploaded[1]


def test_a_profile_times_each_step(model):
    session = model.session()
    for _ in range(3):
        times = session.profile({"x": random(5, 16)})
    assert [time.kind for time in times] == [step["kind"] for step in model.report()["steps"]]
    assert all(0 < time.seconds < 10 for time in times)
