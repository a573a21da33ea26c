"""The response for a network that holds its spectra to the image, in the units of that network's input."""

import dataclasses

import torch
from torch import nn

from ..networks.registry import architecture_of
from ..projection import Decoder
from .patches import Patches

_BATCHES = 16
_RIDGE = 1e-3
"""As a share of a band's mean square. Without it, noise would decide the response where spectra hardly vary."""


def _response(patches: Patches) -> torch.Tensor:
    """Return the (bands, channels) matrix from cubes to their images.

    Automatic exposure and scaling give each scene its own gain, for which the one that fits best must stand.
    Measured images have no camera, so all of the matrix is fitted.
    """
    grid, camera = patches.training_set.grid, patches.cameras[0] if patches.cameras else None
    if camera and camera.exposure is None and patches.recipe.scaling == "none":
        return torch.from_numpy(camera.weights(grid))
    gram = cross = torch.zeros((), dtype=torch.float64)
    for index in range(_BATCHES):
        images, cubes = (
            part.movedim(1, -1).flatten(0, 2).cpu().double() for part in patches.pairs(patches.draws(index))
        )
        known = cubes.isfinite().all(1)
        gram, cross = gram + cubes[known].T @ cubes[known], cross + cubes[known].T @ images[known]
    if camera is None:
        return torch.linalg.pinv(gram + _RIDGE * gram.diagonal().mean() * torch.eye(grid.size)) @ cross
    weights = torch.from_numpy(camera.weights(grid))
    return weights * ((weights * cross).sum() / (weights * (gram @ weights)).sum()).nan_to_num(1)


def give_response(module: nn.Module, patches: Patches) -> None:
    """Give a network that takes a response the one of these patches, which is the same in every process."""
    if (matrix := architecture_of(module).response_matrix(module)) is not None:
        factor = module.factor * module.deviation if isinstance(module, Decoder) else 1
        matrix.copy_(factor * _response(dataclasses.replace(patches, rank=0, processes=1)).T)
