"""The language models that are timed, and where their files are."""

from pathlib import Path

from huggingface_hub import snapshot_download
from huggingface_hub.utils.tqdm import disable_progress_bars

from places import export_folder

TRAINED = {
    "smollm2-135m": "HuggingFaceTB/SmolLM2-135M-Instruct",
    "smollm2-360m": "HuggingFaceTB/SmolLM2-360M-Instruct",
}
# Too large for any cache of the CPU.
RANDOM = "random-1.5b"
MODELS = [*TRAINED, RANDOM]


def hub_folder(model: str) -> Path:
    disable_progress_bars()  # they would land inside a table
    return Path(snapshot_download(TRAINED[model], allow_patterns=["*.json", "*.safetensors"]))


def gguf_path(model: str, kind: str) -> Path:
    return export_folder("language") / f"{model}-{kind}.gguf"
