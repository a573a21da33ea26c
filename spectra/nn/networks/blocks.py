"""Layers that several networks share."""

from torch import Tensor, nn
from torch.nn import functional as F

MOST_FEATURES = 1024


def conv(inputs: int, outputs: int, size: int = 3, *, bias: bool = False) -> nn.Conv2d:
    """Return a convolution that keeps the image size by padding with zeros."""
    return nn.Conv2d(inputs, outputs, size, padding=size // 2, bias=bias)


def depthwise(width: int, size: int = 3, *, bias: bool = False) -> nn.Conv2d:
    """Return a convolution that filters each channel by itself."""
    return nn.Conv2d(width, width, size, padding=size // 2, groups=width, bias=bias)


def halving(inputs: int, outputs: int, *, bias: bool = False) -> nn.Conv2d:
    """Return a convolution that halves the image size."""
    return nn.Conv2d(inputs, outputs, 4, stride=2, padding=1, bias=bias)


def doubling(inputs: int, outputs: int) -> nn.ConvTranspose2d:
    """Return a transposed convolution that doubles the image size."""
    return nn.ConvTranspose2d(inputs, outputs, 2, stride=2)


def bilinear() -> nn.Upsample:
    """Return an interpolation that doubles the image size. It commutes with 1×1 convolutions, so it goes last."""
    return nn.Upsample(scale_factor=2, mode="bilinear")


def to_bands(width: int, bands: int) -> nn.Module:
    """Return the last layer of a network that was published with as many features as bands.

    Its cost would grow with the square of the band count. So it keeps its width, and learns a spectral basis.
    """
    return nn.Identity() if bands == width else conv(width, bands, 1)


def reflect(image: Tensor, left: int, right: int, top: int, bottom: int) -> Tensor:
    """Extend an image by reflection, or by repeating its edges if it is too small for that."""
    if not (left or right or top or bottom):
        return image
    fits = max(top, bottom) < image.shape[-2] and max(left, right) < image.shape[-1]
    return F.pad(image, (left, right, top, bottom), mode="reflect" if fits else "replicate")


def pad_to_multiple(image: Tensor, multiple: int) -> Tensor:
    """Extend an image at the bottom and right until its sides are multiples of a number."""
    return reflect(image, 0, -image.shape[-1] % multiple, 0, -image.shape[-2] % multiple)


def crop_like(cube: Tensor, image: Tensor) -> Tensor:
    """Undo padding at the bottom and right."""
    return cube[..., : image.shape[-2], : image.shape[-1]]


def average(features: Tensor) -> Tensor:
    """Return each channel's mean as an image of one pixel. PyTorch sums 16-bit values in float32."""
    return features.mean((2, 3), keepdim=True)


class ReflectingConv(nn.Conv2d):
    """A convolution that keeps the image size by reflection."""

    def __init__(self, inputs: int, outputs: int, size: int = 3) -> None:
        super().__init__(inputs, outputs, size, bias=False)

    def forward(self, features: Tensor) -> Tensor:
        """Return the filtered features."""
        margin = self.kernel_size[0] // 2
        return super().forward(reflect(features, margin, margin, margin, margin))


class Residual(nn.Sequential):
    """Layers with a shortcut around them."""

    def forward(self, features: Tensor) -> Tensor:
        """Return ``u + layers(u)``."""
        return features + super().forward(features)


def residual_pair(width: int) -> Residual:
    """Return the residual block of EDSR."""
    return Residual(conv(width, width, bias=True), nn.ReLU(inplace=True), conv(width, width, bias=True))


class ChannelGate(nn.Sequential):
    """Scales each channel by a factor that depends on the means of all."""

    def __init__(self, width: int, hidden: int) -> None:
        super().__init__(conv(width, hidden, 1), nn.ReLU(), conv(hidden, width, 1), nn.Sigmoid())

    def forward(self, features: Tensor) -> Tensor:
        """Return ``u σ(W₂ relu(W₁ avg(u)))``."""
        return features * super().forward(average(features))


class HandOver(nn.Module):
    """Passes one stage's features to the next, gated by that stage's own estimate of the cube."""

    def __init__(self, width: int, size: int, *, bias: bool) -> None:
        super().__init__()
        self.content, self.estimate, self.gate = (conv(width, width, size, bias=bias) for _ in range(3))

    def forward(self, features: Tensor, embedded: Tensor) -> Tensor:
        """Return ``d + A₁(d) σ(A₃(A₂(d) + z))``."""
        return features + self.content(features) * self.gate(self.estimate(features) + embedded).sigmoid()


class StageLink(nn.Module):
    """Brings one level of an earlier stage's encoder and decoder into the next stage."""

    def __init__(self, encoded: nn.Module, decoded: nn.Module) -> None:
        super().__init__()
        self.encoded, self.decoded = encoded, decoded

    def forward(self, encoded: Tensor, decoded: Tensor) -> Tensor:
        """Return ``X(e) + Y(d)``."""
        return self.encoded(encoded) + self.decoded(decoded)
