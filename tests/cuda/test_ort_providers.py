"""ONNX Runtime's choice of providers, where there is a GPU."""

import pytest

import tenon
from helpers import assert_close, model_from, random
from tenon import ort

CUDA, CPU = "CUDAExecutionProvider", "CPUExecutionProvider"
MODEL = model_from("g (float[n, 4] x) => (y) { y = Add(x, x) }").SerializeToString()
X = random(5, 4)


def assert_runs_on(session, providers):
    assert session.get_providers() == providers
    assert ("sm_" in session._model.report()["target"]) == (CUDA in providers)
    assert_close(session.run(None, {"x": X}), [2 * X])


def test_the_gpu_is_available():
    assert (ort.get_available_providers(), ort.get_device()) == ([CUDA, CPU], "GPU")


@pytest.mark.parametrize(
    ("asked", "got"),
    [
        (None, [CPU]),
        ([CPU, CUDA], [CPU]),
        ([CUDA], [CUDA, CPU]),
        (["TensorrtExecutionProvider", (CUDA, {"device_id": "0"}), CPU], [CUDA, CPU]),
    ],
)
@pytest.mark.filterwarnings("ignore:falling back from the TensorrtExecutionProvider")
def test_the_first_provider_that_tenon_has_counts(asked, got):
    assert_runs_on(ort.InferenceSession(MODEL, providers=asked), got)


def test_a_session_moves_between_providers():
    session = ort.InferenceSession(MODEL)
    session.set_providers([CUDA, CPU], [{"device_id": 0}, {}])
    assert session.get_provider_options() == {CUDA: {"device_id": "0"}, CPU: {}}
    assert_runs_on(session, [CUDA, CPU])
    session.set_providers([CPU])
    assert_runs_on(session, [CPU])


def test_a_missing_gpu_falls_back_unless_that_is_forbidden():
    providers = [(CUDA, {"device_id": 99})]
    with pytest.warns(UserWarning, match=r"falling back.*invalid device"):
        session = ort.InferenceSession(MODEL, providers=providers)
    assert_runs_on(session, [CPU])
    session.disable_fallback()
    with pytest.raises(tenon.Error, match="invalid device"):
        session.set_providers(providers)
    options = ort.SessionOptions()
    options.add_session_config_entry("session.disable_cpu_ep_fallback", "1")
    with pytest.raises(tenon.Error, match="invalid device"):
        ort.InferenceSession(MODEL, options, providers)
    with pytest.raises(tenon.Error, match="device_id cannot be first"):
        ort.InferenceSession(MODEL, providers=[(CUDA, {"device_id": "first"})], enable_fallback=0)
