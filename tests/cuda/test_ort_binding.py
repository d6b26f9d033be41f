"""`OrtValue` and `IOBinding` in a GPU's memory."""

import numpy as np
import pytest

from foreign_arrays import ForeignArray, address_in, download, new_stream
from helpers import assert_close, model_from, random
from tenon import ort

CUDA, CPU = "CUDAExecutionProvider", "CPUExecutionProvider"
MODEL = model_from("g (float[4, 4] x) => (y, z) { y = Add(x, x) z = Transpose(x) }")
X = random(4, 4)


def session_on(provider, **options):
    return ort.InferenceSession(MODEL.SerializeToString(), providers=[(provider, options)])


@pytest.fixture(scope="module")
def session():
    return session_on(CUDA)


def test_a_value_moves_to_the_gpu_and_back():
    value = ort.OrtValue.ortvalue_from_numpy(X.T, "cuda")
    assert (value.device_name(), value.shape(), value.__dlpack_device__()) == (
        "cuda",
        [4, 4],
        (2, 0),
    )
    assert_close(download(value.data_ptr(), X.shape, X.dtype, new_stream()), X.T)
    assert address_in(value.__dlpack__(), is_versioned=False) == value.data_ptr()
    assert ort.OrtValue.from_dlpack(value).data_ptr() == value.data_ptr()
    value.update_inplace(X)
    there, here = (ort.OrtValue.ortvalue_from_shape_and_type([4, 4], 1, x) for x in ("cuda", "cpu"))
    ort.copy_tensors([value, there], [there, here])
    assert_close([there.numpy(), here.numpy()], [X, X])
    assert ort.OrtValue.ortvalue_from_numpy(X[:0], "cuda").numpy().shape == (0, 4)
    with pytest.raises(RuntimeError, match="invalid device"):
        ort.OrtValue.ortvalue_from_numpy(X, "cuda", 99)


@pytest.mark.parametrize("provider", [CUDA, CPU])
def test_a_run_takes_it_and_gives_arrays(provider):
    feed = {"x": ort.OrtValue.ortvalue_from_numpy(X, "cuda")}
    results = session_on(provider).run(None, feed)
    assert [type(x) for x in results] == [np.ndarray] * 2
    assert_close(results, [2 * X, X.T])


@pytest.mark.parametrize("provider", [CUDA, CPU])
def test_pointers_are_written_by_the_time_that_a_run_returns(provider):
    session, x, y = session_on(provider), ForeignArray(X), ForeignArray(np.zeros_like(X))
    binding = session.io_binding()
    binding.bind_input("x", "cuda", 0, np.float32, X.shape, x.address)
    binding.bind_output("y", "cuda", 0, np.float32, X.shape, y.address)
    binding.bind_output("z")
    session.run_with_iobinding(binding)
    assert_close(y.read_base(new_stream()), 2 * X)
    assert [value.device_name() for value in binding.get_outputs()] == ["cuda", "cpu"]
    assert_close(binding.copy_outputs_to_cpu(), [2 * X, X.T])


def test_a_run_is_on_the_users_stream():
    stream = new_stream()
    session, x = session_on(CUDA, user_compute_stream=stream), ForeignArray(X, stream=stream)
    binding = session.io_binding()
    binding.bind_input("x", "cuda", 0, np.float32, X.shape, x.address)
    binding.bind_output("y", "cuda")
    session.run_with_iobinding(binding)
    assert_close(binding.copy_outputs_to_cpu(), [2 * X])


def test_synchronizing_waits_for_any_stream(session):
    x, binding = ForeignArray(X, stream=new_stream()), session.io_binding()
    binding.bind_input("x", "cuda", 0, np.float32, X.shape, x.address)
    binding.bind_output("y")
    binding.synchronize_inputs()
    session.run_with_iobinding(binding)
    assert_close(binding.copy_outputs_to_cpu(), [2 * X])


def test_an_output_may_share_its_inputs_buffer(session):
    state, binding = ort.OrtValue.ortvalue_from_numpy(X, "cuda"), session.io_binding()
    binding.bind_ortvalue_input("x", state)
    binding.bind_ortvalue_output("z", state)
    session.run_with_iobinding(binding)
    assert_close(state.numpy(), X.T)


@pytest.mark.parametrize("place", ["cuda", "cpu"])
def test_outputs_that_are_bound_to_the_gpu_never_leave_it(session, simulator, place):
    binding = session.io_binding()
    binding.bind_ortvalue_input("x", ort.OrtValue.ortvalue_from_numpy(X, place))
    for name in "yz":
        binding.bind_output(name, "cuda")
    for _ in range(2):
        session.run_with_iobinding(binding)
    assert simulator.counters()["bytes_downloaded"] == 0
    assert_close(binding.copy_outputs_to_cpu(), [2 * X, X.T])
