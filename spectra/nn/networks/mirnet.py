"""MIRNet: Zamir et al., "Learning Enriched Features for Real Image Restoration and Enhancement", ECCV 2020."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from .architecture import PublishedKeys
from .blocks import ChannelGate, Residual, average, bilinear, conv, crop_like, pad_to_multiple, reflect, to_bands
from .spec import NamedNetwork

WIDTH = 31

KEYS = PublishedKeys(
    {
        **{"embed": "conv_in", "tail": "conv_out"},
        **{f"groups.{group}": f"body.{group}.body" for group in range(3)},
        **{f"units.{scale}": f"blocks.{scale}.0" for scale in range(3)},
        **{f"down.{scale}": f"down.{WIDTH << scale}_2.body.0" for scale in range(2)},
        **{f"up.{scale}": f"last_up.{scale}.body" for scale in (1, 2)},
        **{"summarise": "selective_kernel.0.conv_du", "votes": "selective_kernel.0.fcs"},
        **{"layers": "body", "pixel_gate": "SA.spatial.conv", "channel_gate": "CA.conv_du", "join": "conv1x1"},
        **{"main": "top", "shortcut": "bot.1"},
    },
    sizes={"channels": ("conv_in.weight", 1)},
    # The constant blur kernels, and the exchange between columns of units, of which there is only one.
    unused=r"\.filt$|^body\.[012]\.body\.0\.(down\.31_4|up\.(124_4|124_2|62_2)|selective_kernel\.[12])\.",
)


class Unit(nn.Module):
    """A residual pair of convolutions, gated once by pixel and once by channel."""

    def __init__(self, width: int, activation: nn.PReLU) -> None:
        super().__init__()
        self.layers = nn.Sequential(conv(width, width), activation, conv(width, width))
        self.pixel_gate = conv(2, 1, 5)
        self.channel_gate = ChannelGate(width, width // 8)
        self.join = conv(2 * width, width, 1)

    def forward(self, features: Tensor) -> Tensor:
        """Return ``u + join(r p ‖ r q)``."""
        change = self.layers(features)
        summary = torch.cat([change.amax(1, keepdim=True), change.mean(1, keepdim=True)], 1)
        by_pixel = change * self.pixel_gate(summary).sigmoid()
        return features + self.join(torch.cat([by_pixel, self.channel_gate(change)], 1))


class BlurAndHalve(nn.Module):
    """The binomial filter (1 2 1) / 4 along both axes, at stride 2."""

    def forward(self, features: Tensor) -> Tensor:
        """Return the filtered features; the filter is a mean of two, taken twice."""
        return F.avg_pool2d(F.avg_pool2d(reflect(features, 1, 1, 1, 1), 2, stride=1), 2)


class Reducer(nn.Module):
    """Halves the size and doubles the width."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.main = nn.Sequential(
            conv(width, width, 1), nn.PReLU(), conv(width, width), nn.PReLU(), BlurAndHalve(), conv(width, 2 * width, 1)
        )
        self.halve = BlurAndHalve()
        self.shortcut = conv(width, 2 * width, 1)

    def forward(self, features: Tensor) -> Tensor:
        """Return the sum of both paths."""
        return self.main(features) + self.shortcut(self.halve(features))


class Enlarger(nn.Module):
    """Doubles the size and halves the width."""

    def __init__(self, width: int) -> None:
        super().__init__()
        spread = nn.ConvTranspose2d(width, width, 3, stride=2, padding=1, output_padding=1, bias=False)
        self.main = nn.Sequential(conv(width, width, 1), nn.PReLU(), spread, nn.PReLU(), conv(width, width // 2, 1))
        self.shortcut = conv(width, width // 2, 1)
        self.enlarge = bilinear()

    def forward(self, features: Tensor) -> Tensor:
        """Return the sum of both paths."""
        return self.main(features) + self.enlarge(self.shortcut(features))


class ThreeScales(nn.Module):
    """Works at three scales, and lets each channel choose among the results."""

    def __init__(self, activation: nn.PReLU) -> None:
        super().__init__()
        self.units = nn.ModuleList(Unit(WIDTH << scale, activation) for scale in range(3))
        self.down = nn.ModuleList(Reducer(WIDTH << scale) for scale in range(2))
        self.up = nn.ModuleList(
            nn.Sequential(*(Enlarger(WIDTH << step) for step in range(scale, 0, -1))) for scale in range(3)
        )
        self.summarise = nn.Sequential(conv(WIDTH, 4, 1), nn.PReLU())
        self.votes = nn.ModuleList(conv(4, WIDTH, 1) for _ in range(3))
        self.tail = conv(WIDTH, WIDTH)

    def forward(self, features: Tensor) -> Tensor:
        """Return ``u + tail(Σ w_j b_j)``."""
        scaled, branches = features, []
        for scale, unit in enumerate(self.units):
            scaled = unit(self.down[scale - 1](scaled) if scale else scaled)
            branches.append(self.up[scale](scaled))
        summary = self.summarise(sum(average(branch) for branch in branches))
        shares = torch.stack([vote(summary) for vote in self.votes]).softmax(0)
        return features + self.tail(sum(shares[scale] * branch for scale, branch in enumerate(branches)))


class MIRNet(NamedNetwork):
    """Three residual groups, each around one block of three scales."""

    def __init__(self, channels: int = 3, bands: int = 31) -> None:
        super().__init__()
        activation = nn.PReLU()  # one slope for all nine units
        self.embed = conv(channels, WIDTH)
        self.groups = nn.Sequential(*(Residual(ThreeScales(activation), conv(WIDTH, WIDTH)) for _ in range(3)))
        self.tail = conv(WIDTH, WIDTH)
        self.to_bands = to_bands(WIDTH, bands)

    def forward(self, image: Tensor) -> Tensor:
        """Return the cubes for a batch of images."""
        embedded = self.embed(pad_to_multiple(image, 8))
        return self.to_bands(crop_like(embedded + self.tail(self.groups(embedded)), image))
