"""SSTHyper: Xu et al., "Sparse Spectral Transformer for Hyperspectral Image Reconstruction", ACCV 2024."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from . import mst_plus_plus
from .alignment import aligned
from .architecture import PublishedKeys
from .blocks import conv, depthwise
from .mst_plus_plus import Cascade, Stage
from .spectral_attention import WIDTH, head_cosines, mixed_by_head, normed
from .strips import in_strips

_KEPT = 480, 640, 720, 768
"""A half, two thirds, three quarters and four fifths of the scores of a head."""

KEYS = PublishedKeys(
    {
        **mst_plus_plus.KEYS.names,
        **{"stages": "ssags", "sharpness": "temperature", "output": "project_out"},
        **{"project.0": "qkv", "project.1": "qkv_dwconv"},
        **{f"shares.{index}": f"attn{index + 1}" for index in range(len(_KEPT))},
        "feed_forward.expand": "1.fn.net.0",
        **{f"feed_forward.{part}": f"1.fn.net.2.g{i}" for i, part in enumerate(("fine", "coarse", "joined"), 1)},
    },
    mst_plus_plus.KEYS.sizes,
)


class Attention(nn.Module):
    """Mixes the channels of each head by the largest of their cosines over the whole image."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.sharpness = nn.Parameter(torch.ones(width // WIDTH, 1, 1))
        self.shares = nn.ParameterList(torch.full((1,), 0.2) for _ in _KEPT)
        self.project = nn.Sequential(
            aligned(conv(width, 3 * width, 1), outputs=3), aligned(depthwise(3 * width), outputs=3)
        )
        self.output = aligned(conv(width, width, 1))

    def forward(self, features: Tensor) -> Tensor:
        """Return ``X + W_o A V``."""
        queries, keys, values = self.project(features).chunk(3, 1)
        return features + mixed_by_head(values, self._sparse(self.sharpness * head_cosines(queries, keys)), self.output)

    def _sparse(self, scores: Tensor) -> Tensor:
        """Return a weighted sum of softmaxes, each over the largest scores of a whole head. One sort serves all."""
        ranked, places = scores.flatten(2).sort(descending=True, stable=True)
        weights = torch.zeros_like(ranked)
        for share, kept in zip(self.shares, _KEPT, strict=True):
            weights = weights + share * F.pad(ranked[..., :kept].softmax(-1), (0, WIDTH**2 - kept))
        return torch.zeros_like(weights).scatter(-1, places, weights).reshape(scores.shape)


class FeedForward(nn.Module):
    """The local half of a block, in which features at half the size gate those at full size."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.norm = nn.LayerNorm(width, eps=1e-6)
        self.expand = aligned(conv(width, 2 * width, 1), outputs=2)
        self.fine, self.coarse, self.joined = (
            nn.Sequential(aligned(conv(width, width, 1)), aligned(depthwise(width))) for _ in range(3)
        )

    def forward(self, features: Tensor) -> Tensor:
        """Return ``X + G₃(G₁(a) double(G₂(half(b))))``."""
        return in_strips(self._update, features, reach=4)

    def _update(self, features: Tensor) -> Tensor:
        content, gate = F.gelu(self.expand(normed(self.norm, features))).chunk(2, 1)
        gate = F.interpolate(self.coarse(F.avg_pool2d(gate, 2)), scale_factor=2)
        return features + self.joined(self.fine(content) * gate)


class Block(nn.Module):
    """Attention, then feed-forward, with a second shortcut around both on all levels but the lowest."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.is_lowest = width == 4 * WIDTH
        self.attention = Attention(width)
        self.feed_forward = FeedForward(width)

    def forward(self, features: Tensor, _guide: None = None) -> Tensor:
        """Return the features after one block."""
        refined = self.feed_forward(self.attention(features))
        return refined if self.is_lowest else features + refined


class SSTHyper(Cascade):
    """The frame of MST++ with sparse attention."""

    def __init__(self, channels: int = 3, bands: int = 31) -> None:
        super().__init__(channels, bands, lambda: Stage(Block))
