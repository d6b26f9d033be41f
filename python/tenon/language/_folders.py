"""Which of a model's files are needed, from their names in a folder or on the hub."""

import re
from collections.abc import Collection
from pathlib import Path

from tenon._core import Error
from tenon.language._description import parsed
from tenon.language._encoder import POOLING_FILE

SMALL_FILES = (
    *("config.json", "generation_config.json", "chat_template.jinja", "chat_template.json"),
    *("tokenizer.json", "tokenizer_config.json", "special_tokens_map.json"),
    *("modules.json", "sentence_bert_config.json", "config_sentence_transformers.json"),
    POOLING_FILE,
)
_USUAL_GGUFS = ("Q4_0", "Q8_0", "Q4_K_M")


def names_in(folder: Path) -> list[str]:
    found = [*folder.glob("*"), *folder.glob("onnx/*"), folder / POOLING_FILE]
    return sorted(str(path.relative_to(folder)) for path in found if path.is_file())


def read_files(folder: Path, names: Collection[str] = SMALL_FILES) -> dict[str, str]:
    try:
        paths = {name: folder / name for name in names}
        return {name: path.read_text("utf-8") for name, path in paths.items() if path.is_file()}
    except (OSError, ValueError) as error:
        raise Error(f"{folder}: cannot read the model's files: {error}") from None


def is_encoder(folder: Path) -> bool:
    config = parsed(read_files(folder, ["config.json"]), "config.json")
    head = re.search(r"((?<!LMHead)Model|ForMaskedLM)\b", str(config.get("architectures")))
    return head is not None or (folder / "modules.json").is_file()


def _without_part(name: str) -> str:
    return re.sub(r"-\d{5}-of-\d{5}(?=\.gguf$)", "", name)


def pick_gguf(names: Collection[str], wanted: str | None) -> list[str]:
    """The parts of one GGUF file, or none. `wanted` is its name, or an end of that such as Q8_0."""
    files: dict[str, list[str]] = {}
    for name in sorted(names):
        if name.endswith(".gguf") and "mmproj" not in name.lower():  # which is for pictures
            files.setdefault(_without_part(name), []).append(name)
    if wanted is None and (not files or any(name.endswith(".safetensors") for name in names)):
        return []
    if wanted is None and len(files) == 1:
        return files.popitem()[1]
    for ending in [_without_part(wanted)] if wanted else _USUAL_GGUFS:
        pattern = re.compile(rf"(^|[-._/]){re.escape(ending)}(\.gguf)?$", re.IGNORECASE)
        matches = list(filter(pattern.search, files))
        if len(matches) == 1:
            return files[matches[0]]
    if not files:
        raise Error("it has no GGUF files to pick from")
    raise Error(f"name one of its GGUF files: {', '.join(files)}")


def pick_onnx(names: Collection[str], folder: Path) -> str | None:
    """Only an encoder is taken from ONNX. The folder must have the small files."""
    onnx = [name for name in ("onnx/model.onnx", "model.onnx") if name in names]
    return onnx[0] if onnx and is_encoder(folder) else None


def pick_weights(names: Collection[str], folder: Path) -> list[str]:
    if onnx := pick_onnx(names, folder):
        return [name for name in names if name.startswith(onnx)]  # with its external data
    if "model.safetensors" in names:
        return ["model.safetensors"]
    if "model.safetensors.index.json" in names:
        shard = re.compile(r"model[^/]*\.safetensors(\.index\.json)?")
        return list(filter(shard.fullmatch, names))
    if any(name.endswith((".bin", ".pt", ".pth")) for name in names):
        raise Error("it has no safetensors or GGUF file, and pickles are never read")
    raise Error("it has no model.safetensors, GGUF file, or encoder as model.onnx")
