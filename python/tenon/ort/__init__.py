"""Stands in for the `onnxruntime` module. See docs/onnx-runtime.md.

import tenon.ort

tenon.ort.install()  # before anything imports onnxruntime
"""

import sys
from typing import Any

from tenon.ort import _errors, _modules, _real
from tenon.ort._binding import IOBinding
from tenon.ort._interface import ModelMetadata, NodeArg
from tenon.ort._options import RunOptions, SessionOptions, set_global_thread_pool_sizes, set_seed
from tenon.ort._providers import get_available_providers, get_device
from tenon.ort._real import FallbackWarning
from tenon.ort._session import InferenceSession
from tenon.ort._values import OrtValue, copy_tensors

# Any other name is the real package's, or its substitute.
__all__ = [
    "FallbackWarning",
    "IOBinding",
    "InferenceSession",
    "ModelMetadata",
    "NodeArg",
    "OrtValue",
    "RunOptions",
    "SessionOptions",
    "copy_tensors",
    "get_available_providers",
    "get_device",
    "install",
    "set_global_thread_pool_sizes",
    "set_seed",
]
__version__: str = _real.base.__version__


def install(fallback: bool | None = None) -> None:
    """Makes `import onnxruntime` give the stand-in. What has imported the real one keeps it.

    `fallback` says whether the real package may run what Tenon refuses. By default it may, unless
    the environment has TENON_ORT_FALLBACK=0.
    """
    if fallback is not None:
        _real.settings.fallback = fallback
    sys.modules.update(_MODULES)
    _modules.supply_metadata()


def __getattr__(name: str) -> Any:
    if name in _errors.BY_NAME:
        return _errors.BY_NAME[name]
    if not name.startswith("_") and hasattr(_MODULES["onnxruntime"], name):
        return getattr(_MODULES["onnxruntime"], name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


_OWN = {name: globals()[name] for name in __all__ if name != "install"}
for _member in _OWN.values():
    _member.__module__ = __name__
_MODULES = _modules.stand_ins(_OWN)
