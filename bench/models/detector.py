"""A YOLO-style detector with seeded weights: split blocks, a pooling pyramid, an upsampling neck,
and a head that regresses distributions over anchor grids built from the image's size."""

import torch
import torchvision
from torch import nn

CLASSES = 20
BINS = 16


def conv(inputs: int, outputs: int, kernel: int = 1, stride: int = 1) -> nn.Module:
    return nn.Sequential(
        nn.Conv2d(inputs, outputs, kernel, stride, kernel // 2, bias=False),
        nn.BatchNorm2d(outputs, momentum=None),
        nn.SiLU(),
    )


class SplitBlock(nn.Module):
    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        half = outputs // 2
        self.enter = conv(inputs, outputs)
        self.inner = nn.Sequential(conv(half, half, 3), conv(half, half, 3))
        self.leave = conv(3 * half, outputs)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        kept, used = self.enter(x).chunk(2, 1)
        return self.leave(torch.cat([kept, used, used + self.inner(used)], 1))


class Detector(nn.Module):
    def __init__(self) -> None:
        super().__init__()

        def stage(width: int) -> nn.Module:
            return nn.Sequential(conv(width, 2 * width, 3, 2), SplitBlock(2 * width, 2 * width))

        self.stem = nn.Sequential(conv(3, 16, 3, 2), stage(16), stage(32))
        self.middle, self.deep = stage(64), stage(128)
        self.squeeze, self.pyramid = conv(256, 128), conv(512, 256)
        self.necks = nn.ModuleList([SplitBlock(384, 128), SplitBlock(192, 64)])
        self.heads = nn.ModuleList(
            nn.Sequential(conv(width, 64, 3), nn.Conv2d(64, 4 * BINS + CLASSES, 1))
            for width in (256, 128, 64)
        )

    def calibrated(self) -> "Detector":
        """Sets BatchNorm's statistics, which keeps values alive through the layers."""
        with torch.no_grad():
            # Patches of colour have a photograph's statistics, where plain noise averages out.
            patches = 2 * torch.rand(4, 3, 12, 12) - 1
            self(nn.functional.interpolate(patches, (192, 192)) + 0.1 * torch.randn(4, 3, 192, 192))
        return self

    def forward(self, image: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        fine = self.stem(image)
        middle = self.middle(fine)
        pooled = [self.squeeze(self.deep(middle))]
        for _ in range(3):
            pooled.append(nn.functional.max_pool2d(pooled[-1], 5, 1, 2))
        levels = [self.pyramid(torch.cat(pooled, 1))]
        for neck, skip in zip(self.necks, (middle, fine), strict=True):
            enlarged = nn.functional.interpolate(levels[-1], scale_factor=2.0)
            levels.append(neck(torch.cat([enlarged, skip], 1)))

        boxes, scores = [], []
        for head, level, stride in zip(self.heads, levels, (32, 16, 8), strict=True):
            sides, classes = head(level).flatten(2).split([4 * BINS, CLASSES], 1)
            reach = (sides.unflatten(1, (4, BINS)).softmax(2) * torch.arange(BINS)[:, None]).sum(2)
            rows, columns = (torch.arange(size) + 0.5 for size in level.shape[2:])
            centres = torch.stack(torch.meshgrid(rows, columns, indexing="ij")).flip(0).flatten(1)
            boxes.append(torch.cat([centres - reach[:, :2], centres + reach[:, 2:]], 1) * stride)
            scores.append(classes.sigmoid())
        return torch.cat(boxes, 2), torch.cat(scores, 2)

    def detect(self, image: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        boxes, scores = self(image)
        best = scores[0].amax(0)
        likely = best > best.mean()
        boxes, best = boxes[0].T[likely], best[likely]
        kept = torchvision.ops.nms(boxes, best, 0.45)
        return boxes[kept], best[kept]
