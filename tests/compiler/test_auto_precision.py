"""`precision="auto"`, judged by ONNX Runtime on inputs that it has not seen.

Which format is fastest depends on the machine, so they assume only that int8 beats f32.
"""

import numpy as np
import onnx
import pytest

import tenon
from helpers import command, formats_in, model_from, onnx_runtime, random, rms_error

TARGETS = ["native", "x86-64-v3"]
CHANNELS = 128


def named(model):
    for node in model.graph.node:
        node.name = node.output[0]
    return model


def network():
    """A stem, a pooling and a residual block. Its channels differ much in size."""
    sizes = np.logspace(-1, 1, CHANNELS, dtype=np.float32)
    text = """g (float[n,3,24,24] x) => (y) {
        stem = Conv<pads=[1,1,1,1]>(x, w0) a = Relu(stem) p = MaxPool<kernel_shape=[2,2]>(a)
        first = Conv(p, w1) r = Relu(first) second = Conv(r, w2) b = Tanh(second)
        third = Conv<pads=[2,2,2,2], dilations=[2,2]>(b, w3) s = Add(third, r) t = Relu(s)
        y = Conv(t, w4) }"""
    pointwise = [random(CHANNELS, CHANNELS, 1, 1, seed=i) / 11 for i in range(3)]
    return named(
        model_from(
            text,
            w0=random(CHANNELS, 3, 3, 3) / 5 * sizes[:, None, None, None],
            w1=pointwise[0] / sizes[:, None, None],
            w2=pointwise[1],
            w3=random(CHANNELS, CHANNELS, 3, 3) / 34,
            w4=pointwise[2],
        )
    )


def images(count, first=0):
    return [{"x": random(1, 3, 24, 24, seed=first + i)} for i in range(count)]


def chain():
    """Two results of `fragile` nearly cancel, which magnifies its error a hundred times."""
    w = random(512, 256) / 22
    text = """g (float[n,512] x) => (y) {
        sturdy = MatMul(x, w0) fragile = MatMul(sturdy, w1)
        a, b = Split<axis=1, num_outputs=2>(fragile) d = Sub(a, b) y = MatMul(d, w2) }"""
    return named(
        model_from(
            text,
            w0=random(512, 512) / 22,
            w1=np.hstack([w, w + random(512, 256, seed=1) / 2200]),
            w2=random(256, 512),
        )
    )


def rows(count, first=0):
    return [{"x": random(96, 512, seed=first + i)} for i in range(count)]


def auto(source, samples, max_error=0.05, **options):
    options = {"threads": 1, "on_progress": lambda _: None, **options}
    return tenon.compile(source, precision="auto", samples=samples, max_error=max_error, **options)


def worst_error(model, source, feeds):
    return max(rms_error(model.run(feed)["y"], onnx_runtime(source, feed)[0]) for feed in feeds)


def by_node(model):
    return {x["node"].split('"')[1]: x for x in model.report()["precision"]["products"]}


@pytest.fixture(scope="module", params=TARGETS)
def fast_network(request):
    return auto(network(), images(9), target=request.param)


def test_convolutions_keep_within_the_budget_on_other_inputs(fast_network):
    assert "int8" in formats_in(fast_network)
    assert worst_error(fast_network, network(), images(6, 100)) <= 0.05
    precision = fast_network.report()["precision"]
    assert 0 < precision["error"] <= 0.05
    assert "3 were kept back" in precision["outcome"]


@pytest.mark.parametrize("odd", [np.nan, np.inf, 1e6])
def test_nothing_depends_on_the_rest_of_the_batch(fast_network, odd):
    x = random(3, 3, 24, 24)
    alone = fast_network.run({"x": x[:1]})["y"]
    x[1, 0, 7, 7] = odd
    y = fast_network.run({"x": x})["y"]
    np.testing.assert_array_equal(y[:1], alone)
    assert np.isfinite(odd) or np.isnan(y[1, :, 6:8, 6:8]).all()


@pytest.mark.parametrize("target", TARGETS)
def test_a_sensitive_layer_stays_wide_and_the_report_says_why(target):
    model = auto(chain(), rows(6), target=target)
    products = by_node(model)
    assert products["fragile"]["format"] in ("f32", "int16")
    assert "the budget has no room for int8" in products["fragile"]["reason"]
    assert products["sturdy"]["format"] == "int8"
    assert "times as fast, and adds an error of" in products["sturdy"]["reason"]
    assert worst_error(model, chain(), rows(3, 100)) <= 0.05


def test_a_budget_that_bf16_cannot_keep():
    model = auto(chain(), rows(4), 0.002)
    assert formats_in(model) <= {"int16", "f32"}
    assert worst_error(model, chain(), rows(3, 100)) <= 0.002


def test_if_nothing_fits_it_stays_in_f32_and_says_so():
    news = []
    model = auto(chain(), rows(4), 1e-7, on_progress=news.append)
    assert formats_in(model) == {"f32"}
    assert "stays as it is written" in model.report()["precision"]["outcome"]
    assert "stays as it is written" in news[-1]
    assert any("measuring the harm of 3 layers" in line for line in news)


def test_a_mix_that_fails_on_the_samples_kept_back_is_not_taken():
    samples = images(6)
    samples[1]["x"] *= 30
    source = network()
    assert worst_error(auto(source, samples), source, samples) <= 0.05


def test_kept_layers_and_layers_in_a_loop():
    text = (
        """g (float[t,64,256] x) => (y) { h = LSTM<hidden_size=256>(x, w, r) y = MatMul(h, v) }"""
    )
    weights = {"w": random(1, 1024, 256) / 16, "r": random(1, 1024, 256, seed=1) / 32}
    source = named(model_from(text, v=random(256, 256), **weights))
    feeds = [{"x": random(5, 64, 256, seed=i)} for i in range(6)]
    model = auto(source, feeds[:4], keep_dtype=["y"])
    assert by_node(model)["y"]["format"] == "f32"
    assert by_node(model)["h"]["format"] == "int8"
    assert worst_error(model, source, feeds[4:]) <= 0.05


def with_nan():
    samples = rows(4)
    samples[2]["x"][3, 3] = np.nan
    return samples


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"samples": None}, "at least 4 different samples .* has 0"),
        ({"samples": rows(2) * 5}, "at least 4 different samples .* has 2"),
        ({"samples": rows(1)[0]}, "a list with one dict"),
        ({"samples": [np.zeros(3)]}, "sample 0 is a ndarray"),
        ({"samples": [*rows(4), {"z": random(2, 512)}]}, 'sample 4: .*"[xz]"'),
        ({"samples": [*rows(4), {"x": random(2, 512, dtype=np.float64)}]}, "sample 4: .*f64"),
        ({"samples": [*rows(4), {"x": random(2, 500)}]}, "sample 4: .*500"),
        ({"samples": with_nan()}, 'sample 2: input "x" holds a NaN'),
        ({"samples": "nowhere"}, "nowhere is not a folder"),
        ({"max_error": 0}, "max_error .* not 0"),
        ({"max_error": 5}, "max_error .* not 5"),
        ({"max_error": np.nan}, "max_error .* not nan"),
        ({"precision": "int8"}, 'samples and max_error are for precision "auto"'),
        ({"target": "sm_80"}, "not supported on a GPU"),
    ],
)
def test_bad_samples_and_budgets_are_refused(options, message):
    with pytest.raises(tenon.Error, match=message):
        tenon.compile(chain(), **{"precision": "auto", "samples": rows(4), **options})


def test_a_model_without_float_outputs_is_refused():
    text = "g (float[n,512] x) => (y) { s = MatMul(x, w) y = ArgMax<axis=1>(s) }"
    with pytest.raises(tenon.Error, match="measures float outputs"):
        auto(model_from(text, w=random(512, 64)), rows(4))


def test_an_error_in_the_listener_ends_the_compile():
    with pytest.raises(ZeroDivisionError):
        auto(chain(), rows(4), on_progress=lambda _: 1 / 0)


@pytest.fixture
def folder(tmp_path):
    onnx.save(chain(), tmp_path / "m.onnx")
    (tmp_path / "samples").mkdir()
    for i, feed in enumerate(rows(4)):
        (np.savez_compressed if i % 2 else np.savez)(tmp_path / f"samples/{i}.npz", **feed)
    (tmp_path / "samples/._0.npz").write_bytes(b"a file system's own")
    (tmp_path / "samples/notes.txt").write_text("no sample")
    return tmp_path


def test_samples_may_be_files(folder):
    for samples in (folder / "samples", (folder / "samples").glob("?.npz")):
        assert "int8" in formats_in(auto(folder / "m.onnx", samples))


def test_the_command_line_takes_a_folder(folder):
    options = (
        folder / "m.onnx",
        "--precision=auto",
        f"--samples={folder}/samples",
        "--max-error=0.05",
    )
    assert "Precision: the error is at most" in command("inspect", "--no-cache", *options)
    np.save(folder / "x.npy", rows(1, 100)[0]["x"])
    assert "0.05 of the RMS" in command("verify", *options, f"--input=x={folder}/x.npy")

    damaged = bytearray((folder / "samples/0.npz").read_bytes())
    damaged[5000] ^= 1
    for content, message in ((damaged, '0.npz: "x": it is damaged'), (b"", "0.npz: cannot read")):
        (folder / "samples/0.npz").write_bytes(content)
        assert message in command("compile", *options, status=1)
        with pytest.raises(tenon.Error, match=r"0\.npz: cannot read"):
            auto(folder / "m.onnx", folder / "samples")
