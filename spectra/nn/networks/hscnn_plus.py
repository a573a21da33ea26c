"""HSCNN+: Shi et al., "Advanced CNN-Based Hyperspectral Recovery from RGB Images", CVPRW 2018; the dense variant."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from .architecture import PublishedKeys
from .blocks import conv
from .spec import NamedNetwork

WIDTH = 128
GROWTH = 32
BLOCKS = 30

KEYS = PublishedKeys(
    {"stem": "ddfn", "blocks": "ddfn.dfus_blocks", "reduce": "conv1", "join": "conv_fution", "tail": "conv_out"}
    | {"spatial.0": "conv_up1", "pointwise.0": "conv_up2", "spatial.1": "conv_down1", "pointwise.1": "conv_down2"},
    sizes={"channels": ("ddfn.conv_up1.weight", 1), "bands": ("conv_out.weight", 0)},
)


class Fork(nn.Module):
    """Two paths of two layers each, with all four results kept."""

    def __init__(self, inputs: int, pointwise_outputs: int) -> None:
        super().__init__()
        self.spatial = nn.ModuleList(conv(inputs, GROWTH) for _ in range(2))
        self.pointwise = nn.ModuleList(conv(GROWTH, pointwise_outputs, 1) for _ in range(2))

    def forward(self, features: Tensor) -> Tensor:
        """Return ``p ‖ relu(P₂(p)) ‖ q ‖ relu(Q₂(q))``. One convolution gives both p and q."""
        weight = torch.cat([*self.spatial.parameters()])
        left, right = F.conv2d(features, weight, padding=1).relu_().chunk(2, 1)
        return torch.cat([left, self.pointwise[0](left).relu_(), right, self.pointwise[1](right).relu_()], 1)


class Block(Fork):
    """Reads the whole stack, and makes more channels for it."""

    def __init__(self, inputs: int) -> None:
        super().__init__(WIDTH, GROWTH // 2)
        self.reduce = conv(inputs, WIDTH, 1)
        self.join = conv(3 * GROWTH, GROWTH, 1)

    def forward(self, features: Tensor) -> Tensor:
        """Return the new channels."""
        return self.join(super().forward(self.reduce(features).relu_())).relu_()


class HSCNNPlus(NamedNetwork):
    """Thirty blocks that each add to a growing stack of features."""

    reach = BLOCKS + 1

    def __init__(self, channels: int = 3, bands: int = 31) -> None:
        super().__init__()
        self.stem = Fork(channels, GROWTH)
        self.blocks = nn.ModuleList(Block(WIDTH + index * GROWTH) for index in range(BLOCKS))
        self.tail = conv(WIDTH + BLOCKS * GROWTH, bands, 1)

    def forward(self, image: Tensor) -> Tensor:
        """Return the cubes for a batch of images."""
        stack = self.stem(image)
        for block in self.blocks:
            stack = torch.cat([stack, block(stack)], 1)
        return self.tail(stack)
