"""Two common shapes of network that torchvision lacks."""

import torch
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
