"""Models from the Hugging Face hub, in the cache that its other clients share."""

import json
import re
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from tenon._core import Error
from tenon.language._folders import SMALL_FILES, names_in, pick_gguf, pick_weights
from tenon.language._terminal import say

_NAME = re.compile(r"(\w[\w.-]*/\w[\w.-]*)(?:@(\w[\w.-]*))?(?::(.+))?", re.ASCII)
_FILE_ENDINGS = (".gguf", ".tenon", ".onnx", ".safetensors")


class HubName(NamedTuple):
    """OWNER/NAME[@REVISION][:FILE]"""

    repository: str
    revision: str
    file: str | None

    @staticmethod
    def parse(text: str) -> "HubName | None":
        found = _NAME.fullmatch(text)
        if found is None or found[1].endswith(_FILE_ENDINGS):
            return None
        return HubName(found[1], found[2] or "main", found[3])


def _gather(name: HubName, names: list[str], fetch: Callable[[list[str]], Path]) -> Path:
    """`fetch` puts files in the model's folder, and returns that."""
    if parts := pick_gguf(names, name.file):
        return fetch(parts) / parts[0]
    folder = fetch([file for file in SMALL_FILES if file in names])
    return fetch(pick_weights(names, folder))


def _snapshot(name: HubName) -> Path:
    """It reads the cache's layout itself, since the library's calls are slow to import."""
    from huggingface_hub.constants import HF_HUB_CACHE

    root = Path(HF_HUB_CACHE, "models--" + name.repository.replace("/", "--"))
    reference = root / "refs" / name.revision
    commit = reference.read_text().strip() if reference.is_file() else name.revision
    return root / "snapshots" / commit


def _listing_of(name: HubName) -> Path:
    """Keeps the names of all the model's files, which tell whether a snapshot is complete."""
    from huggingface_hub.constants import HF_ASSETS_CACHE

    return Path(HF_ASSETS_CACHE, "tenon", name.repository.replace("/", "--"), _snapshot(name).name)


def _from_cache(name: HubName, names: list[str]) -> Path:
    snapshot = _snapshot(name)

    def fetch(files: list[str]) -> Path:
        for file in files:
            (snapshot / file).stat()
        return snapshot

    return _gather(name, names, fetch)


def _download(name: HubName) -> Path:
    from huggingface_hub import hf_hub_download, list_repo_files

    def fetch(files: list[str]) -> Path:
        # `snapshot_download` would leave its progress bars open, to be drawn again in a chat.
        for file in files:
            hf_hub_download(name.repository, file, revision=name.revision)
        return _snapshot(name)

    names = list_repo_files(name.repository, revision=name.revision)
    say(f"downloading {name.repository}")
    path = _gather(name, names, fetch)
    with suppress(OSError):  # the next start then asks the hub again
        _listing_of(name).parent.mkdir(parents=True, exist_ok=True)
        _listing_of(name).write_text(json.dumps(names))
    return path


def _explain(error: Exception) -> str:
    status = getattr(getattr(error, "response", None), "status_code", None)
    if status in (401, 403, 404):
        return (
            f"there is no such file or folder, and the hub refuses this name (HTTP {status}); check"
            " the spelling, or run `hf auth login` if the model is private or gated"
        )
    return f"there is no such file or folder, and it cannot be downloaded: {error}"


def from_hub(name: HubName) -> Path:
    """A folder or a GGUF file. One that was downloaded before needs no network."""
    with suppress(OSError, ValueError):
        return _from_cache(name, json.loads(_listing_of(name).read_text()))
    try:
        return _download(name)
    except Error:
        raise
    except Exception as error:  # those of the library, of its HTTP client and of the disk
        with suppress(Error, OSError):  # another client may have downloaded enough
            return _from_cache(name, names_in(_snapshot(name)))
        raise Error(_explain(error)) from error
