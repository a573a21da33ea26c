"""GMSR: Wang et al., "Gradient-Guided Mamba for Spectral Reconstruction from RGB Images", 2024.

The authors stretch differences by the extremes of a whole batch. Here each sample has its own, as in a batch of one.
"""

import itertools
import math

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from .architecture import PublishedKeys
from .blocks import average, conv, depthwise, reflect, to_bands
from .precision import precise, without_autocast
from .selective_scan import from_chunks, in_chunks, selective_scan
from .spec import NamedNetwork

WIDTHS = 10, 20, 31
STATES, DIRECTIONS = 16, 4
_DROPPED = 0.1
_WHOLE = 1, 2, 3

_STEP_NAMES = {
    "embed": "output{}",
    "mamba.norm": "VSS{}.ln_1",
    "mamba": "VSS{}.self_attention",
    "band_gate.layers": "spectral_attention{}.fc",
    "join": "conv{}.0",
}
KEYS = PublishedKeys(
    {
        **{f"steps.{i}.{ours}": theirs.format(i + 1) for i in range(3) for ours, theirs in _STEP_NAMES.items()},
        **{"expand": "in_proj", "local": "conv2d", "after_scans": "out_norm", "output": "out_proj"},
        **{"scans.select": "x_proj_weight", "scans.log_rates": "A_logs", "scans.direct": "Ds"},
        **{"scans.to_interval": "dt_projs_weight", "scans.interval_bias": "dt_projs_bias"},
        "pixel_gate.score": "spatial_attention.conv1",
    },
    sizes={"channels": ("output1.weight", 1)},
    unused=r"\.skip_scale2?$",
)


def _uniform(*shape: int) -> nn.Parameter:
    return nn.Parameter(torch.empty(shape).uniform_(-1, 1) / math.sqrt(shape[-1]))


class Scans(nn.Module):
    """The sum of four selective scans over all pixels: row by row, column by column, and both of those backwards."""

    def __init__(self, width: int, rank: int) -> None:
        super().__init__()
        self.select = _uniform(DIRECTIONS, rank + 2 * STATES, width)
        self.to_interval = _uniform(DIRECTIONS, width, rank)
        intervals = torch.empty(DIRECTIONS, width).uniform_(math.log(0.001), math.log(0.1)).exp()
        self.interval_bias = nn.Parameter(intervals.expm1().log())
        self.log_rates = nn.Parameter(torch.arange(1.0, STATES + 1).log().repeat(DIRECTIONS * width, 1))
        self.direct = nn.Parameter(torch.ones(DIRECTIONS * width))

    def forward(self, features: Tensor) -> Tensor:
        """Return the sum, which is worked out in full precision, since a state may last for thousands of pixels."""
        with without_autocast(features):
            values = precise(features)
            total = values * precise(self.direct).reshape(DIRECTIONS, -1, 1, 1).sum(0)
            total = total + self._there_and_back(values, 0)
            return (total + self._there_and_back(values.mT, 1).mT).to(features.dtype)

    def _there_and_back(self, values: Tensor, direction: int) -> Tensor:
        line = values.flatten(2)
        return (self._scan(line, direction) + self._scan(line.flip(2), direction + 2).flip(2)).reshape(values.shape)

    def _scan(self, line: Tensor, direction: int) -> Tensor:
        select, to_interval, bias, log_rates = (
            precise(weights[direction])
            for weights in (self.select, self.to_interval, self.interval_bias, self.log_rates.chunk(DIRECTIONS))
        )
        values = in_chunks(line)
        codes, writes, reads = _mapped(select, values).split([to_interval.shape[1], STATES, STATES], 1)
        intervals = F.softplus(_mapped(to_interval, codes) + bias[:, None, None])
        rates = -log_rates.T.contiguous().exp()
        return from_chunks(selective_scan(rates, intervals, intervals * values, writes, reads), line.shape[2])


def _mapped(matrix: Tensor, chunks: Tensor) -> Tensor:
    return torch.bmm(matrix.expand(len(chunks), -1, -1), chunks.flatten(2)).unflatten(2, chunks.shape[2:])


class Mamba(nn.Module):
    """Gated scans, which training leaves out for one sample in ten."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.norm = nn.LayerNorm(width)
        self.expand = nn.Linear(width, 4 * width, bias=False)
        self.local = depthwise(2 * width, bias=True)
        self.scans = Scans(2 * width, rank=math.ceil(width / 16))
        self.after_scans = nn.LayerNorm(2 * width)
        self.output = nn.Linear(2 * width, width, bias=False)

    def forward(self, features: Tensor) -> Tensor:
        """Return ``W_out (norm(scans(v)) silu(z))``."""
        content, gate = self.expand(self.norm(features.movedim(1, -1))).chunk(2, -1)
        scanned = self.scans(F.silu(self.local(content.movedim(-1, 1)))).movedim(1, -1)
        result = self.output(self.after_scans(scanned) * F.silu(gate)).movedim(-1, 1)
        return result * F.dropout(result.new_ones(len(result), 1, 1, 1), _DROPPED) if self.training else result


def _along_rows(features: Tensor) -> Tensor:
    """Return the differences to the next pixel on the right, extended to the same size."""
    return reflect(features.diff(dim=3), 0, 1, 0, 0) if features.shape[3] > 1 else torch.zeros_like(features)


class PixelGate(nn.Module):
    """Scales each pixel by what the differences between the pixels around it show."""

    def __init__(self) -> None:
        super().__init__()
        self.score = conv(2, 1, 7)

    def forward(self, features: Tensor) -> Tensor:
        """Return the gated features. A flat image, for which the authors divide 0 by 0, counts as having no edges."""
        slopes = torch.cat([_along_rows(features), _along_rows(features.mT).mT], 1)
        summary = torch.cat([slopes.mean(1, keepdim=True), slopes.amax(1, keepdim=True)], 1)
        summary = precise(summary) - slopes.amin(_WHOLE, keepdim=True)
        span = summary.amax(_WHOLE, keepdim=True)
        return features * self.score((summary / torch.where(span > 0, span, 1)).to(features.dtype)).sigmoid()


class BandGate(nn.Module):
    """Scales each channel by what the differences between neighbouring channels show."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.layers = nn.Sequential(conv(width, width, 1), nn.ReLU(), conv(width, width, 1), nn.Sigmoid())

    def forward(self, features: Tensor) -> Tensor:
        """Return the gated features."""
        slopes = features.diff(dim=1)
        summary = torch.cat([average(slopes), slopes.amax((2, 3), keepdim=True)], 2)
        summary = precise(torch.cat([summary, summary[:, -1:]], 1)) - slopes.amin(_WHOLE, keepdim=True)
        summary = summary / (summary.amax(_WHOLE, keepdim=True) + 1e-8)
        return features * self.layers(summary.to(features.dtype)).sum(2, keepdim=True).sigmoid()


class Step(nn.Module):
    """Widens the features, and adds what the scans and the two gates make of them."""

    def __init__(self, inputs: int, width: int) -> None:
        super().__init__()
        self.embed = conv(inputs, width, 1)
        self.mamba = Mamba(width)
        self.band_gate = BandGate(width)
        self.join = conv(3 * width, width, 1, bias=True)

    def forward(self, features: Tensor, pixel_gate: PixelGate) -> Tensor:
        """Return the features after one step."""
        features = self.embed(features)
        views = [self.mamba(features), pixel_gate(features), self.band_gate(features)]
        return features + F.gelu(self.join(torch.cat(views, 1)))


class GMSR(NamedNetwork):
    """Three narrow steps, which share their gate by pixel."""

    def __init__(self, channels: int = 3, bands: int = 31) -> None:
        super().__init__()
        self.steps = nn.ModuleList(itertools.starmap(Step, itertools.pairwise((channels, *WIDTHS))))
        self.pixel_gate = PixelGate()
        self.to_bands = to_bands(WIDTHS[-1], bands)

    def forward(self, image: Tensor) -> Tensor:
        """Return the cubes for a batch of images."""
        features = image.contiguous(memory_format=torch.channels_last)
        for step in self.steps:
            features = step(features, self.pixel_gate)
        return self.to_bands(features)
