"""MST++: Cai et al., "Multi-stage Spectral-wise Transformer for Efficient Spectral Reconstruction", CVPRW 2022."""

from torch import Tensor, nn

from .alignment import aligned, paddings_of
from .architecture import PublishedKeys
from .blocks import conv, crop_like, to_bands
from .spec import NamedNetwork
from .spectral_attention import NAMES, WIDTH, Block, UShape, prepare

KEYS = PublishedKeys(
    NAMES | {"embed": "conv_in", "stages": "body", "enter": "embedding", "leave": "mapping", "tail": "conv_out"},
    sizes={"channels": ("conv_in.weight", 1)},
)


class Stage(UShape):
    """A U-shape of single blocks with a shortcut around it."""

    def __init__(self) -> None:
        super().__init__(Block, depths=(1, 1, 1))
        self.enter = aligned(conv(WIDTH, WIDTH))
        self.leave = aligned(conv(WIDTH, WIDTH))

    def forward(self, features: Tensor) -> Tensor:
        """Return the refined features."""
        return features + self.leave(self.through_levels(self.enter(features)))


class MSTPlusPlus(NamedNetwork):
    """Three U-shaped spectral transformers in a row."""

    def __init__(self, channels: int = 3, bands: int = 31) -> None:
        super().__init__()
        self.embed = aligned(conv(channels, WIDTH), inputs=0)
        self.stages = nn.Sequential(*(Stage() for _ in range(3)))
        self.tail = aligned(conv(WIDTH, WIDTH))
        self.to_bands = to_bands(WIDTH, bands)
        for layer in self.modules():
            if isinstance(layer, nn.Linear):
                outputs, inputs = paddings_of(layer)["weight"].shape
                nn.init.normal_(layer.weight[:outputs, :inputs], std=0.02)
                if layer.bias is not None:
                    nn.init.zeros_(layer.bias)

    def forward(self, image: Tensor) -> Tensor:
        """Return the cubes for a batch of images."""
        embedded = self.embed(prepare(image))
        features = embedded + self.tail(self.stages(embedded))
        return self.to_bands(crop_like(features[:, :WIDTH], image))
