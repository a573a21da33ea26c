"""HDNet: Hu et al., "High-resolution Dual-domain Learning for Spectral Compressive Imaging", CVPR 2022."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from .architecture import PublishedKeys
from .blocks import Residual, average, conv, depthwise, residual_pair
from .precision import pixel_softmax, softmax_average
from .spec import NamedNetwork

WIDTH = 48

KEYS = PublishedKeys(
    {
        **{"embed": "head.0", "chain": "body", "tail": "tail.0"},
        **{f"chain.{block}": f"body.{block}.body" for block in range(65) if block not in (32, 33)},
        **{"score": "conv_q_right", "squeeze": "conv_v_right", "expand": "conv_up"},
        **{"query": "conv_q_left", "key": "conv_v_left", "groups": "subspaces"},
        **{"scores.0": "conv_dws", "scores.1": "bn_dws", "scores.4": "conv_point", "scores.5": "bn_point"},
    },
    sizes={"channels": ("head.0.weight", 1), "bands": ("tail.0.weight", 0)},
)


class DualGate(nn.Module):
    """Scales features by the sum of a factor for each channel and one for each pixel."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.score = conv(width, 1, 1)
        self.squeeze, self.query, self.key = (conv(width, width // 2, 1) for _ in range(3))
        self.expand = conv(width // 2, width, 1)
        for layer in (self.score, self.squeeze, self.query, self.key):
            nn.init.kaiming_normal_(layer.weight)

    def forward(self, features: Tensor) -> Tensor:
        """Return the gated features. The projections are linear, so they act on the averages and not on the image."""
        by_channel = self.expand(self.squeeze(softmax_average(features, self.score(features)))).sigmoid()
        probe = F.conv_transpose2d(self.query(average(features)), self.key.weight)
        by_pixel = pixel_softmax((features * probe).sum(1, keepdim=True)).sigmoid()
        return features * (by_channel + by_pixel.to(features.dtype))


class PixelGate(nn.Module):
    """Strengthens the pixels that stand out."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.scores = nn.Sequential(
            depthwise(width, 1, bias=True),
            nn.BatchNorm2d(width, momentum=0.9),
            nn.ReLU(),
            nn.MaxPool2d(3, stride=1, padding=1),
            conv(width, 1, 1, bias=True),
            nn.BatchNorm2d(1, momentum=0.9),
            nn.ReLU(),
        )

    def forward(self, features: Tensor) -> Tensor:
        """Return ``X (1 + softmax over pixels of the scores)``."""
        return (features * (1 + pixel_softmax(self.scores(features)))).to(features.dtype)


class GroupedPixelGate(nn.Module):
    """A pixel gate for each quarter of the channels."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.groups = nn.ModuleList(PixelGate(width // 4) for _ in range(4))

    def forward(self, features: Tensor) -> Tensor:
        """Return the gated features."""
        return torch.cat([gate(group) for gate, group in zip(self.groups, features.chunk(4, 1), strict=True)], 1)


class HDNet(NamedNetwork):
    """A chain of residual blocks at full size, with two gates halfway."""

    def __init__(self, channels: int = 3, bands: int = 31) -> None:
        super().__init__()
        self.embed = conv(channels, WIDTH, bias=True)
        self.chain = Residual(
            *(residual_pair(WIDTH) for _ in range(32)),
            DualGate(WIDTH),
            GroupedPixelGate(WIDTH),
            *(residual_pair(WIDTH) for _ in range(31)),
            conv(WIDTH, WIDTH, bias=True),
        )
        self.tail = conv(WIDTH, bands, bias=True)

    def forward(self, image: Tensor) -> Tensor:
        """Return the cubes for a batch of images."""
        return self.tail(self.chain(self.embed(image)))
