"""HySAT: Wang et al., "Learning Spectral-wise Correlation for Spectral Super-Resolution", ACM Multimedia 2023."""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from . import mst_plus_plus
from .alignment import aligned
from .architecture import PublishedKeys
from .blocks import average, depthwise
from .mst_plus_plus import Cascade, Stage
from .spectral_attention import WIDTH, FeedForward, head_cosines, mixed_by_head

KEYS = PublishedKeys(
    {
        **mst_plus_plus.KEYS.names,
        **{f"{part}.{i}": f"to_{part[0]}_share{i + 1}" for part in ("query", "key", "value") for i in range(3)},
        **{"particularity": "conv", "emphasis": "rescale2"},
    },
    mst_plus_plus.KEYS.sizes,
)


def _filters(heads: int) -> nn.ParameterList:
    return nn.ParameterList(math.sqrt(2 / 9) * torch.randn(heads, 1, 3, 3) for _ in range(3))


def _filtered(features: Tensor, filters: nn.ParameterList) -> Tensor:
    """Apply filters one after another, each of which serves all the channels of its head."""
    stored = features.shape[1]
    for by_head in filters:
        weights = by_head.expand(-1, WIDTH, -1, -1).flatten(0, 1)
        features = F.conv2d(
            features, F.pad(weights, (0, 0, 0, 0, 0, stored - len(weights)))[:, None], padding=1, groups=stored
        )
    return features


class Attention(nn.Module):
    """Mixes the channels of each head by their cosines, and lets each favour itself by what its mean shows."""

    def __init__(self, width: int) -> None:
        super().__init__()
        heads = width // WIDTH
        self.query, self.key, self.value = (_filters(heads) for _ in range(3))
        self.sharpness, self.emphasis = (nn.Parameter(torch.ones(heads, 1, 1)) for _ in range(2))
        self.position = nn.Sequential(
            aligned(depthwise(width, bias=True)), nn.GELU(), aligned(depthwise(width, bias=True))
        )
        self.particularity = nn.Conv1d(heads, heads, 3, padding=1)
        self.output = aligned(nn.Linear(width, width))

    def forward(self, features: Tensor) -> Tensor:
        """Return ``X + W_o A V + b_o``."""
        placed = features + self.position(features)
        cosines = head_cosines(_filtered(placed, self.key), _filtered(placed, self.query))
        values = _filtered(placed, self.value)
        means = average(values)[:, : len(self.sharpness) * WIDTH].reshape(cosines.shape[:3])
        scores = self.sharpness * cosines + self.emphasis * self.particularity(means).diag_embed()
        return features + mixed_by_head(values, scores.softmax(-1), self.output)


class Block(nn.Module):
    """Attention, then feed-forward."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.attention = Attention(width)
        self.feed_forward = FeedForward(width, bias=True)

    def forward(self, features: Tensor, _guide: None = None) -> Tensor:
        """Return the features after one block."""
        return self.feed_forward(self.attention(features))


class HySAT(Cascade):
    """MST++ with biases, and with queries, keys and values that do not mix channels."""

    def __init__(self, channels: int = 3, bands: int = 31) -> None:
        super().__init__(channels, bands, lambda: Stage(Block, bias=True), bias=True)
