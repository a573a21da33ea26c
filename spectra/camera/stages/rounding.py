"""Clipping and rounding, of linear values or of those behind sRGB's curve."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any

from ..._dispatch.arrays import Array
from ..._dispatch.blocks import map_pixels
from ..._kernels.digitising import digitised
from .stage import Frame, Stage


@dataclasses.dataclass(frozen=True)
class Curve(Stage):
    """Applies a transfer curve to each sample."""

    function: Callable[[Array], Array]

    def __call__(self, frame: Frame) -> Frame:
        """Return the frame behind the curve."""
        return frame.holding(map_pixels(self.function, frame.data))


@dataclasses.dataclass(frozen=True)
class Rounding(Stage):
    """Clips to [0, 1], and rounds down to any number of bits."""

    bits: int | None
    is_behind_srgb_curve: bool

    def __call__(self, frame: Frame) -> Frame:
        """Return the stored values."""
        return frame.holding(map_pixels(functools.partial(digitised, bits=self.bits), frame.data))

    def variance(self, gain: Any) -> tuple[Any, Any]:
        """Behind sRGB's curve the steps grow with the signal, and their variance nearly in proportion."""
        uniform = 0.0 if self.bits is None else (2**self.bits - 1) ** -2 / 12
        return (4 * uniform, uniform / 12.92**2) if self.is_behind_srgb_curve else (0.0, uniform)
