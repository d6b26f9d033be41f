"""Where the sweep keeps its models: a folder for each, with model.onnx and a .npz for each run."""

import os
from pathlib import Path
from typing import Any

import numpy as np

FOLDER = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "tenon" / "sweep"
NOT_EXPORTED = "not_exported.txt"


def is_done(folder: Path) -> bool:
    return (folder / "0.npz").exists() or (folder / NOT_EXPORTED).exists()


def save_feeds(folder: Path, feeds: list[dict[str, Any]]) -> None:
    for number, feed in reversed(list(enumerate(feeds))):  # the first marks the folder as done
        np.savez(folder / f"{number}.npz", **feed)


def load_feeds(folder: Path) -> list[dict[str, Any]]:
    """A map is stored as an array of one object."""
    feeds = [dict(np.load(path, allow_pickle=True)) for path in sorted(folder.glob("*.npz"))]
    return [
        {name: x.item() if x.dtype == object and x.ndim == 0 else x for name, x in feed.items()}
        for feed in feeds
    ]
