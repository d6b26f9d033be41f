"""Where the real models are cached."""

import os
from pathlib import Path


def export_folder(name: str) -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "tenon", "real", name)


def packaged(path: str) -> Path:
    """A file of one of the packages that `make models` unpacks for their models and pictures."""
    return export_folder("packages") / path
