"""Our own network: a small U-Net that corrects the Wiener estimate, and says how far to trust the result."""

import operator
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from ..._base import _checks
from .architecture import Architecture
from .blocks import MOST_FEATURES, conv, crop_like, pad_to_multiple
from .gauge import Gauge
from .precision import precise, without_autocast
from .spec import SurveyingNetwork
from .wiener_plus import LinearMap

_COARSEST = 4
_DARK, _SATURATED = 0.002, 0.999  # of full scale
_FIRST_STD = 0.2  # of a pixel's brightness
_UNSEEN = 1.2
"""How much larger errors are on new scenes than in training, by folds of CAVE's training scenes."""
_RECIPE = {"steps": 2000, "batch": 24, "patch": 24, "loss": "balanced", "optimiser": "muon", "jitter": 0.3}
_WITH_METAMERS = {"steps": 10_000, "batch": 8, "patch": 48, "twins": True, "learning_rate": 5e-3}


def _local_mean(values: Tensor, side: int) -> Tensor:
    return F.avg_pool2d(values, side, 1, side // 2, count_include_pad=False)


def _features(light: Tensor, saturated: Tensor) -> tuple[Tensor, Tensor]:
    """Return what the U-Net sees of each pixel, and the pixel's brightness.

    Colours are ratios, so that what is learned in the light holds in the shade. Their fine detail, in which a lens
    leaves its trace, is faint and so is given apart, in proportion to its shot noise.
    """
    channels, grey = light.shape[1], light.abs().mean(1, keepdim=True) + _DARK
    around, level = _local_mean(grey, 5), grey.log()
    logs = torch.cat([(light.abs() + _DARK).log() - level, 0.3 * level], 1)
    detail = (logs - _local_mean(logs, 3)) * (100 * grey.sqrt())
    detail = detail * (1 + detail.square() / 9).rsqrt()
    levels = [level / 2 + 1.5, around.log() / 2 + 1.5, 3 * grey]
    return torch.cat([light / around - 1, 2 * logs[:, :channels], detail, saturated, *levels], 1), grey


def _silent(inputs: int, outputs: int) -> nn.Conv2d:
    """Return a 1×1 convolution that begins at zero."""
    layer = conv(inputs, outputs, 1, bias=True)
    for weights in layer.parameters():
        nn.init.zeros_(weights)
    return layer


class _Block(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.look, self.mix = conv(width, width, bias=True), _silent(width, width)

    def forward(self, features: Tensor) -> Tensor:
        return self.mix(self.look(features).relu_()).add_(features)


class SpectraNet(SurveyingNetwork):
    """A U-Net of three levels, which surveys the whole image twice.

    The first survey gives the gain of automatic exposure. The second is a weighted mean of the coarsest features, which
    tells each pixel about the light, the backdrop, and what a lens has revealed elsewhere.
    """

    def __init__(self, channels: int = 3, bands: int = 31, *, width: int = 32) -> None:
        super().__init__()
        _checks.number(width, "width", 1, MOST_FEATURES, whole=True)
        wide = 2 * width
        self.gauge, self.linear = Gauge(), LinearMap(channels, bands)
        self.surveys = len(self.gauge.powers) + 1, wide + 1
        self.enter = conv(4 * channels + 4, width, bias=True)
        self.to_half = nn.Sequential(nn.Conv2d(width, wide, 2, 2), _Block(wide))
        self.to_quarter = nn.Sequential(nn.Conv2d(wide, wide, 2, 2), _Block(wide), _Block(wide))
        self.evidence, self.weight = conv(wide, wide, 1, bias=True), conv(wide, 1, 1, bias=True)
        self.context = _silent(wide, wide)
        self.from_quarter = nn.Sequential(_Block(wide), conv(wide, wide, 1, bias=True))
        self.from_half = nn.Sequential(_Block(wide), conv(wide, width, 1, bias=True))
        self.hidden = conv(width, wide, 1, bias=True)
        self.correction, self.log_std = _silent(wide, bands), _silent(wide, bands)
        self.to(memory_format=torch.channels_last)  # type: ignore[call-overload]

    def _encoded(self, images: Tensor, gain: Tensor) -> tuple[Tensor, Tensor, list[Tensor]]:
        """Return the padded images without their gain, their brightness, and the features of each level."""
        with without_autocast(images):
            images = pad_to_multiple(precise(images), _COARSEST).contiguous(memory_format=torch.channels_last)
            light = images / (gain * self.gauge.unit)
            features, grey = _features(light, (images >= _SATURATED).to(light.dtype))
        features = features.to(self.enter.weight.dtype, memory_format=torch.channels_last)
        half = self.to_half(full := self.enter(features).relu_())
        return light, grey, [full, half, self.to_quarter(half)]

    def _votes(self, quarter: Tensor) -> Tensor:
        weights = precise(self.weight(quarter)).sigmoid()
        return torch.cat([weights * self.evidence(quarter).relu_(), weights], 1)

    def survey(self, images: Tensor, sums: Sequence[Tensor]) -> tuple[Tensor, int]:
        """Return the terms of the gauge, or once their sums are known, the weighted evidence."""
        if not sums:
            return self.gauge.terms(images), 1
        return self._votes(self._encoded(images, self.gauge(sums[0]))[2][-1]), _COARSEST

    def forward(
        self, images: Tensor, sums: Sequence[Tensor] = (), *, gain: Tensor | None = None, with_std: bool = False
    ) -> Any:
        """Return the cubes, and on request their standard deviations. Training passes each patch's true `gain`."""
        is_guessed = gain is None
        if gain is None:
            gain = self.gauge(sums[0] if sums else self.gauge.terms(images).sum((2, 3)))
        light, grey, (full, half, quarter) = self._encoded(images, gain)
        votes = (sums[1] if sums else self._votes(quarter).sum((2, 3)))[..., None, None]
        quarter = quarter + self.context((votes[:, :-1] / (votes[:, -1:] + 1e-3)).to(quarter.dtype))
        half = F.interpolate(self.from_quarter(quarter), scale_factor=2).add_(half)
        hidden = self.hidden(F.interpolate(self.from_half(half), scale_factor=2).add_(full)).relu_()
        grey = grey * self.gauge.unit
        mean = self.linear(light * self.gauge.unit).addcmul_(precise(self.correction(hidden)), grey)
        mean = crop_like(mean, images).to(images.dtype)
        if not with_std:
            return mean
        # Detached, so that learning the error bars costs the estimate nothing.
        std = crop_like(precise(self.log_std(hidden.detach())).clamp(-8, 8).exp() * (_FIRST_STD * grey), images)
        std = torch.hypot(std, self.gauge.spread * mean.detach()) if is_guessed else std
        std = std if self.training else _UNSEEN * std
        return mean, std.to(images.dtype)


def _own(part: str) -> Any:
    """Return the hook for a part of the network, which finds none if the network lies within another module."""
    return lambda network: operator.attrgetter(part)(network) if isinstance(network, SpectraNet) else None


def _std_keywords(network: nn.Module) -> dict[str, bool]:
    """Ask for error bars if they are to be trained, or have been."""
    if not isinstance(network, SpectraNet):
        return {}
    return {"with_std": bool(network.training or network.log_std.weight.any())}


ARCHITECTURE = Architecture(
    "SpectraNet",
    SpectraNet,
    2e-3,
    recipe=lambda has_metamers: _RECIPE | _WITH_METAMERS if has_metamers else _RECIPE,
    suits_bfloat16=True,
    wiener_matrix=_own("linear.matrix"),
    gauge=_own("gauge"),
    std_keywords=_std_keywords,
)
