"""Our own small network, which learns a correction to the Wiener estimate."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from ..._base import _checks
from .blocks import MOST_FEATURES, conv
from .precision import precise, without_autocast
from .spec import NamedNetwork

_DILATIONS = 1, 2, 4, 8, 1
_WINDOW = 5
_DARK = 0.01  # of full scale


class LinearMap(nn.Module):
    """Multiplies each pixel by a (channels, bands) matrix, in full precision."""

    def __init__(self, channels: int, bands: int) -> None:
        super().__init__()
        self.matrix = nn.Parameter(torch.zeros(channels, bands))

    def forward(self, image: Tensor) -> Tensor:
        """Return the cubes for a batch of images."""
        with without_autocast(image):
            return (precise(image).movedim(1, -1) @ precise(self.matrix)).movedim(-1, 1)


class WienerPlus(NamedNetwork):
    """A linear map, plus dilated convolutions that begin at zero. Training starts the map as the Wiener estimate.

    The convolutions see the image over its local brightness, so that what they learn in the light holds in the shade,
    and that brightness's logarithm, which tells them how much is noise.
    """

    reach = _WINDOW // 2 + 1 + sum(_DILATIONS)

    def __init__(self, channels: int = 3, bands: int = 31, *, width: int = 32) -> None:
        super().__init__()
        _checks.number(width, "width", 1, MOST_FEATURES, whole=True)
        self.linear = LinearMap(channels, bands)
        self.enter = conv(channels + 1, width, bias=True)
        self.blocks = nn.ModuleList(nn.Conv2d(width, width, 3, padding=step, dilation=step) for step in _DILATIONS)
        self.leave = conv(width, bands, 1)
        nn.init.zeros_(self.leave.weight)

    def forward(self, image: Tensor) -> Tensor:
        """Return the cubes for a batch of images."""
        grey = image.abs().mean(1, keepdim=True)
        brightness = F.avg_pool2d(grey, _WINDOW, 1, _WINDOW // 2, count_include_pad=False) + _DARK
        features = torch.cat([image / brightness, brightness.log() / 2 + 1], 1)
        features = self.enter(features.contiguous(memory_format=torch.channels_last))
        for block in self.blocks:
            features = features + block(F.relu(features))
        return torch.addcmul(self.linear(image), brightness, self.leave(F.relu(features)))


def wiener_matrix(network: nn.Module) -> Tensor | None:
    """Return the matrix of the linear map, unless the network lies within another module."""
    return network.linear.matrix if isinstance(network, WienerPlus) else None
