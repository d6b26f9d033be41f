"""The two ways to get a model."""

import os
import sys
import zipfile
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, Protocol

import numpy as np

from tenon import _core
from tenon._core import Error
from tenon._graph import Graph, onnx_source
from tenon._model import Model, as_path


class Serializable(Protocol):
    def SerializeToString(self) -> bytes: ...  # noqa: N802


class ExportedProgram(Protocol):
    def run_decompositions(self) -> Any: ...


Source = str | os.PathLike[str] | bytes | Serializable | Graph


def _is_exported_program(source: object) -> bool:
    if isinstance(source, str | os.PathLike):
        return os.fsdecode(source).endswith(".pt2")
    return hasattr(source, "run_decompositions")


def _compile_pytorch(source: Any, options: dict[str, Any]) -> Model:
    from tenon._input_values import input_types_of, with_arrays

    try:
        from tenon.pytorch import export
    except ImportError as error:
        raise Error(f"compiling {source} needs PyTorch: {error}") from error
    if isinstance(source, str | os.PathLike):
        source = export.load_program(Path(os.fsdecode(source)))
    options = with_arrays(options, lambda: input_types_of(source))
    make_options(options)  # refuses bad ones before the long translation
    return export.compile_program(source, options)


def _read_sample(path: Path) -> dict[str, Any]:
    try:
        with np.load(path) as arrays:
            return dict(arrays)
    except (OSError, ValueError, TypeError, EOFError, zipfile.BadZipFile) as error:
        raise Error(f"{path}: cannot read the sample as a .npz file: {error}") from error


def _as_feeds(samples: Any) -> list[dict[str, Any]]:
    if isinstance(samples, str | os.PathLike):
        folder = Path(os.fsdecode(samples))
        if not folder.is_dir():
            raise Error(f"samples: {folder} is not a folder of .npz files")
        # Names that start with a dot are a file system's own, such as macOS's ._1.npz.
        samples = sorted(folder.glob("[!.]*.[nN][pP][zZ]"))
    if isinstance(samples, Mapping) or not isinstance(samples, Iterable):
        raise Error("samples must be a list with one dict of inputs for each run")
    feeds = []
    for number, sample in enumerate(samples):
        if isinstance(sample, str | os.PathLike):
            feeds.append(_read_sample(Path(os.fsdecode(sample))))
        elif isinstance(sample, Mapping):
            feeds.append(dict(sample))
        else:
            kind = type(sample).__name__
            raise Error(f"sample {number} is a {kind}, not a dict of inputs or a .npz file")
    return feeds


def _show_progress(news: str) -> None:
    print(f"tenon: {news}", file=sys.stderr, flush=True)


def make_options(given: dict[str, Any]) -> _core.Options:
    options = _core.Options()
    options.on_progress = _show_progress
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


def _named_source(name: object, source: Any) -> tuple[str, bool, Any]:
    if not isinstance(name, str):
        raise Error(f"expected the name of a graph, not {name!r}")
    if isinstance(source, Graph):
        return name, False, source._native
    return name, *onnx_source(source)


def compile(source: Source | ExportedProgram | Mapping[str, Source], **options: Any) -> Model:
    """Compiles an ONNX model, given as a path, as bytes or as an `onnx.ModelProto`.

    It also takes a `Graph`, a `torch.export.ExportedProgram`, or the path of a .pt2 file, a GGUF
    file or a Hugging Face folder. A dict of models and graphs by name gives one model of several
    graphs.
    The options are described in docs/usage.md.
    """
    from tenon import _compiler  # it loads LLVM
    from tenon._input_values import input_types_in, with_arrays

    if options.get("samples") is not None:
        options["samples"] = _as_feeds(options["samples"])  # a generator can be read only once
    if isinstance(source, Mapping):
        graphs = [_named_source(*entry) for entry in source.items()]
    elif _is_exported_program(source):
        return _compile_pytorch(source, options)
    elif hasattr(source, "state_dict"):
        raise Error("a PyTorch module must be exported first, with torch.export.export")
    else:
        graphs = [_named_source("", source)]
    settings = make_options(with_arrays(options, lambda: input_types_in(graphs)))
    if isinstance(source, Mapping | Graph):
        return Model(_compiler.compile_graphs(graphs, settings))
    _, is_path, onnx = graphs[0]
    return Model((_compiler.compile_file if is_path else _compiler.compile_bytes)(onnx, settings))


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
