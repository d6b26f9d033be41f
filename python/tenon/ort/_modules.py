"""The modules that `install` puts in the place of `onnxruntime`."""

import importlib.metadata
import os
import sys
from collections.abc import Iterator
from functools import partial
from importlib.machinery import ModuleSpec
from importlib.util import find_spec, module_from_spec
from inspect import getmodule
from pathlib import Path
from types import ModuleType
from typing import Any

from tenon.ort._errors import BY_NAME
from tenon.ort._real import base, package
from tenon.ort._type_helper import TypeHelper

_HELPER = "onnxruntime.transformers.io_binding_helper"


def stand_ins(own: dict[str, Any]) -> dict[str, ModuleType]:
    """By their full names. `own` is what Tenon serves itself."""
    if package is None:
        return _without_real(own)
    # It has the real one's path, so the submodules are the real ones, whenever they are imported.
    module = ModuleType("onnxruntime")
    vars(module).update(vars(package) | own | {"__getattr__": partial(getattr, package)})
    if find_spec("torch"):
        return {"onnxruntime": module}
    # The real helper cannot be imported without PyTorch, even to ask for NumPy's types.
    return {"onnxruntime": module, _HELPER: _module(_HELPER, {"TypeHelper": TypeHelper})}


def _module(name: str, content: dict[str, Any]) -> ModuleType:
    module = module_from_spec(ModuleSpec(name, None, is_package=True))
    vars(module).update(content)
    return module


def _without_real(own: dict[str, Any]) -> dict[str, ModuleType]:
    def is_substitute(name: str, x: object) -> bool:
        return name[0] != "_" and (isinstance(x, str) or getmodule(x) is base)

    names = {name: x for name, x in vars(base).items() if is_substitute(name, x)} | own
    contents: dict[str, dict[str, Any]] = {
        "onnxruntime": names | {"__version__": base.__version__, "__file__": base.__file__},
        "onnxruntime.capi": {},
        "onnxruntime.capi._pybind_state": names | BY_NAME,
        "onnxruntime.capi.onnxruntime_pybind11_state": names | BY_NAME,
        "onnxruntime.capi.onnxruntime_inference_collection": names
        | {"Session": own["InferenceSession"]},
        "onnxruntime.transformers": {},
        _HELPER: {"TypeHelper": TypeHelper},
    }
    modules = {name: _module(name, content) for name, content in contents.items()}
    for name in modules:
        parent, _, child = name.rpartition(".")
        if parent:
            setattr(modules[parent], child, modules[name])
    return modules


class _Distribution(importlib.metadata.Distribution):
    def read_text(self, filename: str) -> str | None:
        fields = f"Metadata-Version: 2.1\nName: onnxruntime\nVersion: {base.__version__}\n"
        return {"METADATA": fields, "top_level.txt": "onnxruntime\n"}.get(filename)

    def locate_file(self, path: str | os.PathLike[str]) -> Path:
        return Path(__file__).parent / path


class _MetadataFinder(importlib.metadata.DistributionFinder):
    """Libraries ask `importlib.metadata` for a package's version before they will use it."""

    def find_spec(self, *args: Any, **kwargs: Any) -> None:
        return None

    def find_distributions(self, context: Any = None) -> Iterator[_Distribution]:
        if context is None or (context.name in (None, "onnxruntime") and context.path is sys.path):
            yield _Distribution()


_FINDER = _MetadataFinder()


def supply_metadata() -> None:
    if package is None and _FINDER not in sys.meta_path:
        sys.meta_path.append(_FINDER)
