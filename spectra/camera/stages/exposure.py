"""Automatic exposure."""

import dataclasses
import functools

from array_api_compat import array_namespace

from ..._dispatch.arrays import Array, cast, needs_gradient
from ..._dispatch.blocks import clone_graph, map_pixels, sum_images
from ..._kernels.digitising import brightness_sums
from .stage import Frame, Stage


def _gain(sums: Array, *, level: float) -> Array:
    xp = array_namespace(sums)
    total, count = sums[..., :1], sums[..., 1:]
    return xp.where(total > 0, level * count / xp.where(total > 0, total, 1.0), 1.0)


def _amplified(image: Array, gain: Array) -> Array:
    xp, gain = array_namespace(image), cast(gain, image.dtype)
    if not needs_gradient(gain):
        return image * gain
    known = xp.isfinite(image)  # or NaN would reach the gain's gradient, and through it every pixel's
    return xp.where(known, xp.where(known, image, 0.0) * gain, image)


@dataclasses.dataclass(frozen=True)
class Exposure(Stage):
    """Brings the mean of each image to a level."""

    level: float

    def gain_for(self, image: Array) -> Array:
        """Return the (..., 1, 1, 1) gains of whole images. Masked samples do not count, and a black image keeps 1."""
        sums = sum_images(brightness_sums, clone_graph(image), totals=2)[..., None, None, :]
        return map_pixels(functools.partial(_gain, level=self.level), sums, bands=1)

    def __call__(self, frame: Frame) -> Frame:
        """Return the frame at its gain, which is measured unless the frame knows it."""
        gain = self.gain_for(frame.data) if frame.gain is None else frame.gain
        return dataclasses.replace(frame, data=map_pixels(_amplified, frame.data, gain), gain=gain)
