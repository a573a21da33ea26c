"""EDSR: Lim et al., "Enhanced Deep Residual Networks for Single Image Super-Resolution", CVPRW 2017."""

from torch import Tensor

from .architecture import PublishedKeys
from .blocks import Residual, conv, residual_pair
from .spec import NamedNetwork

WIDTH = 64
BLOCKS = 32

KEYS = PublishedKeys(
    {"embed": "head.0", "chain": "body", "tail": "tail.0"}
    | {f"chain.{block}": f"body.{block}.body" for block in range(BLOCKS)},
    sizes={"channels": ("head.0.weight", 1), "bands": ("tail.0.weight", 0)},
)


class EDSR(NamedNetwork):
    """A chain of residual blocks at full size."""

    reach = 2 * BLOCKS + 3

    def __init__(self, channels: int = 3, bands: int = 31) -> None:
        super().__init__()
        self.embed = conv(channels, WIDTH, bias=True)
        self.chain = Residual(*(residual_pair(WIDTH) for _ in range(BLOCKS)), conv(WIDTH, WIDTH, bias=True))
        self.tail = conv(WIDTH, bands, bias=True)

    def forward(self, image: Tensor) -> Tensor:
        """Return the cubes for a batch of images."""
        return self.tail(self.chain(self.embed(image)))
