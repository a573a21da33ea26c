"""AWAN: Li et al., "Adaptive Weighted Attention Network with Camera Spectral Sensitivity Prior", CVPRW 2020."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from .architecture import PublishedKeys
from .blocks import ReflectingConv, conv
from .precision import softmax_average
from .spec import NamedNetwork

WIDTH = 96
KEY_WIDTH = 3
_TEST_MARGIN = 118

KEYS = PublishedKeys(
    {
        **{"embed.0": "input_conv2D.conv2d", "embed.1": "input_prelu2D", "embed.2": "head_conv2D.conv2d"},
        **{"blocks": "backbone", "pair.0": "conv1.conv2d", "pair.1": "relu1", "pair.2": "conv2.conv2d"},
        **{"after_pair": "relu2", "to_side": "up_conv.conv2d", "after_side": "up_relu"},
        **{"score": "se.conv", "gate": "se.fc", "to_main": "down_conv.conv2d", "after_main": "down_relu"},
        **{"after_blocks": "tail_conv2D.conv2d", "tail.0": "output_prelu2D", "tail.1": "output_conv2D.conv2d"},
        **{"attention": "tail_nonlocal.non_local", "key": "theta", "value": "g", "output": "W"},
    },
    sizes={"channels": ("input_conv2D.conv2d.weight", 1), "bands": ("output_conv2D.conv2d.weight", 0)},
)


class Block(nn.Module):
    """Updates a main and a side stream of features."""

    def __init__(self) -> None:
        super().__init__()
        hidden = WIDTH // 16
        self.pair = nn.Sequential(ReflectingConv(WIDTH, WIDTH), nn.PReLU(), ReflectingConv(WIDTH, WIDTH))
        self.to_side = ReflectingConv(WIDTH, WIDTH, 5)
        self.score = conv(WIDTH, 1, 1)
        self.gate = nn.Sequential(
            nn.Linear(WIDTH, hidden, bias=False), nn.PReLU(), nn.Linear(hidden, WIDTH, bias=False), nn.Sigmoid()
        )
        self.to_main = ReflectingConv(WIDTH, WIDTH)
        self.after_pair, self.after_side, self.after_main = (nn.PReLU() for _ in range(3))

    def forward(self, main: Tensor, side: Tensor) -> tuple[Tensor, Tensor]:
        """Return both streams; the side one is handed on ungated."""
        side = self.after_side(side + self.to_side(self.after_pair(main + self.pair(main))))
        gate = self.gate(softmax_average(side, self.score(side)).flatten(1))
        return self.after_main(main + self.to_main(side * gate[..., None, None])), side


def _halves(features: Tensor, axis: int) -> list[Tensor]:
    size = features.shape[axis]
    return list(features.split([size // 2, size - size // 2], axis)) if size > 1 else [features]


class QuadrantAttention(nn.Module):
    """Attention between all the pixels of each quadrant, which starts as the identity."""

    def __init__(self, bands: int) -> None:
        super().__init__()
        self.key = conv(bands, KEY_WIDTH, 1)
        self.value = conv(bands, KEY_WIDTH, 1)
        self.output = conv(KEY_WIDTH, bands, 1)
        nn.init.zeros_(self.output.weight)

    def forward(self, cube: Tensor) -> Tensor:
        """Return ``v + output(attention(v))``."""
        keys = self.key(cube)
        stacked = torch.cat([keys - keys.mean(1, keepdim=True), keys, self.value(cube)], 1)
        halves = [torch.cat([_attend(quadrant) for quadrant in _halves(half, 3)], 3) for half in _halves(stacked, 2)]
        return cube + self.output(torch.cat(halves, 2))


def _attend(stacked: Tensor) -> Tensor:
    """Attend with queries ‖ keys ‖ values. The fused kernels never store the huge matrix, but want a width of 8."""
    rows = stacked.flatten(2).unflatten(1, (3, KEY_WIDTH)).mT
    queries, keys, values = F.pad(rows, (0, 8 - KEY_WIDTH)).contiguous().chunk(3, 1)
    attended = F.scaled_dot_product_attention(queries, keys, values, scale=1 / KEY_WIDTH)
    return attended[:, 0, :, :KEY_WIDTH].mT.unflatten(2, stacked.shape[2:])


class AWAN(NamedNetwork):
    """Eight blocks with two residual streams, then attention within quadrants."""

    def __init__(self, channels: int = 3, bands: int = 31) -> None:
        super().__init__()
        self.embed = nn.Sequential(ReflectingConv(channels, WIDTH), nn.PReLU(), ReflectingConv(WIDTH, WIDTH))
        self.blocks = nn.ModuleList(Block() for _ in range(8))
        self.after_blocks = ReflectingConv(WIDTH, WIDTH)
        self.tail = nn.Sequential(nn.PReLU(), ReflectingConv(WIDTH, bands))
        self.attention = QuadrantAttention(bands)

    def forward(self, image: Tensor) -> Tensor:
        """Return the cubes for a batch of images."""
        main = side = embedded = self.embed(image)
        for block in self.blocks:
            main, side = block(main, side)
        return self.attention(self.tail(self.after_blocks(main) + embedded))


class Cropped(nn.Module):
    """AWAN as the MST++ test script runs it, on an image that has lost 118 pixels on each side to save memory.

    Every output depends on the whole input, so the published scores depend on that. The margin of the result, which
    those scores leave out, repeats the pixels next to it.
    """

    def __init__(self, network: nn.Module) -> None:
        super().__init__()
        self.network = network

    def forward(self, image: Tensor) -> Tensor:
        """Return the cubes for a batch of whole images."""
        if min(image.shape[2:]) <= 2 * _TEST_MARGIN:  # too small to be scored in that way at all
            return self.network(image)
        inner = slice(_TEST_MARGIN, -_TEST_MARGIN)
        return F.pad(self.network(image[..., inner, inner]), [_TEST_MARGIN] * 4, mode="replicate")


def under_protocol(network: nn.Module, protocol: str | None) -> nn.Module:
    """Return the network as the script behind a scoring protocol runs it."""
    return Cropped(network) if protocol == "mst++" and isinstance(network, AWAN) else network
