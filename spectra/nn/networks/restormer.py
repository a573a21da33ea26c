"""Restormer: Zamir et al., "Efficient Transformer for High-Resolution Image Restoration", CVPR 2022."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from .alignment import aligned
from .architecture import PublishedKeys
from .blocks import conv, crop_like, depthwise, pad_to_multiple
from .precision import norms, precise, without_autocast
from .spec import NamedNetwork

WIDTH = 48

KEYS = PublishedKeys(
    {
        **{"embed": "patch_embed.proj", "bottom": "latent", "shortcut": "skip_conv", "tail": "output"},
        **{f"{part}s.{level}": f"{part}_level{level + 1}" for part in ("encoder", "decoder") for level in range(3)},
        **{f"down.{level}": f"down{level + 1}_{level + 2}.body" for level in range(3)},
        **{f"up.{level}": f"up{level + 2}_{level + 1}.body" for level in range(3)},
        **{f"join.{level}": f"reduce_chan_level{level + 1}" for level in (1, 2)},
        **{"attention.norm": "norm1.body", "attention": "attn", "sharpness": "temperature", "output": "project_out"},
        **{"project.0": "qkv", "project.1": "qkv_dwconv"},
        **{"feed_forward.norm": "norm2.body", "feed_forward": "ffn", "expand.0": "project_in", "expand.1": "dwconv"},
    },
    sizes={"channels": ("patch_embed.proj.weight", 1), "bands": ("output.weight", 0)},
)


class ChannelNorm(nn.LayerNorm):
    """A layer norm over the channels of each pixel."""

    def forward(self, features: Tensor) -> Tensor:
        """Return the normalised features, laid out channels last."""
        return super().forward(features.permute(0, 2, 3, 1)).permute(0, 3, 1, 2)


class Attention(nn.Module):
    """Mixes the channels of each head according to their cosines over the whole image."""

    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.norm = ChannelNorm(width)
        self.sharpness = nn.Parameter(torch.ones(heads, 1, 1))
        self.project = nn.Sequential(conv(width, 3 * width, 1), depthwise(3 * width))
        self.output = conv(width, width, 1)

    def forward(self, features: Tensor) -> Tensor:
        """Return ``X + W_o A V``."""
        queries, keys, values = self.project(self.norm(features)).flatten(2).chunk(3, 1)
        mixed = values.mT @ self._mixing(queries, keys).mT.to(values.dtype)
        return features + mixed.mT.unflatten(2, features.shape[2:])

    def _mixing(self, queries: Tensor, keys: Tensor) -> Tensor:
        """Return ``W_o A`` for each sample. The norms divide the small matrix of products, not the images."""
        heads = (len(self.sharpness), -1)
        with without_autocast(queries):
            queries, keys = precise(queries).unflatten(1, heads), precise(keys).unflatten(1, heads)
            cosines = queries @ keys.mT / norms(queries, -1) / norms(keys, -1).mT
            attention = (self.sharpness * cosines).softmax(-1)
            output = precise(self.output.weight).flatten(1).unflatten(1, heads)
            return torch.einsum("oha,nhab->nohb", output, attention).flatten(2)


class FeedForward(nn.Module):
    """The local half of a block, in which one half of the hidden channels gates the other."""

    def __init__(self, width: int) -> None:
        super().__init__()
        hidden = int(2.66 * width)
        self.norm = ChannelNorm(width)
        self.expand = nn.Sequential(
            aligned(conv(width, 2 * hidden, 1), outputs=2), aligned(depthwise(2 * hidden), outputs=2)
        )
        self.output = aligned(conv(hidden, width, 1))

    def forward(self, features: Tensor) -> Tensor:
        """Return ``X + output(gelu(G) L)``."""
        gate, content = self.expand(self.norm(features)).chunk(2, 1)
        return features + self.output(F.gelu(gate) * content)


class Block(nn.Sequential):
    """Attention, then feed-forward."""

    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.attention = Attention(width, heads)
        self.feed_forward = FeedForward(width)


def _stack(blocks: int, width: int, heads: int) -> nn.Sequential:
    return nn.Sequential(*(Block(width, heads) for _ in range(blocks)))


class Restormer(NamedNetwork):
    """A U-shape of four levels of transformer blocks."""

    def __init__(self, channels: int = 3, bands: int = 31) -> None:
        super().__init__()
        widths = (WIDTH, 2 * WIDTH, 4 * WIDTH)
        self.embed = conv(channels, WIDTH)
        self.encoders = nn.ModuleList([_stack(2, WIDTH, 1), _stack(3, 2 * WIDTH, 2), _stack(3, 4 * WIDTH, 4)])
        self.down = nn.ModuleList(nn.Sequential(conv(width, width // 2), nn.PixelUnshuffle(2)) for width in widths)
        self.bottom = _stack(4, 8 * WIDTH, 8)
        self.up = nn.ModuleList(nn.Sequential(conv(2 * width, 4 * width), nn.PixelShuffle(2)) for width in widths)
        self.join = nn.ModuleList([nn.Identity(), *(conv(2 * width, width, 1) for width in widths[1:])])
        self.decoders = nn.ModuleList([_stack(2, 2 * WIDTH, 1), _stack(3, 2 * WIDTH, 2), _stack(3, 4 * WIDTH, 4)])
        self.refinement = _stack(3, 2 * WIDTH, 1)
        self.shortcut = conv(WIDTH, 2 * WIDTH, 1)
        self.tail = conv(2 * WIDTH, bands)

    def forward(self, image: Tensor) -> Tensor:
        """Return the cubes for a batch of images."""
        features = embedded = self.embed(pad_to_multiple(image, 8).contiguous(memory_format=torch.channels_last))
        skips = []
        for level in (0, 1, 2):
            skips.append(self.encoders[level](features))
            features = self.down[level](skips[-1])
        features = self.bottom(features)
        for level in (2, 1, 0):
            features = self.decoders[level](self.join[level](torch.cat([self.up[level](features), skips.pop()], 1)))
        return crop_like(self.tail(self.refinement(features) + self.shortcut(embedded)), image)
