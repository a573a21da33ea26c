"""MST++: Cai et al., "Multi-stage Spectral-wise Transformer for Efficient Spectral Reconstruction", CVPRW 2022."""

from collections.abc import Callable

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

    def __init__(self, block: Callable[[int], nn.Module] = Block, *, bias: bool = False) -> None:
        super().__init__(block, depths=(1, 1, 1), bias=bias)
        self.enter = aligned(conv(WIDTH, WIDTH, bias=bias))
        self.leave = aligned(conv(WIDTH, WIDTH, bias=bias))

    def forward(self, features: Tensor) -> Tensor:
        """Return the refined features."""
        return features + self.leave(self.through_levels(self.enter(features)))


class Cascade(NamedNetwork):
    """Stages in a row with a shortcut around them: the frame of MST++, which later networks have kept."""

    padded_to = 8

    def __init__(
        self, channels: int, bands: int, stage: Callable[[], nn.Module], count: int = 3, *, bias: bool = False
    ) -> None:
        super().__init__()
        self.embed = aligned(conv(channels, WIDTH, bias=bias), inputs=0)
        self.stages = nn.Sequential(*(stage() for _ in range(count)))
        self.tail = aligned(conv(WIDTH, WIDTH, bias=bias))
        self.to_bands = to_bands(WIDTH, bands)

    def forward(self, image: Tensor) -> Tensor:
        """Return the cubes for a batch of images."""
        embedded = self.embed(prepare(image, self.padded_to))
        features = embedded + self.tail(self.stages(embedded))
        return self.to_bands(crop_like(features[:, :WIDTH], image))


def initialise_linear_layers(network: nn.Module) -> None:
    """Give aligned linear layers the small normal weights of a transformer, and zeros as biases."""
    for layer in network.modules():
        if isinstance(layer, nn.Linear):
            nn.init.normal_(paddings_of(layer)["weight"].true_part(layer.weight), std=0.02)
            if layer.bias is not None:
                nn.init.zeros_(layer.bias)


class MSTPlusPlus(Cascade):
    """Three U-shaped spectral transformers in a row."""

    def __init__(self, channels: int = 3, bands: int = 31) -> None:
        super().__init__(channels, bands, Stage)
        initialise_linear_layers(self)
