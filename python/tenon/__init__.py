"""Tenon compiles neural networks to native code, and runs them.

model = tenon.compile("model.onnx")
outputs = model.run({"x": x})
"""

import importlib
from types import ModuleType
from typing import TYPE_CHECKING

from tenon._compile import compile, load
from tenon._core import DeviceArray, Error, __version__, using_gpu
from tenon._graph import Graph, Subgraph, TensorType, Value
from tenon._model import Model, Session, StepTime, StepValue, TensorInfo

__all__ = [
    "DeviceArray",
    "Error",
    "Graph",
    "Model",
    "Session",
    "StepTime",
    "StepValue",
    "Subgraph",
    "TensorInfo",
    "TensorType",
    "Value",
    "__version__",
    "compile",
    "load",
    "using_gpu",
]

if TYPE_CHECKING:
    from tenon import language as language
else:

    def __getattr__(name: str) -> ModuleType:
        if name != "language":
            raise AttributeError(f"module 'tenon' has no attribute {name!r}")
        return importlib.import_module("tenon.language")
