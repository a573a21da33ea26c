"""HPRN: Wu et al., "Holistic Prior-Embedded Relation Network for Spectral Super-Resolution", TNNLS 2023."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from .architecture import PublishedKeys
from .blocks import ReflectingConv, conv
from .precision import precise
from .spec import NamedNetwork
from .spectral_attention import as_image, as_rows
from .superpixels import superpixels

WIDTH = 200
SEGMENTS = 8, 12, 16, 20
"""How many superpixels are asked for in each map of labels."""
_CELLS, _RUN = 4, 64
_SHORTEST_KEY = 5e-5

KEYS = PublishedKeys(
    {
        **{"embed": "head_conv2D.conv2d", "after_blocks": "tail_conv2D.conv2d", "tail": "output_conv2D.conv2d"},
        **{f"convs.{index}": f"conv{index}.conv2d" for index in range(4)},
        **{f"slopes.{index}": f"act{index}" for index in range(4)},
        **{f"gate.{part}": f"tsrm.cross_transformer.{part[0]}_proj" for part in ("query", "key", "value")},
        **{"blocks": "backbone", "gate.output": "tsrm.cross_transformer.out_proj", "gate.layers": "tsrm.gate"},
        **{"attention": "ssrm", "key": "conv_x.conv2d", "value": "conv_y.conv2d", "output": "conv_out"},
    },
    sizes={"channels": ("head_conv2D.conv2d.weight", 1), "bands": ("output_conv2D.conv2d.weight", 0)},
)


class Gate(nn.Module):
    """Scales each channel, after attention between the channels' means over a coarse grid."""

    def __init__(self) -> None:
        super().__init__()
        self.query, self.key, self.value, self.output = (nn.Linear(_CELLS**2, _CELLS**2, bias=False) for _ in range(4))
        self.layers = nn.Sequential(conv(WIDTH, WIDTH // 16, 1), nn.PReLU(), conv(WIDTH // 16, WIDTH, 1), nn.Sigmoid())

    def forward(self, features: Tensor) -> Tensor:
        """Return the gated features."""
        cells = F.adaptive_avg_pool2d(precise(features), _CELLS).flatten(2).to(features.dtype)
        attended = F.scaled_dot_product_attention(self.query(cells), self.key(cells), self.value(cells))
        return features * self.layers(self.output(attended).mean(2)[..., None, None])


class Block(nn.Module):
    """Four convolutions, with three shortcuts from the block's input."""

    def __init__(self) -> None:
        super().__init__()
        self.convs = nn.ModuleList(ReflectingConv(WIDTH, WIDTH) for _ in range(4))
        self.slopes = nn.ModuleList(nn.PReLU() for _ in range(4))
        self.gate = Gate()

    def forward(self, features: Tensor) -> Tensor:
        """Return the features after one block."""
        convs, slopes = self.convs, self.slopes
        change = features + slopes[1](convs[1](slopes[0](convs[0](features))))
        change = convs[3](slopes[2](features + convs[2](change)))
        return slopes[3](features + self.gate(change))


def _with_neighbours(runs: Tensor) -> Tensor:
    return torch.cat([runs.roll(1, 1), runs, runs.roll(-1, 1)], 2)


def _attend_in_runs(stacked: Tensor, labels: Tensor) -> Tensor:
    """Attend with rows of queries ‖ keys ‖ values, each within three runs of the pixels in the order of their labels.

    Pixels with one label stay in the order of the rows. The authors leave that to the device's way of sorting.
    """
    order, count = labels.argsort(stable=True), labels.shape[1]
    repeated = torch.arange(count - -count % _RUN, count, device=order.device) % count
    listed = stacked.take_along_dim(torch.cat([order, order[:, repeated]], 1)[..., None], 1)
    queries, keys, values = listed.unflatten(1, (-1, _RUN)).chunk(3, 3)
    attended = F.scaled_dot_product_attention(queries, _with_neighbours(keys), _with_neighbours(values), scale=1)
    return attended.flatten(1, 2).take_along_dim(order.argsort()[..., None], 1)


class LabelAttention(nn.Module):
    """Attention between the pixels of a superpixel, for each map of labels."""

    def __init__(self, bands: int) -> None:
        super().__init__()
        self.key = ReflectingConv(bands, bands)
        self.value = conv(bands, bands, 1)
        self.output = conv(len(SEGMENTS) * bands, bands, 1, bias=True)

    def forward(self, cube: Tensor, labels: Tensor) -> Tensor:
        """Return ``v + output(attention(v))``. The fused kernels want a width that is a multiple of 8."""
        queries, values, bands = as_rows(self.key(cube)), as_rows(self.value(cube)), cube.shape[1]
        keys = F.normalize(precise(queries), dim=2, eps=_SHORTEST_KEY).to(queries.dtype)
        stacked = F.pad(torch.stack([queries, keys, values], 2), (0, -bands % 8)).flatten(2)
        attended = [_attend_in_runs(stacked, each)[..., :bands] for each in labels.flatten(2).unbind(1)]
        return cube + self.output(as_image(torch.cat(attended, 2), cube))


class HPRN(NamedNetwork):
    """Ten wide residual blocks, then attention between pixels of like colour."""

    def __init__(self, channels: int = 3, bands: int = 31) -> None:
        super().__init__()
        self.embed = ReflectingConv(channels, WIDTH)
        self.blocks = nn.Sequential(*(Block() for _ in range(10)))
        self.after_blocks = ReflectingConv(WIDTH, WIDTH)
        self.tail = ReflectingConv(WIDTH, bands)
        self.attention = LabelAttention(bands)

    def forward(self, image: Tensor, labels: Tensor | None = None) -> Tensor:
        """Return the cubes for a batch of images. The (batch, 4, y, x) labels are by default their superpixels."""
        if labels is None:
            labels = superpixels(image.detach(), SEGMENTS)
        elif labels.shape != (shape := (len(image), len(SEGMENTS), *image.shape[2:])):
            raise ValueError(f"labels has the shape {tuple(labels.shape)}; pass {shape}, or leave it out")
        embedded = self.embed(image)
        return self.attention(self.tail(embedded + self.after_blocks(self.blocks(embedded))), labels)
