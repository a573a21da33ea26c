"""A mosaic of filters, behind which each pixel collects one channel."""

import dataclasses
import functools

import numpy as np
from array_api_compat import array_namespace

from ..._dispatch.arrays import Array
from ..._dispatch.blocks import map_pixels
from ..._dispatch.drivers import Kernel
from ..._kernels.mosaic import collected, from_corner, sampled
from .optics import Optics
from .stage import Frame, Stage


def _in_phase(*blocks: Array, kernel: Kernel, pattern: np.ndarray, origin: tuple[int, ...]) -> Array:
    return kernel(*blocks, pattern=from_corner(pattern, origin[-3:-1]))


def map_in_phase(kernel: Kernel, pattern: np.ndarray, *arrays: Array, bands: int) -> Array:
    """Do what `map_pixels` does, for a kernel that is given the ``pattern`` as its own block sees it."""
    return map_pixels(functools.partial(_in_phase, kernel=kernel, pattern=pattern), *arrays, bands=bands, placed=True)


@dataclasses.dataclass(frozen=True)
class Mosaic(Stage):
    """Gives the raw frame behind some optics. It holds them so that, with no lens, only real samples are computed."""

    optics: Optics
    pattern: np.ndarray
    """The channel of each pixel, repeated from the scene's corner."""

    @property
    def reach(self) -> tuple[int, int]:  # type: ignore[override]
        """That of the optics."""
        return self.optics.reach

    def __call__(self, frame: Frame) -> Frame:
        """Return the light that each pixel collects, as one channel."""
        data, kernel = frame.data, functools.partial(collected, matrix=self.optics.weights)
        if self.optics.psf is not None:
            data, kernel = self.optics(frame).data, functools.partial(sampled)
        if not frame.windows:
            return frame.holding(map_in_phase(kernel, self.pattern, data, bands=1))
        corners = [tuple(np.mod(window.origin, self.pattern.shape)) for window in frame.windows]
        if len(set(corners)) == 1:
            return frame.holding(kernel(data, pattern=from_corner(self.pattern, corners[0])))
        cuts = [kernel(cut, pattern=from_corner(self.pattern, at)) for cut, at in zip(data, corners, strict=True)]
        return frame.holding(array_namespace(data).stack(cuts))
