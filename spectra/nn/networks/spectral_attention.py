"""The transformer of MST++ and its kin, which attends between channels and not between pixels.

Features are laid out channels last throughout, so that reading them as a matrix of pixels copies nothing. They carry
spare channels (see `alignment`), which the attention and the norm leave out.
"""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from .alignment import aligned, aligned_width
from .blocks import conv, depthwise, doubling, halving, pad_to_multiple
from .precision import SMALLEST_NORM, gram_matrix, norms, precise, without_autocast
from .strips import in_strips

WIDTH = 31
"""The channels of a head, and of the finest level."""

_PARTS_ON_GPU = 64

NAMES = {
    **{f"encoders.{level}": f"encoder_layers.{level}.0.blocks" for level in range(2)},
    **{f"down.{level}": f"encoder_layers.{level}.1" for level in range(2)},
    "bottom": "bottleneck.blocks",
    **{f"up.{level}": f"decoder_layers.{1 - level}.0" for level in range(2)},
    **{f"join.{level}": f"decoder_layers.{1 - level}.1" for level in range(2)},
    **{f"decoders.{level}": f"decoder_layers.{1 - level}.2.blocks" for level in range(2)},
    "attention": "0",
    "sharpness": "rescale",
    "query": "to_q",
    "key": "to_k",
    "value": "to_v",
    "output": "proj",
    "position": "pos_emb",
    "feed_forward.norm": "1.norm",
    "feed_forward.layers": "1.fn.net",
}


def prepare(image: Tensor, multiple: int = 8) -> Tensor:
    """Pad an image and lay it out channels last. The padding enters the cosines, so no other multiple will do."""
    return pad_to_multiple(image, multiple).contiguous(memory_format=torch.channels_last)


def as_rows(features: Tensor) -> Tensor:
    """Return features as (batch, pixels, channels)."""
    return features.permute(0, 2, 3, 1).flatten(1, 2)


def as_image(rows: Tensor, like: Tensor) -> Tensor:
    """Undo `as_rows`."""
    return rows.unflatten(1, like.shape[2:]).permute(0, 3, 1, 2)


def normed(norm: nn.LayerNorm, features: Tensor) -> Tensor:
    """Return features after a layer norm over their true channels."""
    (width,) = norm.normalized_shape
    return as_image(F.pad(norm(as_rows(features)[..., :width]), (0, features.shape[1] - width)), features)


def head_cosines(first: Tensor, second: Tensor) -> Tensor:
    """Return the precise (batch, heads, 31, 31) cosines between the channels of two images, within each head."""
    heads = first.shape[1] // WIDTH
    with without_autocast(first):
        first, second = precise(as_rows(first)), precise(as_rows(second))
        products = gram_matrix(first, 1 if first.is_cpu else _PARTS_ON_GPU, second)
        cosines = products / norms(first, 1).mT / norms(second, 1)
    spans = [slice(head * WIDTH, (head + 1) * WIDTH) for head in range(heads)]
    return torch.stack([cosines[:, span, span] for span in spans], 1)


def mixed_by_head(values: Tensor, attention: Tensor, output: nn.Linear | nn.Conv2d) -> Tensor:
    """Return ``output(A V)`` for (batch, heads, 31, 31) attention, with one product over the image and not two."""
    width = attention.shape[1] * WIDTH
    with without_autocast(values):
        weights = precise(output.weight).flatten(1)[:, :width].unflatten(1, (-1, WIDTH))
        mixing = F.pad(torch.einsum("oha,nhab->nohb", weights, attention).flatten(2), (0, values.shape[1] - width))
    rows, mixing = as_rows(values), mixing.mT.to(values.dtype)
    return as_image(rows @ mixing if output.bias is None else torch.baddbmm(output.bias, rows, mixing), values)


class SpectralAttention(nn.Module):
    """Mixes the channels of each head according to their cosines over the whole image."""

    apart: Tensor
    """Which pairs of channels lie in different heads."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.sharpness = nn.Parameter(torch.ones(width // WIDTH, 1, 1))
        self.query, self.key, self.value = (aligned(nn.Linear(width, width, bias=False)) for _ in range(3))
        self.output = aligned(nn.Linear(width, width))
        self.position = nn.Sequential(aligned(depthwise(width)), nn.GELU(), aligned(depthwise(width)))
        # The spare channels make a head of their own, so they mix with no true one.
        heads = torch.arange(aligned_width(width)) // WIDTH
        self.register_buffer("apart", heads[:, None] != heads, persistent=False)

    def forward(self, features: Tensor, gate: Tensor | None = None) -> Tensor:
        """Return ``X + W_o A (V ⊙ gate) + b_o + position(V)``."""
        rows = as_rows(features)
        values = self.value(rows)
        gated = values if gate is None else values * as_rows(gate)
        mixed = torch.baddbmm(self.output.bias, gated, self._mixing(rows).mT.to(values.dtype))
        return features + as_image(mixed, features) + self.position(as_image(values, features))

    def _mixing(self, rows: Tensor) -> Tensor:
        """Return ``W_o A`` for each sample. Queries and keys are never formed: the Gram matrix has their products."""
        with without_autocast(rows):
            gram = gram_matrix(precise(rows), 1 if rows.is_cpu else _PARTS_ON_GPU)
            weights = precise(torch.cat([self.key.weight, self.query.weight]))
            projected = weights @ gram
            scales = (projected * weights).sum(-1, keepdim=True).clamp_min(SMALLEST_NORM**2).rsqrt()
            width = len(self.apart)
            cosines = (projected * scales)[:, :width] @ (weights * scales)[:, width:].mT
            sharpness = self.sharpness.expand(-1, WIDTH, 1).flatten(0, 1)
            scores = cosines * F.pad(sharpness, (0, 0, 0, width - len(sharpness)))
            return precise(self.output.weight) @ scores.masked_fill(self.apart, -torch.inf).softmax(-1)


class FeedForward(nn.Module):
    """The local half of a transformer block."""

    def __init__(self, width: int, *, bias: bool = False) -> None:
        super().__init__()
        self.norm = nn.LayerNorm(width)
        self.layers = nn.Sequential(
            aligned(conv(width, 4 * width, 1, bias=bias)),
            nn.GELU(),
            aligned(depthwise(4 * width, bias=bias)),
            nn.GELU(),
            aligned(conv(4 * width, width, 1, bias=bias)),
        )

    def forward(self, features: Tensor) -> Tensor:
        """Return ``X + layers(norm(X))``."""
        return in_strips(self._update, features, reach=1)

    def _update(self, features: Tensor) -> Tensor:
        return features + self.layers(normed(self.norm, features))


class Block(nn.Module):
    """Attention, then feed-forward."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.attention = SpectralAttention(width)
        self.feed_forward = FeedForward(width)

    def forward(self, features: Tensor, gate: Tensor | None = None) -> Tensor:
        """Return the features after one block."""
        return self.feed_forward(self.attention(features, gate))


class UShape(nn.Module):
    """Three levels of blocks, each half the size and twice the width of the one before."""

    def __init__(self, block: Callable[[int], nn.Module], depths: tuple[int, int, int], *, bias: bool = False) -> None:
        super().__init__()

        def stack(level: int) -> nn.ModuleList:
            return nn.ModuleList(block(WIDTH << level) for _ in range(depths[level]))

        widths = (WIDTH, 2 * WIDTH)
        self.encoders = nn.ModuleList(stack(level) for level in range(2))
        self.down = nn.ModuleList(aligned(halving(width, 2 * width, bias=bias)) for width in widths)
        self.bottom = stack(2)
        self.up = nn.ModuleList(aligned(doubling(2 * width, width)) for width in widths)
        self.join = nn.ModuleList(aligned(conv(2 * width, width, 1, bias=bias), inputs=2) for width in widths)
        self.decoders = nn.ModuleList(stack(level) for level in range(2))

    def through_levels(self, features: Tensor, guides: Sequence[Tensor | None] = (None, None, None)) -> Tensor:
        """Return the features after the way down and up. Each block also gets the guide of its level."""
        skips = []
        for level in (0, 1):
            skips.append(_through(self.encoders[level], features, guides[level]))
            features = self.down[level](skips[-1])
        features = _through(self.bottom, features, guides[2])
        for level in (1, 0):
            features = self.join[level](torch.cat([self.up[level](features), skips.pop()], 1))
            features = _through(self.decoders[level], features, guides[level])
        return features


def _through(blocks: nn.Module, features: Tensor, guide: Tensor | None) -> Tensor:
    for block in blocks.children():
        features = block(features, guide)
    return features
