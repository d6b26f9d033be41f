import signal

import pytest


@pytest.fixture(autouse=True, scope="session")
def environment(tmp_path_factory):
    """Spares the user's cache, and keeps ONNX Runtime from answering in Tenon's place."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TENON_CACHE_DIR", str(tmp_path_factory.mktemp("cache")))
        patch.setenv("TENON_ORT_FALLBACK", "0")
        yield


@pytest.fixture(autouse=True, scope="session")
def interruptible():
    """A run in the background ignores SIGINT, and so would every program that a test starts."""
    signal.signal(signal.SIGINT, signal.default_int_handler)
