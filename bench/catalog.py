"""The benchmark models, and where their exports are cached."""

import os
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from engines import Array

EXPORTERS = ("dynamo", "torchscript")
# For the transformers only: TorchScript at an opset that has no LayerNormalization or Gelu.
SPELLED_OUT = "opset14"


@dataclass(frozen=True)
class Entry:
    name: str
    family: str  # "image" and "text" come from Hugging Face; the others have seeded weights
    source: str
    tokens: int = 0
    symbolic: bool = False

    @property
    def exports(self) -> tuple[str, ...]:
        if self.name in OTHER_MODELS:
            return EXPORTERS[:1]
        return EXPORTERS if self.family == "torchvision" else (*EXPORTERS, SPELLED_OUT)


MODELS = {
    entry.name: entry
    for entry in (
        Entry("resnet18", "torchvision", "resnet18"),
        Entry("resnet50", "torchvision", "resnet50"),
        Entry("mobilenetv2", "torchvision", "mobilenet_v2"),
        Entry("vit", "image", "google/vit-base-patch16-224"),
        Entry("bert", "text", "google-bert/bert-base-uncased", tokens=128),
        Entry("minilm", "text", "sentence-transformers/all-MiniLM-L6-v2", tokens=32, symbolic=True),
    )
}


# To show that nothing is tuned for the six above. Each has only the first exporter's file.
OTHER_MODELS = {
    entry.name: entry
    for entry in (
        Entry("googlenet", "torchvision", "googlenet"),
        Entry("mobilenetv3", "torchvision", "mobilenet_v3_large"),
        Entry("resnext50", "torchvision", "resnext50_32x4d"),
        Entry("swin", "torchvision", "swin_t"),
        Entry("unet", "own", "UNet"),
        Entry("detector", "own", "Detector"),
        Entry("roberta", "text", "FacebookAI/roberta-base", tokens=128),
    )
}

# Architectures from other fields. The second ten were first timed after work on the first was done.
FIRST_ARCHITECTURES = {
    "convnext": "ConvNeXt-T",
    "efficientnet": "EfficientNet-B0",
    "shufflenet": "ShuffleNet V2",
    "mnasnet": "MnasNet",
    "deeplabv3": "DeepLabV3 on MobileNetV3",
    "ssdlite": "SSDlite",
    "hifigan": "HiFi-GAN",
    "ddpm": "DDPM's U-Net",
    "dlrm": "DLRM",
    "boosting": "Pipeline with gradient boosting",
}
SECOND_ARCHITECTURES = {
    "ghostnet": "GhostNet",
    "mobilevit": "MobileViT-S",
    "segformer": "SegFormer-B0",
    "yolos": "YOLOS-Ti",
    "encodec": "EnCodec's decoder",
    "vae": "Stable Diffusion's image decoder",
    "log-mel": "Log-mel front end",
    "conformer": "Conformer",
    "deepfm": "DeepFM",
    "perceptron": "Pipeline with PCA and a perceptron",
}


def cache_folder() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "tenon" / "models"


def model_path(name: str, exporter: str) -> Path:
    return cache_folder() / f"{name}-{exporter}" / "model.onnx"


def sample_path(name: str, exporter: str) -> Path:
    return model_path(name, exporter).with_name("sample.npz")


def load_sample(name: str, exporter: str) -> tuple[dict[str, Array], Array]:
    """The inputs, and PyTorch's output for them."""
    inputs = dict(np.load(sample_path(name, exporter)))
    return inputs, inputs.pop("output")
