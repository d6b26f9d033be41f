"""Two common shapes of network that torchvision lacks."""

from itertools import pairwise

import torch
import torchvision
from torch import nn


def conv(inputs: int, outputs: int, kernel: int, stride: int = 1, relu: bool = False) -> nn.Module:
    return nn.Sequential(
        nn.Conv2d(inputs, outputs, kernel, stride, kernel // 2, bias=False),
        nn.BatchNorm2d(outputs),
        nn.ReLU() if relu else nn.SiLU(),
    )


class UNet(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        widths = [32, 64, 128, 256]

        def twice(inputs: int, outputs: int) -> nn.Module:
            return nn.Sequential(
                conv(inputs, outputs, 3, relu=True), conv(outputs, outputs, 3, relu=True)
            )

        self.down = nn.ModuleList(map(twice, [3, *widths], widths))
        self.bottom = twice(widths[-1], 2 * widths[-1])
        self.grow = nn.ModuleList(nn.ConvTranspose2d(2 * w, w, 2, 2) for w in reversed(widths))
        self.up = nn.ModuleList(twice(2 * w, w) for w in reversed(widths))
        self.head = nn.Conv2d(widths[0], 2, 1)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        skips = []
        for block in self.down:
            skips.append(block(x))
            x = nn.functional.max_pool2d(skips[-1], 2)
        x = self.bottom(x)
        for grow, block in zip(self.grow, self.up, strict=True):
            x = block(torch.cat([skips.pop(), grow(x)], 1))
        return self.head(x)


class SplitBlock(nn.Module):
    """Half the channels go through a residual pair of convolutions, and all parts are joined."""

    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        half = outputs // 2
        self.enter = conv(inputs, outputs, 1)
        self.pair = nn.Sequential(conv(half, half, 3), conv(half, half, 3))
        self.leave = conv(3 * half, outputs, 1)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        kept, worked = self.enter(x).chunk(2, 1)
        return self.leave(torch.cat([kept, worked, worked + self.pair(worked)], 1))


class Detector(nn.Module):
    """In the style of YOLO: a strided backbone, a pooling pyramid, and heads at three scales."""

    def __init__(self) -> None:
        super().__init__()
        widths = [32, 64, 128, 256]
        self.stem = conv(3, 16, 3, 2)
        self.stages = nn.ModuleList(
            nn.Sequential(conv(w // 2, w, 3, 2), SplitBlock(w, w)) for w in widths
        )
        self.pyramid = conv(3 * 256, 256, 1)
        self.merges = nn.ModuleList(SplitBlock(3 * w, w) for w in (128, 64))
        self.heads = nn.ModuleList(
            nn.Sequential(conv(w, 80, 3), nn.Conv2d(80, 84, 1)) for w in (256, 128, 64)
        )

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        features = [self.stem(x)]
        for stage in self.stages:
            features.append(stage(features[-1]))
        pooled = [features.pop()]
        for _ in range(2):
            pooled.append(nn.functional.max_pool2d(pooled[-1], 5, 1, 2))
        scales = [self.pyramid(torch.cat(pooled, 1))]
        for merge in self.merges:
            larger = nn.functional.interpolate(scales[-1], scale_factor=2.0)
            scales.append(merge(torch.cat([larger, features.pop()], 1)))
        maps = [head(scale).flatten(2) for head, scale in zip(self.heads, scales, strict=True)]
        boxes, classes = torch.cat(maps, 2).split([4, 80], 1)
        return torch.cat([boxes, classes.sigmoid()], 1)


class SsdLite(nn.Module):
    """The boxes and scores of every anchor, before any are suppressed."""

    def __init__(self) -> None:
        super().__init__()
        self.model = torchvision.models.detection.ssdlite320_mobilenet_v3_large(
            weights_backbone=None
        )

    def forward(self, x: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        heads = self.model.head(list(self.model.backbone(x).values()))
        return heads["cls_logits"].softmax(-1), heads["bbox_regression"]


class LogMel(nn.Module):
    """The front end of a speech recogniser: frames of 25 ms, every 10 ms, in 80 bands."""

    def __init__(self) -> None:
        super().__init__()
        self.window = nn.Buffer(torch.hann_window(400))
        self.bands = nn.Buffer(torch.rand(80, 201))

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        spectrum = torch.stft(x, 400, 160, window=self.window, return_complex=True)
        energy = self.bands @ torch.view_as_real(spectrum).square().sum(-1)
        level = energy.clamp(min=1e-10).log10()
        return (torch.maximum(level, level.max() - 8) + 4) / 4


# The table of a recommender has as many fields as Criteo's.
FIELDS, CATEGORIES = 26, 10_000


def perceptron(*widths: int) -> nn.Module:
    layers = [x for pair in pairwise(widths) for x in (nn.Linear(*pair), nn.ReLU())]
    return nn.Sequential(*layers[:-1])


class Fields(nn.Module):
    """An embedding for each field's category."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.tables = nn.ModuleList(nn.Embedding(CATEGORIES, width) for _ in range(FIELDS))

    def forward(self, categories: torch.Tensor) -> torch.Tensor:
        return torch.stack([table(categories[:, i]) for i, table in enumerate(self.tables)], 1)


class Dlrm(nn.Module):
    """Naumov et al., 2019: the dot products of all pairs of features, between two perceptrons."""

    def __init__(self) -> None:
        super().__init__()
        self.fields = Fields(16)
        self.pairs = nn.Buffer(torch.tril_indices(FIELDS + 1, FIELDS + 1, -1))
        self.bottom = perceptron(13, 512, 256, 64, 16)
        self.top = perceptron(16 + self.pairs.shape[1], 512, 256, 1)

    def forward(self, numbers: torch.Tensor, categories: torch.Tensor) -> torch.Tensor:
        dense = self.bottom(numbers).relu()
        features = torch.cat([dense[:, None], self.fields(categories)], 1)
        dots = (features @ features.mT)[:, self.pairs[0], self.pairs[1]]
        return torch.sigmoid(self.top(torch.cat([dense, dots], 1)))


class DeepFm(nn.Module):
    """Guo et al., 2017: a factorisation machine and a perceptron that share their embeddings."""

    def __init__(self) -> None:
        super().__init__()
        self.weights, self.fields = Fields(1), Fields(10)
        self.deep = perceptron(10 * FIELDS, 400, 400, 400, 1)

    def forward(self, categories: torch.Tensor) -> torch.Tensor:
        features = self.fields(categories) / 10
        pairs = (features.sum(1).square() - features.square().sum(1)).sum(1, keepdim=True) / 2
        linear = self.weights(categories).sum(1) / 10
        return torch.sigmoid(linear + pairs + self.deep(features.flatten(1)))
