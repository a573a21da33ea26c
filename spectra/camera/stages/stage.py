"""What a stage is. The same ones serve a whole scene, lazy or not, a batch of training patches and a learned camera."""

import dataclasses
import functools
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple, Self

from ..._dispatch.arrays import Array


class Window(NamedTuple):
    """Where a cut lies in its scene."""

    origin: tuple[int, int]
    """The scene's row and column of the cut's first pixel, not counting the lens's reach around it."""
    scene_shape: tuple[int, int]


@dataclasses.dataclass(frozen=True)
class Frame:
    """Bare (..., y, x, bands or channels) data on its way through a camera."""

    data: Array
    seed: Any = None
    gain: Array | None = None
    """Of automatic exposure, as (..., 1, 1, 1), once it is known. A cut is given that of its whole scene."""
    windows: Sequence[Window] = ()
    """If the data are (window, y, x, bands) cuts from scenes, where each lies."""
    masked: bool = True
    """False if cuts are known to hold no NaN, which spares a look at them."""

    def holding(self, data: Array) -> Self:
        """Return this frame with other data."""
        return dataclasses.replace(self, data=data)


class Stage:
    """One step of a capture. Its attributes tell training how to cut a patch that comes out as in the whole image."""

    reach: tuple[int, int] = (0, 0)
    """The rows and columns on each side of a cut that the stage uses up."""
    overlap: int = 0
    """The pixels of the image on each side of a patch that affect it, and that are cut off afterwards."""
    period: int = 1
    """A cut must begin at a multiple of this."""
    is_random: bool = False

    def __call__(self, frame: Frame) -> Frame:
        """Return the frame after this stage."""
        raise NotImplementedError

    def variance(self, gain: Any) -> tuple[Any, Any]:
        """Return the slope and the offset of the variance that it adds to a sample, as a function of its mean."""
        return 0.0, 0.0


def run(stages: Iterable[Stage], frame: Frame) -> Frame:
    """Take a frame through stages."""
    return functools.reduce(lambda so_far, stage: stage(so_far), stages, frame)
