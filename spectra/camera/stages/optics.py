"""From spectra to channels: the lens, the light and the response, as one stage, since fusing them is the speed."""

import contextlib
import dataclasses
import functools
from collections.abc import Iterator
from contextvars import ContextVar
from typing import Any

import numpy as np

from ..._dispatch.arrays import Array
from ..._dispatch.blocks import map_pixels
from ..._dispatch.halos import map_neighbourhoods
from ..._kernels.convolution import blur_block, blur_windows
from ..._kernels.linear import mix
from ..psfs import Psf
from .stage import Frame, Stage

_REMEMBERED = ContextVar[tuple[Array, dict[Any, Array]]]("remembered", default=(None, {}))


@contextlib.contextmanager
def remembering(scene: Array) -> Iterator[None]:
    """Blur and project a bare scene only once for each lens and response. Nobody may write to it meanwhile."""
    token = _REMEMBERED.set((scene, {}))
    try:
        yield
    finally:
        _REMEMBERED.reset(token)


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
        scene, images = _REMEMBERED.get()
        if frame.data is not scene:
            return self._collected(frame)
        key = self.weights.tobytes(), self.psf and self.psf.transfers, self.boundary  # each PSF has its own transfers
        if key not in images:
            images[key] = self._collected(frame).data
        return frame.holding(images[key])

    def _collected(self, frame: Frame) -> Frame:
        if (psf := self.psf) is None:
            kernel = functools.partial(mix, matrix=self.weights, non_negative=True)
            return frame.holding(map_pixels(kernel, frame.data, bands=self.weights.shape[1]))
        if not frame.windows:
            return frame.holding(blurred(frame.data, psf, self.boundary, self.weights, non_negative=True))
        nodes = [tuple(map(np.subtract, psf.nodes(window.scene_shape), window.origin)) for window in frame.windows]
        lens = {"psf": psf.kernels, "transfers": psf.transfers, "nodes": nodes}
        return frame.holding(blur_windows(frame.data, matrix=self.weights, masked=frame.masked, **lens))
