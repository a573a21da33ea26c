"""How a mosaic's raw frames reach a module: as they are, or with the missing channels estimated."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from torch import nn

from .._dispatch.arrays import Array
from ..camera.camera import Camera
from ..models.inputs import with_all_channels
from ..models.window_filter import filtered


def takes_raw(module: nn.Module) -> bool:
    """Tell whether a module says that it reads (batch, 1, y, x) frames itself."""
    return bool(getattr(module, "takes_raw", False))


def demosaicked(
    frames: Array, demosaicker: np.ndarray | None, camera: Camera | None, record: Mapping[str, Any]
) -> Array:
    """Return a model's bare input with all channels: by the filter that training fitted, or else by `demosaic`."""
    return with_all_channels(frames, camera, record) if demosaicker is None else filtered(frames, demosaicker)
