"""Making training patches into parts of patchwork metamers of their whole scenes."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from ..._dispatch.arrays import upload
from ..._kernels.metamers import metamers
from ..._kernels.patchwork import pixel_changes, region_changes
from ..._kernels.subspace import Subspace
from ...camera.patchwork import black_waves, patchwork_key


def as_patchwork(
    windows: Tensor,
    regions: Tensor,
    upper: Tensor,
    seeds: Sequence[tuple[int, bool]],
    strengths: Tensor,
    *,
    count: int,
    space: Subspace,
    grid: np.ndarray,
) -> Tensor:
    """Do to (patch, y, x, bands) windows what `patchwork_metamer` does, given their regions' numbers below `count`.

    Each seed comes with whether its changes are to be mirrored.
    """
    keys, mirrored = upload(np.array([[[patchwork_key(seed), flag]] for seed, flag in seeds]), windows).split(1, -1)
    changes = region_changes(keys, strengths[:, 0], count, black_waves(space, grid), space, mirrored)
    firsts = torch.arange(0, len(seeds) * count, count, device=windows.device)[:, None, None, None]
    alphas, blacks = pixel_changes(changes.flatten(0, 1), regions.long() + firsts, windows.dtype)
    return metamers(windows, alphas, upper, space=space, negatives="project", black=blacks)[0]
