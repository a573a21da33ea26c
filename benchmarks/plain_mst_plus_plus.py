"""MST++ transcribed from its formulas with no savings, under the authors' keys: the baseline for ours."""

import torch
from torch import nn
from torch.nn import functional as F

WIDTH = 31


def conv(inputs, outputs, size, groups=1):
    return nn.Conv2d(inputs, outputs, size, padding=size // 2, groups=groups, bias=False)


class Attention(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.heads = width // WIDTH
        self.rescale = nn.Parameter(torch.ones(self.heads, 1, 1))
        self.to_q, self.to_k, self.to_v = (nn.Linear(width, width, bias=False) for _ in range(3))
        self.proj = nn.Linear(width, width)
        self.pos_emb = nn.Sequential(conv(width, width, 3, width), nn.GELU(), conv(width, width, 3, width))
        for layer in (self.to_q, self.to_k, self.to_v, self.proj):
            nn.init.normal_(layer.weight, std=0.02)
        nn.init.zeros_(self.proj.bias)

    def by_head(self, pixels):
        """From (batch, height, width, channels) to (batch, heads, 31, pixels)."""
        return pixels.reshape(len(pixels), -1, self.heads, WIDTH).permute(0, 2, 3, 1)

    def forward(self, pixels):
        queries = F.normalize(self.by_head(self.to_q(pixels)), dim=-1)
        keys = F.normalize(self.by_head(self.to_k(pixels)), dim=-1)
        values = self.to_v(pixels)
        attention = (self.rescale * (keys @ queries.mT)).softmax(-1)
        mixed = (attention @ self.by_head(values)).permute(0, 3, 1, 2).reshape(pixels.shape)
        return self.proj(mixed) + self.pos_emb(values.permute(0, 3, 1, 2)).permute(0, 2, 3, 1)


class FeedForward(nn.Module):
    def __init__(self, width):
        super().__init__()
        hidden = 4 * width
        layers = conv(width, hidden, 1), nn.GELU(), conv(hidden, hidden, 3, hidden), nn.GELU(), conv(hidden, width, 1)
        self.fn = nn.ModuleDict({"net": nn.Sequential(*layers)})
        self.norm = nn.LayerNorm(width)

    def forward(self, pixels):
        return self.fn["net"](self.norm(pixels).permute(0, 3, 1, 2)).permute(0, 2, 3, 1)


class Block(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.blocks = nn.ModuleList([nn.ModuleList([Attention(width), FeedForward(width)])])

    def forward(self, features):
        pixels = features.permute(0, 2, 3, 1)
        for half in self.blocks[0]:
            pixels = pixels + half(pixels)
        return pixels.permute(0, 3, 1, 2)


class Stage(nn.Module):
    def __init__(self):
        super().__init__()
        self.embedding = conv(WIDTH, WIDTH, 3)
        self.encoder_layers = nn.ModuleList(
            nn.ModuleList([Block(width), nn.Conv2d(width, 2 * width, 4, stride=2, padding=1, bias=False)])
            for width in (WIDTH, 2 * WIDTH)
        )
        self.bottleneck = Block(4 * WIDTH)
        self.decoder_layers = nn.ModuleList(
            nn.ModuleList([nn.ConvTranspose2d(2 * width, width, 2, stride=2), conv(2 * width, width, 1), Block(width)])
            for width in (2 * WIDTH, WIDTH)
        )
        self.mapping = conv(WIDTH, WIDTH, 3)

    def forward(self, given):
        features, skips = self.embedding(given), []
        for block, down in self.encoder_layers:
            skips.append(block(features))
            features = down(skips[-1])
        features = self.bottleneck(features)
        for up, join, block in self.decoder_layers:
            features = block(join(torch.cat([up(features), skips.pop()], 1)))
        return given + self.mapping(features)


class PlainMSTPlusPlus(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv_in = conv(3, WIDTH, 3)
        self.body = nn.Sequential(Stage(), Stage(), Stage())
        self.conv_out = conv(WIDTH, WIDTH, 3)

    def forward(self, image):
        height, width = image.shape[2:]
        embedded = self.conv_in(F.pad(image, (0, -width % 8, 0, -height % 8), mode="reflect"))
        return (embedded + self.conv_out(self.body(embedded)))[..., :height, :width]
