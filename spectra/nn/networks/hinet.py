"""HINet: Chen et al., "Half Instance Normalization Network for Image Restoration", CVPRW 2021."""

from collections.abc import Sequence
from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from .architecture import PublishedKeys
from .blocks import HandOver, StageLink, conv, crop_like, doubling, halving, pad_to_multiple, to_bands
from .spec import NamedNetwork

WIDTHS = (31, 62, 124, 248)

KEYS = PublishedKeys(
    {
        **{"embed": "conv_in", "stems.0": "conv_01", "stems.1": "conv_02", "join": "cat12", "tail": "last"},
        **{"hand_over": "sam12", "content": "conv1", "estimate": "conv2", "gate": "conv3"},
        **{"shortcut": "identity", "first": "conv_1", "second": "conv_2"},
        **{
            f"stages.{stage}.{ours}": theirs
            for stage in range(2)
            for level in range(3)
            for ours, theirs in {
                "encoders": f"down_path_{stage + 1}",
                f"down.{level}": f"down_path_{stage + 1}.{level}.downsample",
                f"links.{level}.encoded": f"down_path_{stage + 1}.{level}.csff_enc",
                f"links.{level}.decoded": f"down_path_{stage + 1}.{level}.csff_dec",
                f"up.{level}": f"up_path_{stage + 1}.{2 - level}.up",
                f"skip.{level}": f"skip_conv_{stage + 1}.{2 - level}",
                f"decoders.{level}": f"up_path_{stage + 1}.{2 - level}.conv_block",
            }.items()
        },
    },
    sizes={"channels": ("conv_in.weight", 1)},
)


class HalfInstanceNorm(nn.InstanceNorm2d):
    """Normalises the first half of the channels over the pixels of each sample."""

    def __init__(self, width: int) -> None:
        super().__init__((width + 1) // 2, affine=True)

    def forward(self, features: Tensor) -> Tensor:
        """Return the normalised half, followed by the other as it is."""
        first, second = features.chunk(2, 1)
        return torch.cat([super().forward(first), second], 1)


class Block(nn.Module):
    """Two convolutions beside a learned shortcut."""

    def __init__(self, inputs: int, outputs: int, *, normalised: bool) -> None:
        super().__init__()
        self.shortcut = conv(inputs, outputs, 1, bias=True)
        self.first = conv(inputs, outputs, bias=True)
        self.norm = HalfInstanceNorm(outputs) if normalised else nn.Identity()
        self.second = conv(outputs, outputs, bias=True)

    def forward(self, features: Tensor) -> Tensor:
        """Return the sum of both paths."""
        hidden = F.leaky_relu(self.norm(self.first(features)), 0.2)
        return self.shortcut(features) + F.leaky_relu(self.second(hidden), 0.2)


class Stage(nn.Module):
    """A U-shape of four levels. A linked one also reads the pyramids of the stage before."""

    def __init__(self, *, linked: bool) -> None:
        super().__init__()
        upper = WIDTHS[:3]
        self.encoders = nn.ModuleList(Block(*pair, normalised=True) for pair in pairwise((WIDTHS[0], *WIDTHS)))
        self.down = nn.ModuleList(halving(width, width) for width in upper)
        self.up = nn.ModuleList(doubling(2 * width, width) for width in upper)
        self.skip = nn.ModuleList(conv(width, width, bias=True) for width in upper)
        self.decoders = nn.ModuleList(Block(2 * width, width, normalised=False) for width in upper)
        if linked:
            self.links = nn.ModuleList(
                StageLink(conv(width, width, bias=True), conv(width, width, bias=True)) for width in upper
            )

    def forward(
        self, features: Tensor, earlier_encoded: Sequence[Tensor] = (), earlier_decoded: Sequence[Tensor] = ()
    ) -> tuple[list[Tensor], list[Tensor]]:
        """Return the upper three levels of the encoder and of the decoder, finest first."""
        encoded = []
        for level in (0, 1, 2):
            features = self.encoders[level](features)
            if earlier_encoded:
                features = features + self.links[level](earlier_encoded[level], earlier_decoded[level])
            encoded.append(features)
            features = self.down[level](features)
        features = self.encoders[3](features)
        decoded = []
        for level in (2, 1, 0):
            features = self.decoders[level](torch.cat([self.up[level](features), self.skip[level](encoded[level])], 1))
            decoded.append(features)
        return encoded, decoded[::-1]


class HINet(NamedNetwork):
    """Two U-shapes, of which the second is handed the features of the first."""

    def __init__(self, channels: int = 3, bands: int = 31) -> None:
        super().__init__()
        width = WIDTHS[0]
        self.embed = conv(channels, width)
        self.stems = nn.ModuleList(conv(width, width, bias=True) for _ in range(2))
        self.stages = nn.ModuleList(Stage(linked=linked) for linked in (False, True))
        self.hand_over = HandOver(width, 3, bias=True)
        self.join = conv(2 * width, width, 1, bias=True)
        self.tail = conv(width, width, bias=True)
        self.to_bands = to_bands(width, bands)

    def forward(self, image: Tensor) -> Tensor:
        """Return the cubes for a batch of images."""
        embedded = self.embed(pad_to_multiple(image, 16))  # 8 would fit the layers, but the padding enters the norms
        encoded, decoded = self.stages[0](self.stems[0](embedded))
        features = self.join(torch.cat([self.stems[1](embedded), self.hand_over(decoded[0], embedded)], 1))
        _, decoded = self.stages[1](features, encoded, decoded)
        return self.to_bands(crop_like(embedded + self.tail(decoded[0]), image))
