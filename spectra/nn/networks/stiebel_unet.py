"""Stiebel et al., "Reconstructing Spectral Images from RGB-Images Using a Convolutional Neural Network", CVPRW 2018."""

import configparser
from collections.abc import Sequence
from pathlib import Path

import torch
from torch import Tensor, nn

from ..._base import _checks
from ..._base.messages import option
from ...io.files import reading
from .architecture import Published, PublishedKeys
from .blocks import MOST_FEATURES, conv, crop_like, reflect
from .spec import NamedNetwork

_MOST_LEVELS = 32

KEYS = PublishedKeys(
    {"prefilter": "preproc", "levels": "model", "down": "down.0"}
    | {"inner": "inmodel.0", "up": "inmodel.1", "turn": "inmodel.0"},
    sizes={
        "channels": ("model.down.0.weight", 1),
        "bands": ("model.inmodel.1.weight", 1),
        "width": ("model.down.0.weight", 0),
        "widest": ("model.inmodel.0.inmodel.0.down.0.weight", 0),
    },
)


class Level(nn.Module):
    """Takes a pixel off each side, runs the levels below, and puts the pixel back."""

    def __init__(self, inputs: int, outputs: int, widths: Sequence[int], *, bias: bool, selu: bool) -> None:
        super().__init__()
        width, *below = widths
        self.down = nn.Conv2d(inputs, width, 3, bias=bias)
        self.after_down = nn.SELU() if selu else nn.LeakyReLU(0.2)
        self.after_up = nn.SELU() if selu else nn.ReLU()
        self.inner = Level(width, width, below, bias=bias, selu=selu) if below else None
        if below:
            self.up = nn.ConvTranspose2d(2 * width, outputs, 3, bias=bias)
        else:
            self.turn = nn.ConvTranspose2d(width, outputs, 3, bias=bias)

    def forward(self, features: Tensor) -> Tensor:
        """Return features of the same size."""
        features = self.after_down(self.down(features))
        if self.inner is None:
            return self.after_up(self.turn(features))
        return self.after_up(self.up(torch.cat([features, self.inner(features)], 1)))


class StiebelUNet(NamedNetwork):
    """A U-Net without pooling.

    It has `depth` levels, whose channels double from `width` until they are `widest`. `prefilter` puts a 5×5 filter in
    front, `bias` is for all other layers, and `selu` replaces every activation.
    """

    reach = 10

    def __init__(
        self,
        channels: int = 3,
        bands: int = 31,
        *,
        depth: int = 5,
        width: int = 32,
        widest: int = 128,
        prefilter: bool = False,
        bias: bool = True,
        selu: bool = False,
    ) -> None:
        super().__init__()
        _checks.number(depth, "depth", 1, _MOST_LEVELS, whole=True)
        for name, count in (("width", width), ("widest", widest)):
            _checks.number(count, name, 1, MOST_FEATURES, whole=True)
        widths = [int(min(width * 2**level, widest)) for level in range(int(depth))]
        self.smallest_side = 2 * len(widths) + 1
        self.reach = 2 * len(widths) + (2 if prefilter else 0)
        self.prefilter = conv(channels, channels, 5, bias=True) if prefilter else None
        self.levels = Level(channels, bands, widths, bias=bias, selu=selu)

    def forward(self, image: Tensor) -> Tensor:
        """Return the cubes for a batch of images."""
        filtered = image if self.prefilter is None else self.prefilter(image)
        rows, columns = (max(self.smallest_side - side, 0) for side in image.shape[2:])
        return crop_like(self.levels(reflect(filtered, 0, columns, 0, rows)), image)


def _uses_selu(file: Path) -> bool:
    """Read the settings beside a checkpoint, since its weights do not show the activations."""
    settings, parser = file.with_name("ModelConfig.ini"), configparser.ConfigParser()
    with reading(settings, "the settings of a Stiebel U-Net"):
        parser.read(settings, encoding="utf-8-sig")
        return parser.getboolean("Network", "useselu", fallback=False)


def read_published(published: Published) -> nn.Module:
    """Return the network in a checkpoint, with its weights turned to take RGB."""
    file, state = published.file, published.state
    network = published.build(
        depth=max(key.count("inmodel") for key in state) or 1,
        prefilter=any(key.startswith("preproc.") for key in state),
        bias=any(key.startswith("model.") and key.endswith(".bias") for key in state),
        selu=_uses_selu(file),
    )
    if published.channel_order is None:
        raise _checks.MissingOptionError(
            f"{file} holds a Stiebel U-Net, whose authors train on BGR but run their released models on RGB, and the "
            "file does not say which its weights expect; pass "
            + option("channel_order", "bgr")
            + " or "
            + option("channel_order", "rgb")
        )
    if published.channel_order == "bgr":
        first = next(layer.weight.data for layer in network.modules() if isinstance(layer, nn.Conv2d))
        if (channels := first.shape[1]) != 3:
            raise ValueError(f"channel_order is 'bgr', but {file} takes {channels} channels; pass 'rgb' to keep them")
        first.copy_(first.flip(1))
    return network
