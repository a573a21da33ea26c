"""MPRNet: Zamir et al., "Multi-Stage Progressive Image Restoration", CVPR 2021."""

from collections.abc import Sequence
from itertools import pairwise

import torch
from torch import Tensor, nn

from .architecture import PublishedKeys
from .blocks import ChannelGate, HandOver, Residual, StageLink, bilinear, conv, crop_like, pad_to_multiple, to_bands
from .spec import NamedNetwork

WIDTHS = (31, 62, 93)
ROWS, COLUMNS = 2, 3

KEYS = PublishedKeys(
    {
        "embed": "conv_in",
        **{f"stems.{stage}": f"shallow_feat{stage + 1}" for stage in range(3)},
        **{f"{part}s.{stage}": f"stage{stage + 1}_{part}" for part in ("encoder", "decoder") for stage in range(2)},
        **{f"encode.{level}": f"encoder_level{level + 1}" for level in range(3)},
        **{f"decode.{level}": f"decoder_level{level + 1}" for level in range(3)},
        **{f"down.{level}": f"down{level + 1}{level + 2}.down" for level in range(2)},
        **{f"up.{level}.0": f"up{level + 2}{level + 1}.up.1" for level in range(2)},
        **{f"skip.{level}": f"skip_attn{level + 1}" for level in range(2)},
        **{f"hand_overs.{stage}": f"sam{stage + 1}{stage + 2}" for stage in range(2)},
        **{f"joins.{stage}": f"concat{stage + 1}{stage + 2}" for stage in range(2)},
        **{f"refiners.{level}": f"stage3_orsnet.orb{level + 1}.body" for level in range(3)},
        **{
            ours: theirs
            for side, short in (("encoded", "enc"), ("decoded", "dec"))
            for ours, theirs in {
                **{f"links.{level}.{side}": f"csff_{short}{level + 1}" for level in range(3)},
                **{f"lifts.{level}.{side}.{level}": f"stage3_orsnet.conv_{short}{level + 1}" for level in range(3)},
                f"lifts.1.{side}.0": f"stage3_orsnet.up_{short}1.up.1",
                f"lifts.2.{side}.0": f"stage3_orsnet.up_{short}2.0.up.1",
                f"lifts.2.{side}.1": f"stage3_orsnet.up_{short}2.1.up.1",
            }.items()
        },
        **{"layers": "body", "channel_gate": "CA.conv_du", "content": "conv1", "estimate": "conv2", "gate": "conv3"},
    },
    sizes={"channels": ("conv_in.weight", 1)},
)


def _cut(features: Tensor, axis: int) -> Tensor:
    """Make each half of each image a sample of its own, so that padding and averages stop at the cut."""
    return torch.cat(features.chunk(2, axis))


def _rejoin(pyramid: Sequence[Tensor], axis: int) -> list[Tensor]:
    return [torch.cat(halves.chunk(2), axis) for halves in pyramid]


class Unit(nn.Module):
    """A residual pair of convolutions with a channel gate."""

    def __init__(self, width: int, activation: nn.PReLU) -> None:
        super().__init__()
        self.layers = nn.Sequential(conv(width, width), activation, conv(width, width))
        self.channel_gate = ChannelGate(width, width)

    def forward(self, features: Tensor) -> Tensor:
        """Return ``u + gate(layers(u))``."""
        return features + self.channel_gate(self.layers(features))


def _levels(activation: nn.PReLU) -> nn.ModuleList:
    return nn.ModuleList(nn.Sequential(Unit(width, activation), Unit(width, activation)) for width in WIDTHS)


class Encoder(nn.Module):
    """Turns features into a pyramid. A linked one also reads the pyramids of the stage before."""

    def __init__(self, activation: nn.PReLU, *, linked: bool) -> None:
        super().__init__()
        self.encode = _levels(activation)
        self.down = nn.ModuleList(nn.Sequential(nn.AvgPool2d(2), conv(*pair, 1)) for pair in pairwise(WIDTHS))
        if linked:
            self.links = nn.ModuleList(StageLink(conv(width, width, 1), conv(width, width, 1)) for width in WIDTHS)

    def forward(self, features: Tensor, encoded: Sequence[Tensor] = (), decoded: Sequence[Tensor] = ()) -> list[Tensor]:
        """Return the pyramid, finest level first."""
        pyramid = []
        for level, encode in enumerate(self.encode):
            features = encode(self.down[level - 1](features) if level else features)
            if encoded:
                features = features + self.links[level](encoded[level], decoded[level])
            pyramid.append(features)
        return pyramid


class Decoder(nn.Module):
    """Turns a pyramid into another, from coarse to fine."""

    def __init__(self, activation: nn.PReLU) -> None:
        super().__init__()
        self.decode = _levels(activation)
        self.up = nn.ModuleList(nn.Sequential(conv(coarse, fine, 1), bilinear()) for fine, coarse in pairwise(WIDTHS))
        self.skip = nn.ModuleList(Unit(width, activation) for width in WIDTHS[:2])

    def forward(self, encoded: Sequence[Tensor]) -> list[Tensor]:
        """Return the pyramid, finest level first."""
        pyramid = [self.decode[2](encoded[2])]
        for level in (1, 0):
            pyramid.insert(0, self.decode[level](self.up[level](pyramid[0]) + self.skip[level](encoded[level])))
        return pyramid


class Lift(StageLink):
    """Brings one level of the second stage to full size. Being linear, its layers can all run before that."""

    def __init__(self, level: int, outputs: int) -> None:
        widths = [*WIDTHS[level::-1], outputs]
        super().__init__(*(nn.Sequential(*(conv(*pair, 1) for pair in pairwise(widths))) for _ in range(2)))
        self.enlarge = nn.Sequential(*(bilinear() for _ in range(level)))

    def forward(self, encoded: Tensor, decoded: Tensor) -> Tensor:
        """Return the enlarged sum of both projections."""
        return self.enlarge(super().forward(encoded, decoded))


class MPRNet(NamedNetwork):
    """Three stages, which begin on the quadrants, the halves and the whole of the image."""

    def __init__(self, channels: int = 3, bands: int = 31) -> None:
        super().__init__()
        width, wide = WIDTHS[:2]
        activation = nn.PReLU()  # one slope for the whole network
        self.embed = conv(channels, width)
        self.stems = nn.ModuleList(nn.Sequential(conv(width, width), Unit(width, activation)) for _ in range(3))
        self.encoders = nn.ModuleList(Encoder(activation, linked=linked) for linked in (False, True))
        self.decoders = nn.ModuleList(Decoder(activation) for _ in range(2))
        self.hand_overs = nn.ModuleList(HandOver(width, 1, bias=False) for _ in range(2))
        self.joins = nn.ModuleList([conv(wide, width), conv(wide, wide)])
        self.refiners = nn.ModuleList(
            Residual(*(Unit(wide, activation) for _ in range(4)), conv(wide, wide)) for _ in range(3)
        )
        self.lifts = nn.ModuleList(Lift(level, wide) for level in range(3))
        self.tail = conv(wide, width)
        self.to_bands = to_bands(width, bands)

    def forward(self, image: Tensor) -> Tensor:
        """Return the cubes for a batch of images."""
        whole = self.embed(pad_to_multiple(image, 8))
        halves = _cut(whole, ROWS)
        encoded = _rejoin(self.encoders[0](self.stems[0](_cut(halves, COLUMNS))), COLUMNS)
        decoded = self.decoders[0](encoded)

        encoded = _rejoin(self.encoders[1](self._begin(1, halves, decoded[0]), encoded, decoded), ROWS)
        decoded = self.decoders[1](encoded)

        features = self._begin(2, whole, decoded[0])
        for level in range(3):
            features = self.refiners[level](features) + self.lifts[level](encoded[level], decoded[level])
        return self.to_bands(crop_like(whole + self.tail(features), image))

    def _begin(self, stage: int, embedded: Tensor, earlier: Tensor) -> Tensor:
        handed_over = self.hand_overs[stage - 1](earlier, embedded)
        return self.joins[stage - 1](torch.cat([self.stems[stage](embedded), handed_over], 1))
