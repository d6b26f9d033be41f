"""Exports public architectures with seeded weights, each beside a seeded input."""

import argparse
import shutil
from collections.abc import Callable
from pathlib import Path
from typing import Any

import diffusers
import numpy as np
import skl2onnx
import timm
import torch
import torchvision
import transformers
from sklearn import compose, decomposition, ensemble, neural_network, pipeline, preprocessing

import networks
from catalog import FIRST_ARCHITECTURES, SECOND_ARCHITECTURES, model_path, sample_path
from engines import Array
from export import calibrated

Exporter = Callable[[Path], dict[str, Array]]


class Picked(torch.nn.Module):
    """A model whose result is one item of what it returns."""

    def __init__(self, model: torch.nn.Module, item: int | str) -> None:
        super().__init__()
        self.model = model
        self.item = item

    def forward(self, *inputs: torch.Tensor) -> Any:
        return self.model(*inputs)[self.item]


def from_pytorch(make: Callable[[], Any], *inputs: torch.Tensor, dynamo: bool = True) -> Exporter:
    def export(path: Path) -> dict[str, Array]:
        torch.manual_seed(0)
        names = [f"x{i}" for i in range(len(inputs))]
        with torch.no_grad():
            torch.onnx.export(
                make().eval(), inputs, path, input_names=names, dynamo=dynamo, verbose=False
            )
        return {name: x.numpy() for name, x in zip(names, inputs, strict=True)}

    return export


def of_images(make: Callable[[], Any], size: int = 224) -> Exporter:
    return from_pytorch(lambda: calibrated(make()), torch.randn(1, 3, size, size))


def classifier(name: str) -> Exporter:
    return of_images(lambda: torchvision.models.get_model(name))


def segmenter(name: str) -> Exporter:
    return of_images(
        lambda: Picked(torchvision.models.get_model(name, weights_backbone=None), "out"), 512
    )


def transformer(name: str, **settings: Any) -> Any:
    """With the defaults of its configuration, which are those of a published model."""
    kind = getattr(transformers, name)
    return kind(kind.config_class(**settings))


def from_scikit_learn(*steps: Any) -> Exporter:
    """A table of 1,000 rows, whose first four columns are categories."""

    def export(path: Path) -> dict[str, Array]:
        generator = np.random.default_rng(0)
        rows = generator.standard_normal((6000, 32), np.float32)
        rows[:, :4] = generator.integers(0, 8, (len(rows), 4))
        labels = (np.sin(rows) @ generator.standard_normal((32, 3))).argmax(axis=1)
        fitted = pipeline.make_pipeline(*steps).fit(rows[1000:], labels[1000:])
        model = skl2onnx.to_onnx(fitted, rows[:1], options={"zipmap": False})
        path.write_bytes(model.SerializeToString())
        return {"X": rows[:1000]}

    return export


def encoded_columns() -> Any:
    return compose.make_column_transformer(
        (preprocessing.OneHotEncoder(sparse_output=False), [0, 1, 2, 3]),
        remainder=preprocessing.StandardScaler(),
    )


def exporters() -> dict[str, Exporter]:
    torch.manual_seed(0)
    categories = torch.randint(networks.CATEGORIES, (128, networks.FIELDS))
    blocks = ("DownBlock2D", "AttnDownBlock2D", "DownBlock2D", "DownBlock2D")
    return {
        "convnext": classifier("convnext_tiny"),
        "efficientnet": classifier("efficientnet_b0"),
        "shufflenet": classifier("shufflenet_v2_x1_0"),
        "mnasnet": classifier("mnasnet1_0"),
        "deeplabv3": segmenter("deeplabv3_mobilenet_v3_large"),
        "ssdlite": of_images(networks.SsdLite, 320),
        "hifigan": from_pytorch(
            lambda: transformer("SpeechT5HifiGan", initializer_range=0.03), torch.randn(1, 64, 80)
        ),
        "ddpm": from_pytorch(
            lambda: Picked(
                diffusers.UNet2DModel(
                    block_out_channels=(128, 256, 256, 256),
                    down_block_types=blocks,
                    up_block_types=[block.replace("Down", "Up") for block in reversed(blocks)],
                    attention_head_dim=None,
                ),
                0,
            ),
            torch.randn(1, 3, 32, 32),
            torch.tensor([500]),
        ),
        "dlrm": from_pytorch(networks.Dlrm, torch.randn(128, 13), categories),
        "boosting": from_scikit_learn(
            encoded_columns(), ensemble.GradientBoostingClassifier(max_features=8, random_state=0)
        ),
        "ghostnet": of_images(lambda: timm.create_model("ghostnet_100")),
        "mobilevit": of_images(lambda: timm.create_model("mobilevit_s"), 256),
        "segformer": of_images(
            lambda: Picked(transformer("SegformerForSemanticSegmentation", num_labels=150), 0), 512
        ),
        "yolos": from_pytorch(
            lambda: Picked(
                transformer(
                    "YolosForObjectDetection",
                    hidden_size=192,
                    num_attention_heads=3,
                    intermediate_size=768,
                ),
                0,
            ),
            torch.randn(1, 3, 384, 512),
        ),
        "encodec": from_pytorch(
            lambda: transformer("EncodecModel").decoder, torch.randn(1, 128, 75), dynamo=False
        ),
        "vae": from_pytorch(
            lambda: (
                diffusers.AutoencoderKL(
                    block_out_channels=(128, 256, 512, 512),
                    down_block_types=["DownEncoderBlock2D"] * 4,
                    up_block_types=["UpDecoderBlock2D"] * 4,
                    layers_per_block=2,
                ).decoder
            ),
            torch.randn(1, 4, 16, 16),
        ),
        "log-mel": from_pytorch(networks.LogMel, torch.randn(1, 160_000)),
        "conformer": from_pytorch(
            lambda: Picked(
                transformer(
                    "Wav2Vec2ConformerModel",
                    hidden_size=256,
                    num_attention_heads=4,
                    intermediate_size=1024,
                ).encoder,
                0,
            ),
            torch.randn(1, 200, 256),
        ),
        "deepfm": from_pytorch(networks.DeepFm, categories),
        "perceptron": from_scikit_learn(
            encoded_columns(),
            decomposition.PCA(24),
            neural_network.MLPClassifier(early_stopping=True, random_state=0),
        ),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", default=[*FIRST_ARCHITECTURES, *SECOND_ARCHITECTURES])
    by_name = exporters()
    for name in parser.parse_args().models:
        path = model_path(name, "seeded")
        if path.exists():
            continue
        print(f"exporting {name}", flush=True)
        partial = path.parent.with_suffix(".partial")
        partial.mkdir(parents=True, exist_ok=True)
        inputs: dict[str, Any] = by_name[name](partial / path.name)
        np.savez(partial / sample_path(name, "seeded").name, **inputs)
        shutil.move(partial, path.parent)


if __name__ == "__main__":
    main()
