"""Demosaicking for a network: fitting a Wiener filter that does it, and applying that to patches of raw frames."""

import dataclasses
from collections.abc import Iterable

import numpy as np

from ...camera.camera import Camera
from ...camera.stages.stage import Frame, Stage
from ...models.window_equations import expected_image, normal_equations, solved
from ...models.window_filter import filtered
from ...models.windows import Window, usual_side


@dataclasses.dataclass(frozen=True, eq=False)
class Demosaicking(Stage):
    """Gives all channels to cuts of raw frames that begin at the pattern's corner."""

    coefficients: np.ndarray
    """Those of a `WindowFilter`, with channels in place of the bands."""

    @property
    def overlap(self) -> int:  # type: ignore[override]
        """The filter's radius, rounded up so that a cut begins in phase if its patch does."""
        period = int(np.lcm(*self.coefficients.shape[:2]))
        return -(-(self.coefficients.shape[2] // 2) // period) * period

    def __call__(self, frame: Frame) -> Frame:
        """Return the demosaicked cuts."""
        images = filtered(frame.data, self.coefficients)
        for index, ((top, left), (height, width)) in enumerate(frame.windows):
            if height - top < images.shape[1] or width - left < images.shape[2]:  # the whole frame ends in this cut
                inside = index, slice(height - top), slice(width - left)
                images[inside] = filtered(frame.data[inside], self.coefficients)
        return frame.holding(images)


def fitted_demosaicking(cubes: Iterable[np.ndarray], camera: Camera, grid: np.ndarray) -> Demosaicking:
    """Return the filter from a camera's noisy frames to the noiseless images that it would take without its mosaic.

    Those still have the lens's blur, whose trace a network can use.
    """
    assert camera.pattern is not None
    window, gram, cross = Window(usual_side(camera.pattern), camera.pattern), np.zeros(1), np.zeros(1)
    for cube in cubes:
        image, noise = expected_image(camera.replace(exposure=None), cube, grid)
        own_gram, own_cross, _ = normal_equations(image, image, window, noise)
        gram, cross = gram + own_gram, cross + own_cross
    return Demosaicking(solved(window, gram, cross).astype(np.float32))
