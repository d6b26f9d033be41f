"""The two ways to get a model."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Protocol

from tenon import _core
from tenon._core import Error
from tenon._model import Model, as_path


class Serializable(Protocol):
    def SerializeToString(self) -> bytes: ...  # noqa: N802


class ExportedProgram(Protocol):
    def run_decompositions(self) -> Any: ...


def _is_exported_program(source: object) -> bool:
    if isinstance(source, str | os.PathLike):
        return os.fsdecode(source).endswith(".pt2")
    return hasattr(source, "run_decompositions")


def _compile_pytorch(source: Any, options: dict[str, Any]) -> Model:
    try:
        from tenon.pytorch import export
    except ImportError as error:
        raise Error(f"compiling {source} needs PyTorch: {error}") from error
    if isinstance(source, str | os.PathLike):
        source = export.load_program(Path(os.fsdecode(source)))
    return export.compile_program(source, options)


def make_options(given: dict[str, Any]) -> _core.Options:
    options = _core.Options()
    known = [name for name in dir(options) if not name.startswith("_")]
    for name, value in given.items():
        if name not in known:
            raise Error(f"unknown option {name}; the options are: {', '.join(known)}")
        try:
            if name == "plugins" and isinstance(value, list | tuple):
                value = [os.fsdecode(path) for path in value]
            if name == "target" and isinstance(value, list | tuple):
                value = ",".join(value)
            if value is not None:
                setattr(options, name, value)
        except TypeError:
            raise Error(f"option {name} cannot be {value!r}") from None
    return options


def compile(
    source: str | os.PathLike[str] | bytes | Serializable | ExportedProgram, **options: Any
) -> Model:
    """Compiles an ONNX model, given as a path, as bytes or as an `onnx.ModelProto`.

    It also takes a `torch.export.ExportedProgram`, or the path of a .pt2 file.
    The options are described in docs/usage.md.
    """
    from tenon import _compiler  # it loads LLVM

    settings = make_options(options)
    if _is_exported_program(source):
        return _compile_pytorch(source, options)
    if hasattr(source, "state_dict"):
        raise Error("a PyTorch module must be exported first, with torch.export.export")
    if hasattr(source, "SerializeToString"):
        source = source.SerializeToString()
    if isinstance(source, bytes | bytearray | memoryview):
        return Model(_compiler.compile_bytes(bytes(source), settings))
    return Model(_compiler.compile_file(as_path(source), settings))


def load(
    source: str | os.PathLike[str] | bytes,
    threads: int | None = None,
    plugins: Sequence[str | os.PathLike[str]] | None = None,
) -> Model:
    """Loads a .tenon file. It is executable code: trust it as you would a shared library.

    `plugins` are the paths of those whose host kernels the file needs.
    """
    settings = make_options({"threads": threads, "plugins": plugins})
    if isinstance(source, bytes | bytearray | memoryview):
        return Model(_core.load_bytes(bytes(source), settings))
    return Model(_core.load_file(as_path(source), settings))
