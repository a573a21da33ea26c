"""MSFN: Wu et al., "Multistage Spatial–Spectral Fusion Network for Spectral Super-Resolution", TNNLS 2024."""

from collections.abc import Callable

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from . import mst_plus_plus
from .alignment import aligned
from .architecture import PublishedKeys
from .blocks import conv, doubling, halving
from .mst_plus_plus import Cascade, initialise_linear_layers
from .spectral_attention import WIDTH, Block, FeedForward, normed

WINDOW = 8
_WIDTHS = WIDTH, 2 * WIDTH
_ACROSS_A_SEAM = -100.0


def _names_of_shape(ours: str, gate: str) -> dict[str, str]:
    theirs = ours.title()
    names = {f"{ours}.bottom": f"bottleneck_{theirs}.blocks.0"}
    for level in range(2):
        merge = f"{theirs}FM_{1 - level}"
        names |= {
            f"{ours}.encoders.{level}": f"{theirs}_Block_{level}.blocks.0",
            f"{ours}.decoders.{level}": f"{theirs}_Block_{3 - level}.blocks.0",
            f"{ours}.down.{level}": f"{theirs}_down_{level}",
            f"{ours}.up.{level}": f"{theirs}_up_{1 - level}",
            f"{ours}.merge.{level}.join": f"{merge}.conv",
        }
        for side in ("encoded", "decoded"):
            for layer, pooling in (("of_mean", "gap"), ("of_peak", "gmp")):
                names[f"{ours}.merge.{level}.{side}.{layer}"] = f"{merge}.{gate.format(pooling, side[:3])}"
    return names


KEYS = PublishedKeys(
    {
        **mst_plus_plus.KEYS.names,
        **_names_of_shape("spectral", "mlp_{}_{}.1"),
        **_names_of_shape("spatial", "conv_{}_{}"),
        **{
            "links.0": "Spatial_conv_0",
            "links.1": "Spatial_conv_1",
            "local.norm": "2.norm",
            "local.layers": "2.fn.net",
        },
        **{
            f"{part}.{ours}": f"{index}.{theirs}"
            for index, part in enumerate(("windows", "shifted"))
            for ours, theirs in {
                "norm": "norm1",
                "project": "attn.qkv",
                "output": "attn.proj",
                "by_offset": "attn.relative_position_bias_table",
            }.items()
        },
    },
    mst_plus_plus.KEYS.sizes,
    unused=r"\.(relative_position_index|attn_mask)$",  # constants
)


def _last_apart(windows: Tensor, axis: int) -> list[tuple[int, Tensor]]:
    """Return any windows before the last along an axis, numbered 0, and the last, numbered 1."""
    parts = windows.split([windows.shape[axis] - 1, 1], axis)
    return [(is_last, part) for is_last, part in enumerate(parts) if part.shape[axis]]


class WindowAttention(nn.Module):
    """Attention between the pixels of each window, after a cyclic shift of the image up and to the left."""

    offsets: Tensor
    """For each pair of pixels in a window, its row of `by_offset`."""
    seams: Tensor
    """What is added to their scores, by whether the window is the last of its column, and the last of its row."""

    def __init__(self, width: int, shift: int) -> None:
        super().__init__()
        self.heads, self.shift, span = width // WIDTH, shift, 2 * WINDOW - 1
        self.norm = nn.LayerNorm(width)
        self.by_offset = nn.Parameter(0.02 * torch.randn(span**2, self.heads))
        # Each head has a spare channel of its own, which gives it a width that the fused kernels take.
        self.project = aligned(nn.Linear(width, 3 * width), outputs=3 * self.heads)
        self.output = aligned(nn.Linear(width, width), inputs=self.heads)

        pixels = torch.arange(WINDOW**2)
        rows, columns = pixels // WINDOW, pixels % WINDOW
        places = span * rows + columns
        self.register_buffer("offsets", places[:, None] - places + span**2 // 2, persistent=False)
        below, right = (wrapped[:, None] != wrapped for wrapped in (rows >= WINDOW - shift, columns >= WINDOW - shift))
        apart = torch.stack([torch.zeros_like(right), right, below, below | right]).unflatten(0, (2, 2))
        self.register_buffer("seams", _ACROSS_A_SEAM * apart, persistent=False)

    def forward(self, features: Tensor) -> Tensor:
        """Return ``X + attention(norm(X))``."""
        pixels, bias = normed(self.norm, features).permute(0, 2, 3, 1), self.by_offset.T[:, self.offsets]
        pixels = pixels.roll((-self.shift, -self.shift), (1, 2)) if self.shift else pixels
        windows = pixels.unflatten(2, (-1, WINDOW)).unflatten(1, (-1, WINDOW)).transpose(2, 3)
        windows = self._attend_within_seams(windows, bias) if self.shift else self._attend(windows, bias)
        pixels = windows.transpose(2, 3).reshape(pixels.shape)
        pixels = pixels.roll((self.shift, self.shift), (1, 2)) if self.shift else pixels
        return features + pixels.permute(0, 3, 1, 2)

    def _attend_within_seams(self, windows: Tensor, bias: Tensor) -> Tensor:
        """Only the last windows hold pixels that wrapped round, so four small masks serve an image of any size."""
        rows = [
            torch.cat([self._attend(part, bias + self.seams[below, right]) for right, part in _last_apart(row, 2)], 2)
            for below, row in _last_apart(windows, 1)
        ]
        return torch.cat(rows, 1)

    def _attend(self, windows: Tensor, bias: Tensor) -> Tensor:
        projected = self.project(windows.reshape(-1, WINDOW**2, windows.shape[-1]))
        queries, keys, values = projected.unflatten(2, (3, self.heads, -1)).permute(2, 0, 3, 1, 4)
        attended = F.scaled_dot_product_attention(queries, keys, values, bias[None].contiguous(), scale=WIDTH**-0.5)
        return self.output(attended.transpose(1, 2).flatten(2)).reshape(windows.shape)


class PixelBlock(nn.Sequential):
    """Attention within windows, again within windows that straddle those, and then feed-forward."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.windows = WindowAttention(width, 0)
        self.shifted = WindowAttention(width, WINDOW // 2)
        self.local = FeedForward(width)


class GateByChannel(nn.Module):
    """Scales each channel by a factor that depends on the means and maxima of all."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.of_mean, self.of_peak = (aligned(nn.Linear(width, width)) for _ in range(2))

    def forward(self, features: Tensor) -> Tensor:
        """Return the gated features."""
        scores = self.of_mean(features.mean((2, 3))) + self.of_peak(features.amax((2, 3)))
        return features * (scores / 2).sigmoid()[..., None, None]


class GateByPixel(nn.Module):
    """Scales each pixel by a factor that depends on the means and maxima of those around it."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.width = width
        self.of_mean, self.of_peak = (conv(1, 1, bias=True) for _ in range(2))

    def forward(self, features: Tensor) -> Tensor:
        """Return the gated features."""
        true = features[:, : self.width]
        scores = self.of_mean(true.mean(1, keepdim=True)) + self.of_peak(true.amax(1, keepdim=True))
        return features * (scores / 2).sigmoid()


class Merge(nn.Module):
    """Joins an encoder's features to a decoder's, both as they are and gated."""

    def __init__(self, width: int, gate: Callable[[int], nn.Module]) -> None:
        super().__init__()
        self.encoded, self.decoded = gate(width), gate(width)
        self.join = aligned(conv(4 * width, width, 1), inputs=4)

    def forward(self, encoded: Tensor, decoded: Tensor) -> Tensor:
        """Return ``K(e ‖ v ‖ e g(e) ‖ v g(v))``."""
        return self.join(torch.cat([encoded, decoded, self.encoded(encoded), self.decoded(decoded)], 1))


class GatedUShape(nn.Module):
    """Three levels of single blocks, whose skips are gated."""

    def __init__(self, block: Callable[[int], nn.Module], gate: Callable[[int], nn.Module]) -> None:
        super().__init__()
        self.encoders, self.decoders = (nn.ModuleList(map(block, _WIDTHS)) for _ in range(2))
        self.down = nn.ModuleList(aligned(halving(width, 2 * width)) for width in _WIDTHS)
        self.bottom = block(4 * WIDTH)
        self.up = nn.ModuleList(aligned(doubling(2 * width, width)) for width in _WIDTHS)
        self.merge = nn.ModuleList(Merge(width, gate) for width in _WIDTHS)

    def forward(self, features: Tensor, link: Callable[[int, Tensor], Tensor] = lambda _, below: below) -> list[Tensor]:
        """Return the result of each level, finest first. What comes down from a level passes through `link`."""
        skips = []
        for level in (0, 1):
            skips.append(self.encoders[level](features))
            features = link(level, self.down[level](skips[-1]))
        results = [self.bottom(features)]
        for level in (1, 0):
            results.insert(0, self.decoders[level](self.merge[level](skips.pop(), self.up[level](results[0]))))
        return results


class Stage(nn.Module):
    """A U-shape that attends between channels, and then one that attends between pixels and sees all its levels."""

    def __init__(self) -> None:
        super().__init__()
        self.enter = aligned(conv(WIDTH, WIDTH))
        self.spectral = GatedUShape(Block, GateByChannel)
        self.spatial = GatedUShape(PixelBlock, GateByPixel)
        self.links = nn.ModuleList(aligned(conv(4 * width, 2 * width, 1), inputs=2) for width in _WIDTHS)
        self.leave = aligned(conv(WIDTH, WIDTH))

    def forward(self, features: Tensor) -> Tensor:
        """Return the refined features."""
        finest, *coarser = self.spectral(self.enter(features))
        results = self.spatial(finest, lambda level, below: self.links[level](torch.cat([below, coarser[level]], 1)))
        return features + self.leave(results[0])


class MSFN(Cascade):
    """Two stages, each a spectral and then a spatial transformer."""

    padded_to = 4 * WINDOW

    def __init__(self, channels: int = 3, bands: int = 31) -> None:
        super().__init__(channels, bands, Stage, count=2)
        initialise_linear_layers(self)
