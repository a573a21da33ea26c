"""SLIC superpixels (Achanta et al., TPAMI 2012) for a batch of images, on their own device.

The seeds, distances and rounds are those of scikit-image. Its last step, which walks the image to give stray
fragments to their neighbours, is left out: it is serial, so a GPU would wait for the host in every batch.
"""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from ..._kernels.colour_difference import colour_formulas
from ..._kernels.digitising import srgb_decoded
from ..scalings import stretched
from .precision import precise, without_autocast

_ROUNDS = 10
_COMPACTNESS = 10
"""The difference in colour that counts as much as the distance between two seeds."""
_SRGB_TO_XYZ = (0.412453, 0.357580, 0.180423), (0.212671, 0.715160, 0.072169), (0.019334, 0.119193, 0.950227)
_lab = colour_formulas(torch, lambda values: values ** (1 / 3))[0]


def _colours(image: Tensor) -> Tensor:
    """Return CIELAB of an image stretched to 8 bits, or any other number of channels than three on a like scale."""
    whole = (1, 2, 3)
    image = (255 * stretched(image, image.amin(whole, keepdim=True), image.amax(whole, keepdim=True))).floor() / 255
    if image.shape[1] != 3:
        return image * (100 / math.sqrt(image.shape[1]))
    red, green, blue = srgb_decoded(image).unbind(1)
    return torch.stack(_lab(*((r * red + g * green + b * blue) / (r + g + b) for r, g, b in _SRGB_TO_XYZ)), 1)


def _seeds(height: int, width: int, count: int) -> list[range]:
    """Return the rows and the columns of a grid of about `count` seeds."""
    spacing = max(math.sqrt(height * width / count), max(height, width) / count, 1)
    return [range(int(min(spacing, side) // 2), side, round(min(spacing, side))) for side in (height, width)]


def _squared_offsets(places: Tensor, centres: Tensor, reach: int) -> Tensor:
    """Return them as (batch, centres, places) along one axis, and infinity where a centre does not reach."""
    offsets = places - centres[..., None]
    return offsets.square().masked_fill((offsets <= -reach - 1) | (offsets > reach), torch.inf)


def _clustered(colours: Tensor, count: int) -> Tensor:
    """Return the (batch, pixels) labels that k-means gives for colour and place."""
    batch, channels, height, width = colours.shape
    rows, columns = (torch.arange(side, dtype=colours.dtype, device=colours.device) for side in (height, width))
    places = torch.stack(torch.meshgrid(rows, columns, indexing="ij"))
    pixels = torch.cat([places.expand(batch, -1, -1, -1), colours], 1).flatten(2)

    down, across = _seeds(height, width, count)
    seeds = places[:, down.start :: down.step, across.start :: across.step].flatten(1).T.expand(batch, -1, -1)
    centres = torch.cat([seeds, seeds.new_zeros(*seeds.shape[:2], channels)], 2)  # the first round is by place alone
    reaches = [2 * line.step for line in _seeds(height, width, seeds.shape[1])]
    names = torch.arange(seeds.shape[1], device=colours.device)[:, None]
    for _ in range(_ROUNDS):
        vertical = _squared_offsets(rows, centres[..., 0], reaches[0])
        horizontal = _squared_offsets(columns, centres[..., 1], reaches[1])
        distances = (vertical[..., None] + horizontal[..., None, :]).flatten(2) / max(down.step, across.step) ** 2
        # A pixel's own squared colour is the same for all centres, and is left out.
        tints = centres[..., 2:]
        distances += torch.baddbmm(tints.square().sum(2, keepdim=True), tints, pixels[:, 2:], alpha=-2)
        labels = distances.min(1).indices
        members = (labels[:, None] == names).to(pixels.dtype)
        sizes = members.sum(2, keepdim=True)
        centres = torch.where(sizes > 0, members @ pixels.mT / sizes, -2.0 * max(reaches))  # out of reach once empty
    return labels


# As an operator, its rounds are not unrolled by `torch.compile`.
@torch.library.custom_op("spectra::superpixels", mutates_args=())
def superpixels(image: Tensor, counts: Sequence[int]) -> Tensor:
    """Return (batch, counts, y, x) labels from 0, which divide each image into about so many regions."""
    with without_autocast(image):
        colours = _colours(precise(image)) / _COMPACTNESS
        return torch.stack([_clustered(colours, count) for count in counts], 1).unflatten(2, image.shape[2:])


@superpixels.register_fake
def _(image: Tensor, counts: Sequence[int]) -> Tensor:
    return image.new_empty((len(image), len(counts), *image.shape[2:]), dtype=torch.int64)
