"""Arrays that cross to and from a model on the GPU. The simulator delays whatever work it may, so a
missing order between two streams shows as a wrong answer."""

import gc

import numpy as np
import pytest
from ml_dtypes import bfloat16

import tenon
from foreign_arrays import (
    READ_ONLY,
    ExchangedArray,
    ForeignArray,
    OldForeignArray,
    address_in,
    consume,
    download,
    new_stream,
)
from helpers import assert_close, model_from, random

DOUBLE = model_from("g (float[n, 4] x) => (float[n, 4] y) { y = Add(x, x) }")
X = random(5, 4)


@pytest.fixture(scope="module")
def model():
    return tenon.compile(DOUBLE, target="cuda")


def test_outputs_stay_on_the_gpu_only_if_an_input_was_there(model):
    assert model.gpu == 0
    assert isinstance(model.run({"x": X})["y"], np.ndarray)
    y = model.run({"x": ForeignArray(X)})["y"]
    assert isinstance(y, tenon.DeviceArray)
    assert repr(y) == "DeviceArray(shape=(5, 4), dtype=float32)"
    assert y.__dlpack_device__() == (2, 0)
    assert_close(np.asarray(y), 2 * X)
    assert_close(np.from_dlpack(y, device="cpu"), 2 * X)


@pytest.mark.parametrize("in_session", [False, True])
@pytest.mark.parametrize("kind", [ForeignArray, OldForeignArray, ExchangedArray])
def test_a_run_comes_after_its_producer_and_before_its_consumer(model, kind, in_session):
    runner = model.session() if in_session else model
    producer, own, consumer = new_stream(), new_stream(), new_stream()
    ExchangedArray.current_stream = producer
    for seed, stream in enumerate([None, own, 0, producer, own, None]):
        values = random(5, 4, seed=seed)
        x = kind(values, stream=producer)
        assert_close(consume(runner.run({"x": x}, stream=stream)["y"], consumer), 2 * values)
        assert x.asked_streams == ([] if kind is ExchangedArray else [stream or 1])
        assert x.open_loans == 0


def test_by_default_a_run_is_on_the_current_stream_of_the_arrays_library(model):
    ExchangedArray.current_stream = stream = new_stream()
    out = ExchangedArray(np.zeros_like(X), stream=stream)
    assert model.run({"x": ExchangedArray(X, stream=stream)}, out={"y": out})["y"] is out
    assert_close(out.read_base(stream), 2 * X)


def test_a_stream_may_be_an_object(model):
    class Stream:
        handle = new_stream()

        def __cuda_stream__(self):
            return 0, self.handle

    x = ForeignArray(X)
    assert_close(np.asarray(model.run({"x": x}, stream=Stream())["y"]), 2 * X)
    assert x.asked_streams == [Stream.handle]


def test_an_output_is_shared_and_lives_as_long_as_its_capsule():
    y = tenon.compile(DOUBLE, target="cuda").run({"x": ForeignArray(X)})["y"]
    old, new = y.__dlpack__(), y.__dlpack__(stream=-1, max_version=(1, 0))
    assert address_in(old, is_versioned=False) == address_in(new)
    del y, new
    gc.collect()
    assert_close(download(address_in(old, is_versioned=False), X.shape, X.dtype, 0), 2 * X)


def test_an_output_is_the_next_input(model):
    y = ForeignArray(X)
    for _ in range(3):
        y = model.run({"x": y}, stream=new_stream())["y"]
    assert_close(np.asarray(y), 8 * X)


@pytest.mark.parametrize(
    "part", [lambda x: x[1:, ::2], lambda x: x[:4].T, lambda x: x.ravel()[1:9].reshape(2, 4)]
)
def test_strides_and_offsets(model, part):
    base = random(6, 8)
    y = model.run({"x": ForeignArray(base, part(base))})["y"]
    assert_close(np.asarray(y), 2 * part(base))


@pytest.mark.parametrize(
    ("name", "dtype"), [("bfloat16", bfloat16), ("bool", bool), ("int64", np.int64)]
)
def test_element_types(name, dtype):
    source = model_from(f"g ({name}[5, 4] x) => (y) {{ y = Transpose(x) }}")
    model, x = tenon.compile(source, target="cuda"), (X > 0).astype(dtype)
    assert_close(consume(model.run({"x": ForeignArray(x)})["y"], 1), x.T)


def test_an_alias_is_written_where_it_lies():
    model, x = tenon.compile(DOUBLE, target="cuda", alias={"y": "x"}), ForeignArray(X)
    assert model.run({"x": x})["y"] is x
    assert_close(x.read_base(), 2 * X)


def test_state_is_assigned_from_the_gpu():
    text = "g (float[5, 4] x, float[5, 4] sum) => (y, next) { next = Add(x, sum) y = Neg(next) }"
    session = tenon.compile(model_from(text), target="cuda", state={"next": "sum"}).session()
    session.state["sum"] = ForeignArray(X, stream=new_stream())
    assert_close(np.asarray(session.run({"x": ForeignArray(X)}, stream=new_stream())["y"]), -2 * X)
    assert_close(session.state["sum"], 2 * X)


def test_misuse_names_its_cause(model):
    with pytest.raises(tenon.Error, match="expected a CUDA stream"):
        model.run({"x": X}, stream=-1)
    with pytest.raises(tenon.Error, match=r"writable|read-only"):
        model.run({"x": X}, out={"y": ForeignArray(X, flags=READ_ONLY)})
    with pytest.raises(tenon.Error, match="GPU"):
        tenon.compile(DOUBLE).run({"x": ForeignArray(X)})
    with pytest.raises(tenon.Error, match="host's memory"):
        tenon.compile(DOUBLE, target="cuda", constants={"x": ForeignArray(X)})
    with pytest.raises(tenon.Error, match="invalid device"):
        tenon.using_gpu(99)
    y = model.run({"x": ForeignArray(X)})["y"]
    with pytest.raises(BufferError):
        y.__dlpack__(dl_device=(1, 0), copy=False)
    with pytest.raises(ValueError, match="only as a copy"):
        np.asarray(y, copy=False)
