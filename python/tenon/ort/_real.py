"""The real `onnxruntime`: whether it is there, and whether it may take over from Tenon."""

import importlib
import os
import sys
import warnings
from dataclasses import dataclass
from pathlib import Path
from types import FrameType
from typing import TYPE_CHECKING, Any


def _imported() -> Any:
    try:
        module = importlib.import_module("onnxruntime")
    except ImportError:
        return None
    # Any folder of that name on the path imports too, as an empty package.
    return module if hasattr(module, "InferenceSession") else None


package = _imported()

# What Tenon's classes derive from, so that the real package's functions accept them.
if TYPE_CHECKING or package is None:
    from tenon.ort import _substitutes as base
else:
    base = package

__all__ = ["base"]


@dataclass
class _Settings:
    """What a program sets for the whole process."""

    fallback: bool | None = None
    has_seed: bool = False
    shared_threads: int = 0


settings = _Settings()


class FallbackWarning(UserWarning):
    """A session runs on the real ONNX Runtime, and not on Tenon."""


class AlsoReal(type):
    """The real package's objects count as instances of Tenon's class with the same name."""

    def __instancecheck__(cls, instance: object) -> bool:
        if super().__instancecheck__(instance):
            return True
        is_ours = package is not None and cls.__module__ == "tenon.ort"
        return is_ours and isinstance(instance, getattr(package, cls.__name__))


def obstacle() -> str | None:
    """Why the real package cannot take over, or None if it can."""
    if package is None:
        return "the onnxruntime package is not installed"
    allowed = settings.fallback
    if allowed is None:
        allowed = os.environ.get("TENON_ORT_FALLBACK") != "0"
    return None if allowed else "the fallback to ONNX Runtime is switched off"


def providers() -> list[str]:
    """Those of the real package that a session can fall back to."""
    return [] if obstacle() else list(package.get_available_providers())


def _caller() -> tuple[FrameType, int]:
    """The innermost frame outside this package, and its `stacklevel` in the function that asks."""
    frame, level = sys._getframe(1), 1
    while frame.f_back and frame.f_globals.get("__name__", "").startswith("tenon.ort."):
        frame, level = frame.f_back, level + 1
    return frame, level


def warn(message: str, category: type[Warning] = UserWarning) -> None:
    warnings.warn(message, category, stacklevel=_caller()[1])


def is_called_by_its_tools() -> bool:
    """Its quantisers and optimisers are about ONNX Runtime's own graphs and numbers.

    They go by their files, since some import each other as top-level modules.
    """
    if package is None:
        return False
    file, folder = Path(_caller()[0].f_code.co_filename), Path(package.__file__).parent
    return any(file.is_relative_to(folder / x) for x in ("quantization", "tools", "transformers"))
