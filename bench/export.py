"""Exports the benchmark models with both of PyTorch's ONNX exporters, and at opset 14.

Beside each export goes a sample: seeded inputs and PyTorch's own outputs for them, against which
the export is checked before anything is timed. No other benchmark script needs PyTorch.
"""

import argparse
import shutil
from typing import Any

import numpy as np
import torch
import torchvision
import transformers

import networks
from catalog import MODELS, OTHER_MODELS, SPELLED_OUT, Entry, model_path, sample_path


class FirstOutput(torch.nn.Module):
    """Gives a Transformers model positional inputs and one tensor as its result."""

    def __init__(self, model: torch.nn.Module, input_names: list[str]) -> None:
        super().__init__()
        self.model = model
        self.input_names = input_names

    def forward(self, *inputs: torch.Tensor) -> torch.Tensor:
        result: torch.Tensor = self.model(**dict(zip(self.input_names, inputs, strict=True)))[0]
        return result


def calibrated(model: torch.nn.Module) -> torch.nn.Module:
    """Gives seeded weights the BatchNorm statistics that keep their values alive."""
    for module in model.modules():
        if isinstance(module, torch.nn.BatchNorm2d):
            module.momentum = None
            torch.nn.init.uniform_(module.weight, 0.5, 1.5)
            torch.nn.init.normal_(module.bias, std=0.1)
    with torch.no_grad():
        model(torch.randn(8, 3, 224, 224))
    return model


def build(entry: Entry) -> tuple[torch.nn.Module, dict[str, torch.Tensor]]:
    torch.manual_seed(0)
    image = {"pixel_values": torch.randn(1, 3, 224, 224)}
    if entry.family == "torchvision":
        return calibrated(torchvision.models.get_model(entry.source)), image
    if entry.family == "own":
        return calibrated(getattr(networks, entry.source)()), image
    if entry.family == "image":
        model = transformers.AutoModelForImageClassification.from_pretrained(entry.source)
        return FirstOutput(model, list(image)), image
    ids = torch.randint(1000, 20000, (1, entry.tokens))
    text = {
        "input_ids": ids,
        "attention_mask": torch.ones_like(ids),
        "token_type_ids": torch.zeros_like(ids),
    }
    return FirstOutput(transformers.AutoModel.from_pretrained(entry.source), list(text)), text


def export(entry: Entry, exporter: str) -> None:
    model, inputs = build(entry)
    model.eval()
    example = tuple(inputs.values())
    options: dict[str, Any] = {"dynamo": exporter == "dynamo"}
    if exporter == SPELLED_OUT:
        options["opset_version"] = 14
    if entry.symbolic:
        # A batch of one would be taken for a constant.
        example = tuple(tensor.repeat(2, 1) for tensor in example)
        axes = {0: "batch", 1: "length"}
        if exporter == "dynamo":
            options["dynamic_shapes"] = (tuple(axes for _ in example),)
        else:
            options["dynamic_axes"] = dict.fromkeys([*inputs, "output"], axes)

    path = model_path(entry.name, exporter)
    partial = path.parent.with_suffix(".partial")
    partial.mkdir(parents=True, exist_ok=True)
    with torch.no_grad():
        torch.onnx.export(
            model,
            example,
            partial / path.name,
            input_names=list(inputs),
            output_names=["output"],
            verbose=False,
            **options,
        )
        sample = {**inputs, "output": model(*inputs.values())}
    arrays: dict[str, Any] = {name: tensor.numpy() for name, tensor in sample.items()}
    np.savez(partial / sample_path(entry.name, exporter).name, **arrays)
    shutil.move(partial, path.parent)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    entries = MODELS | OTHER_MODELS
    parser.add_argument("models", nargs="*", default=list(entries))
    for name in parser.parse_args().models:
        for exporter in entries[name].exports:
            if not model_path(name, exporter).exists():
                print(f"exporting {name} with {exporter}", flush=True)
                export(entries[name], exporter)


if __name__ == "__main__":
    main()
