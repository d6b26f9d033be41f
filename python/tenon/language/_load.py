"""From a name or a path to a model."""

import os
from pathlib import Path
from typing import Any

import tenon
from tenon import _core
from tenon._core import Error
from tenon._model import Model, as_path
from tenon.language._description import parsed
from tenon.language._encoder import Encoder
from tenon.language._folders import is_encoder, names_in, pick_gguf, pick_onnx, read_files
from tenon.language._hub import HubName, from_hub
from tenon.language._model import LanguageModel, option_names

Source = str | os.PathLike[str]


def locate(source: Source) -> Path:
    """The model's folder or file, which is downloaded if `source` is a name on the hub."""
    path = Path(os.path.expanduser(os.fsdecode(as_path(source))))  # noqa: PTH111
    try:
        if source and os.path.exists(path):  # noqa: PTH110
            parts = pick_gguf(names_in(path), None) if path.is_dir() else []
            return path / parts[0] if parts else path
        if isinstance(source, str) and (name := HubName.parse(source)):
            return from_hub(name)
    except Error as error:
        raise Error(f"{source}: {error}") from error.__cause__
    raise Error(f"{source}: there is no such file or folder, and a name on the hub is OWNER/NAME")


def _compiled(path: Path, options: dict[str, Any]) -> Model:
    if path.suffix == ".tenon" and path.is_file():
        if unusable := options.keys() - {"threads", "plugins"}:
            raise Error(f"{path} is already compiled, so it takes no option {min(unusable)}")
        return tenon.load(path, **options)
    if path.is_dir() and is_encoder(path):
        options = {"skip_padding": "attention_mask"} | options
        path /= pick_onnx(names_in(path), path) or ""
    elif path.suffix == ".onnx":
        raise Error(f"{path}: an encoder is loaded from its folder, and a decoder not from ONNX")
    return tenon.compile(path, **{"cache": True} | options)


def load(source: Source, **options: Any) -> Any:
    """A `LanguageModel`, or an `Encoder`, from a hub name, a folder, a .gguf or a .tenon file.

    It takes the options of `tenon.compile`, such as `precision` and `threads`, and those of the
    engine, such as `context`. What it compiles is kept in the compile cache.
    """
    options = {name: value for name, value in options.items() if value is not None}
    of_engine = {n: options.pop(n) for n in option_names(_core.EngineOptions()) if n in options}
    path = locate(source)
    compiled = _compiled(path, options)
    inputs = {info.name for info in compiled.inputs}
    if "sequences" in inputs and "language.context" in compiled.metadata:
        return LanguageModel(compiled, **of_engine)
    files = read_files(path) if path.is_dir() else None
    files = files or parsed(compiled.metadata, "language.text").get("files")
    if "input_ids" not in inputs or not files:
        raise Error(f"{source}: this is not a language model")
    if of_engine:
        raise Error(f"an encoder takes no option {min(of_engine)}")
    return Encoder(compiled, files)
