"""From spectra to channels: the lens, the light and the response, as one stage, since fusing them is the speed."""

import dataclasses
import functools

import numpy as np

from ..._dispatch.arrays import Array
from ..._dispatch.blocks import map_pixels
from ..._dispatch.halos import map_neighbourhoods
from ..._kernels.convolution import blur_block, blur_windows
from ..._kernels.linear import mix
from ..psfs import Psf
from .stage import Frame, Stage


def blurred(data: Array, psf: Psf, boundary: str, matrix: Array = None, *, non_negative: bool = False) -> Array:
    """Blur (..., y, x, bands) data with a kernel for each band, and project it by `matrix` if given."""
    settings = {"psf": psf.kernels, "nodes": psf.nodes(data.shape[-3:]), "boundary": boundary, "matrix": matrix}
    kernel = functools.partial(blur_block, non_negative=non_negative, transfers=psf.transfers, **settings)
    bands = data.shape[-1] if matrix is None else matrix.shape[1]
    return map_neighbourhoods(kernel, data, psf.reach, bands=bands, periodic=boundary == "wrap")


@dataclasses.dataclass(frozen=True)
class Optics(Stage):
    """Blurs each band, and sums the bands into channels by (bands, channels) weights. Negative light counts as none."""

    weights: Array
    psf: Psf | None
    boundary: str

    @property
    def reach(self) -> tuple[int, int]:  # type: ignore[override]
        """That of the lens."""
        return (0, 0) if self.psf is None else self.psf.reach

    def __call__(self, frame: Frame) -> Frame:
        """Return the light that each channel collects."""
        if (psf := self.psf) is None:
            kernel = functools.partial(mix, matrix=self.weights, non_negative=True)
            return frame.holding(map_pixels(kernel, frame.data, bands=self.weights.shape[1]))
        if not frame.windows:
            return frame.holding(blurred(frame.data, psf, self.boundary, self.weights, non_negative=True))
        nodes = [tuple(map(np.subtract, psf.nodes(window.scene_shape), window.origin)) for window in frame.windows]
        lens = {"psf": psf.kernels, "transfers": psf.transfers, "nodes": nodes}
        return frame.holding(blur_windows(frame.data, matrix=self.weights, masked=frame.masked, **lens))
