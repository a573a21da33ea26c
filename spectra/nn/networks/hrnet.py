"""HRNet: Zhao et al., "Hierarchical Regression Network for Spectral Reconstruction from RGB Images", CVPRW 2020."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from ..._base._checks import MissingOptionError
from ..._base.messages import option
from .architecture import Published, PublishedKeys, read_rgb
from .blocks import crop_like, pad_to_multiple
from .spec import NamedNetwork

WIDTH = 64

KEYS = PublishedKeys(
    {
        **{"branches.0.embed": "top1.conv2d", "branches.0.tail": "top3.conv2d"},
        **{"branches.0.blocks.0": "top21", "branches.0.blocks.1": "top22"},
        **{
            f"branches.{branch}.{ours}": name + theirs
            for branch, name in enumerate(("mid", "bot", "main"), start=1)
            for ours, theirs in (
                {"embed": "1.conv2d", "merge": "2.conv2d", "tail": "4.conv2d"}
                | {f"blocks.{block}": f"3{block + 1}" for block in range(5)}
            ).items()
        },
        **{f"layers.{layer}": f"conv{layer + 1}.conv2d" for layer in range(5)},
    },
    sizes={"channels": ("main1.conv2d.weight", 1), "bands": ("main4.conv2d.weight", 0)},
    # Channel gates whose results the authors discard.
    unused=r"^(top22|mid32|bot33|main35)\.fc\.[024]\.weight$",
)


class Layer(nn.Conv2d):
    """A convolution with its activation, which even the last one of the network has."""

    def __init__(self, inputs: int, outputs: int, size: int = 3) -> None:
        super().__init__(inputs, outputs, size, padding=size // 2)

    def forward(self, features: Tensor) -> Tensor:
        """Return the activated convolution."""
        return F.leaky_relu(super().forward(features), 0.2, inplace=True)


class DenseBlock(nn.Module):
    """Five layers, each of which reads the results of all before it."""

    def __init__(self, width: int) -> None:
        super().__init__()
        growth = width // 2
        self.layers = nn.ModuleList(Layer(width + index * growth, growth if index < 4 else width) for index in range(5))

    def forward(self, features: Tensor) -> Tensor:
        """Return ``u + 0.1 t₅``."""
        *growing, last = self.layers
        stack = features
        for layer in growing:
            stack = torch.cat([stack, layer(stack)], 1)
        return features.add(last(stack), alpha=0.1)


class PlainBlock(nn.Module):
    """Two layers with a shortcut."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.layers = nn.Sequential(Layer(width, width), Layer(width, width))

    def forward(self, features: Tensor) -> Tensor:
        """Return ``u + 0.1 layers(u)``."""
        return features.add(self.layers(features), alpha=0.1)


class Branch(nn.Module):
    """Works on cells of `cell` × `cell` pixels."""

    def __init__(self, channels: int, outputs: int, cell: int, dense_blocks: int, *, coarsest: bool = False) -> None:
        super().__init__()
        width = WIDTH * cell
        self.cell = cell
        self.embed = Layer(channels * cell**2, width)
        if not coarsest:
            self.merge = Layer(width + width // 2, width)
        self.blocks = nn.Sequential(*(DenseBlock(width) for _ in range(dense_blocks)), PlainBlock(width))
        self.tail = Layer(width, outputs, 1 if coarsest else 3)

    def forward(self, image: Tensor, coarser: Tensor | None) -> Tensor:
        """Return the branch's result, given that of the branch before."""
        features = self.embed(F.pixel_unshuffle(image, self.cell))
        if coarser is not None:
            features = self.merge(torch.cat([features, F.pixel_shuffle(coarser, 2)], 1))
        return self.tail(self.blocks(features))


class HRNet(NamedNetwork):
    """Four branches, from coarse to fine."""

    reach = 8 * 8 + 4 * 9 + 2 * 14 + 24  # each branch's cell size times its 3×3 layers on the longest path

    def __init__(self, channels: int = 3, bands: int = 31) -> None:
        super().__init__()
        self.branches = nn.ModuleList(
            [
                Branch(channels, 8 * WIDTH, cell=8, dense_blocks=1, coarsest=True),
                Branch(channels, 4 * WIDTH, cell=4, dense_blocks=1),
                Branch(channels, 2 * WIDTH, cell=2, dense_blocks=2),
                Branch(channels, bands, cell=1, dense_blocks=4),
            ]
        )

    def forward(self, image: Tensor) -> Tensor:
        """Return the cubes for a batch of images."""
        padded, (coarsest, *finer) = pad_to_multiple(image, 8), self.branches
        result = coarsest(padded, None)
        for branch in finer:
            result = branch(padded, result)
        return crop_like(result, image)


def read_published(published: Published) -> nn.Module:
    """Return the network in a checkpoint, if that is known to come from the MST++ code."""
    if not published.is_usual and published.trained_with is None:
        raise MissingOptionError(
            f"{published.file} holds HRNet, but not as the MST++ scripts save it. HRNet's own authors use the same "
            "names for another network, with BGR input, reflected padding and channel gates, which spectra does not "
            "have; if these weights are from the MST++ code, pass " + option("trained_with", "mst++")
        )
    return read_rgb(published)
