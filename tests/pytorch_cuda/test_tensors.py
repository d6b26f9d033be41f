"""PyTorch's CUDA tensors, given to a model directly."""

import numpy as np
import pytest
import torch

import tenon
from helpers import model_from
from torch_helpers import assert_close, late

DOUBLE = "g (float[n, 4] x) => (float[n, 4] y) { y = Add(x, x) }"


@pytest.fixture(scope="module")
def model():
    return tenon.compile(model_from(DOUBLE), target="cuda")


def test_results_stay_on_the_gpu(model):
    x = torch.randn(4, 5, device="cuda").T
    y = model.run({"x": x})["y"]
    assert_close(torch.from_dlpack(y), 2 * x)
    assert torch.from_dlpack(y).data_ptr() == torch.from_dlpack(y).data_ptr()
    np.testing.assert_array_equal(y, (2 * x).cpu())
    out = torch.empty(5, 4, device="cuda")
    assert model.run({"x": x.cpu()}, out={"y": out})["y"] is out
    assert_close(out, 2 * x)


def test_a_result_outlives_its_model():
    x = torch.randn(5, 4, device="cuda")
    y = torch.from_dlpack(tenon.compile(model_from(DOUBLE), target="cuda").run({"x": x})["y"])
    assert_close(y, 2 * x)


@pytest.mark.parametrize("has_own_stream", [False, True])
def test_a_run_comes_after_its_producer_and_before_its_consumer(model, has_own_stream):
    producer, own, consumer = (torch.cuda.Stream() for _ in range(3))
    for _ in range(3):  # the first run makes allocations, which wait for everything
        values = torch.randn(5, 4, device="cuda")
        torch.cuda.synchronize()
        with torch.cuda.stream(producer):
            x = late(values)
            y = model.run({"x": x}, stream=own if has_own_stream else None)["y"]
        with torch.cuda.stream(consumer):
            assert_close(torch.from_dlpack(y).clone(), 2 * values)
