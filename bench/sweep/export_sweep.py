"""Exports the models of the sweep whose names contain one of the arguments, or else all."""

import contextlib
import io
import logging
import sys
import warnings
from pathlib import Path

import torch

import estimators
from families import NETWORKS, Network
from sweep_folder import FOLDER, NOT_EXPORTED, is_done, save_feeds

EXPORTERS = ("dynamo", "script")


def export(network: Network, exporter: str, path: Path) -> None:
    first, second = network.feeds[:2]
    varying = {
        name: [axis for axis, size in enumerate(x.shape) if size != second[name].shape[axis]]
        for name, x in first.items()
    }
    arguments = tuple(first.values())
    if exporter == "script":
        labels = {
            name: {axis: f"{name}_{axis}" if axis else "batch" for axis in axes}
            for name, axes in varying.items()
        }
        options = {"dynamo": False, "dynamic_axes": labels, "opset_version": 18}
    else:
        sizes = torch.export.ShapesCollection()
        for name, axes in varying.items():
            sizes[first[name]] = dict.fromkeys(axes, torch.export.Dim.AUTO)
        options = {"dynamic_shapes": sizes.dynamic_shapes(network.module, arguments)}
    with contextlib.redirect_stdout(io.StringIO()), contextlib.redirect_stderr(io.StringIO()):
        torch.onnx.export(network.module, arguments, path, input_names=list(first), **options)


def export_network(name: str, exporter: str) -> None:
    folder = FOLDER / f"{name}.{exporter}"
    if is_done(folder):
        return
    print("exporting", folder.name, flush=True)
    folder.mkdir(parents=True, exist_ok=True)
    torch.manual_seed(0)
    network = NETWORKS[name]()
    # An exporter that cannot make every size symbolic may still manage the batch.
    first = network.feeds[0]
    for feeds in network.feeds, [first, {key: x[:1] for key, x in first.items()}]:
        try:
            export(Network(network.module, feeds), exporter, folder / "model.onnx")
        except Exception as error:  # the exporters raise all kinds
            failure = str(error)
        else:
            save_feeds(folder, [{key: x.numpy() for key, x in feed.items()} for feed in feeds])
            return
    (folder / NOT_EXPORTED).write_text(failure)


def export_estimators() -> None:
    for name, model, feeds in estimators.models():
        folder = FOLDER / "scikit-learn" / name
        folder.mkdir(parents=True, exist_ok=True)
        (folder / "model.onnx").write_bytes(model)
        save_feeds(folder, feeds)


def main() -> None:
    warnings.simplefilter("ignore")
    logging.disable(logging.ERROR)
    parts = sys.argv[1:] or [""]
    for name in NETWORKS:
        for exporter in EXPORTERS if any(part in name for part in parts) else ():
            export_network(name, exporter)
    if any(part in "scikit-learn" for part in parts):
        export_estimators()


if __name__ == "__main__":
    main()
