"""Exports the four models that tests/cuda/test_models.py checks, each to NAME.onnx in a folder."""

import argparse
from pathlib import Path

import torch
import transformers

from catalog import MODELS
from export import build
from exports import export, export_decoder
from gpu_cases import make_case

NAMES = ("resnet18", "mobilenetv2", "minilm", "smollm2")


def export_model(name: str, path: Path, is_seeded: bool) -> None:
    torch.manual_seed(0)
    if name == "smollm2":
        if is_seeded:
            model = make_case(name, is_tiny=False).model
        else:
            repository = "HuggingFaceTB/SmolLM2-135M-Instruct"
            model = transformers.AutoModelForCausalLM.from_pretrained(
                repository, dtype=torch.float32
            )
        model.set_attn_implementation("eager")
        export_decoder(model, path)
    elif name == "minilm":
        if is_seeded:
            case = make_case(name, is_tiny=False)
            model, inputs = case.model, {"input_ids": case.inputs[0]}
        else:
            model, inputs = build(MODELS[name])
        inputs = {key: tensor.repeat(2, 1) for key, tensor in inputs.items()}
        export(model, path, inputs, ["y"], {key: {0: "batch", 1: "length"} for key in inputs})
    else:
        model, inputs = build(MODELS[name])
        export(model, path, inputs, ["y"], {})


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--seeded", action="store_true", help="download no weights")
    options = parser.parse_args()
    options.folder.mkdir(parents=True, exist_ok=True)
    for name in NAMES:
        path = options.folder / f"{name}.onnx"
        if not path.exists():
            export_model(name, path.with_suffix(".partial"), options.seeded)
            path.with_suffix(".partial").rename(path)


if __name__ == "__main__":
    main()
