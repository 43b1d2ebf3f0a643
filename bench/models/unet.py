"""A U-Net for segmentation: four levels down by pooling, and up by transposed convolutions."""

from typing import Any

import torch
from torch import nn

WIDTHS = (32, 64, 128, 256, 512)


def two_convolutions(channels: int, width: int) -> Any:
    def layer(given: int) -> list[Any]:
        return [nn.Conv2d(given, width, 3, padding=1, bias=False), nn.BatchNorm2d(width), nn.ReLU()]

    return nn.Sequential(*layer(channels), *layer(width))


class UNet(nn.Module):  # type: ignore[misc]
    def __init__(self, classes: int = 2) -> None:
        super().__init__()
        self.down = nn.ModuleList(map(two_convolutions, (3, *WIDTHS), WIDTHS))
        rising = WIDTHS[-2::-1]
        self.widen = nn.ModuleList(nn.ConvTranspose2d(2 * w, w, 2, stride=2) for w in rising)
        self.up = nn.ModuleList(two_convolutions(2 * w, w) for w in rising)
        self.head = nn.Conv2d(WIDTHS[0], classes, 1)

    def forward(self, x: Any) -> Any:
        skips = []
        for level in self.down[:-1]:
            skips.append(level(x))
            x = nn.functional.max_pool2d(skips[-1], 2)
        x = self.down[-1](x)
        for widen, level in zip(self.widen, self.up, strict=True):
            x = level(torch.cat([skips.pop(), widen(x)], 1))
        return self.head(x)
