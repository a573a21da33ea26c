"""MST-L: Cai et al., "Mask-guided Spectral-wise Transformer", CVPR 2022, with the mask computed from the image."""

from torch import Tensor, nn
from torch.nn import functional as F

from .alignment import aligned
from .architecture import PublishedKeys
from .blocks import conv, crop_like, depthwise, halving, to_bands
from .spec import NamedNetwork
from .spectral_attention import NAMES, WIDTH, Block, UShape, prepare

KEYS = PublishedKeys(
    NAMES
    | {f"guide_down.{level}": f"encoder_layers.{level}.2" for level in range(2)}
    | {"embed_guide": "embedding_1", "embed": "embedding_2", "tail": "mapping"}
    | {"gate": "0.mm.conv1", "boost.0": "0.mm.conv2", "boost.1": "0.mm.depth_conv"},
    sizes={"channels": ("embedding_2.weight", 1)},
)


class GuidedBlock(Block):
    """A block whose values are gated by a guide."""

    def __init__(self, width: int) -> None:
        super().__init__(width)
        self.gate = aligned(conv(width, width, 1, bias=True))
        self.boost = nn.Sequential(
            aligned(conv(width, width, 1, bias=True)), aligned(depthwise(width, 5, bias=True)), nn.Sigmoid()
        )

    def forward(self, features: Tensor, guide: Tensor | None = None) -> Tensor:
        """Return the features after a block with the gate ``g (1 + boost(g))``."""
        gate = self.gate(guide)
        return super().forward(features, gate.addcmul(gate, self.boost(gate)))


class MSTL(UShape, NamedNetwork):
    """One deep U-shaped spectral transformer, steered by a pyramid of guides.

    The authors gate a whole batch by its first sample. `shared_gate` does so too, in training mode only, for repeating
    their training. Their scores come from batches of one, where it makes no difference.
    """

    def __init__(self, channels: int = 3, bands: int = 31, *, shared_gate: bool = False) -> None:
        super().__init__(GuidedBlock, depths=(4, 7, 5))
        self.shared_gate = shared_gate
        self.embed = aligned(conv(channels, WIDTH), inputs=0)
        self.embed_guide = aligned(conv(channels, WIDTH), inputs=0)
        self.guide_down = nn.ModuleList(aligned(halving(width, 2 * width)) for width in (WIDTH, 2 * WIDTH))
        self.tail = aligned(conv(WIDTH, WIDTH))
        self.to_bands = to_bands(WIDTH, bands)

    def forward(self, image: Tensor) -> Tensor:
        """Return the cubes for a batch of images."""
        padded = prepare(image)
        guides = [F.leaky_relu(self.embed_guide(padded[:1] if self.shared_gate and self.training else padded), 0.1)]
        for down in self.guide_down:
            guides.append(down(guides[-1]))
        embedded = F.leaky_relu(self.embed(padded), 0.1)
        features = embedded + self.tail(self.through_levels(embedded, guides))
        return self.to_bands(crop_like(features[:, :WIDTH], image))
