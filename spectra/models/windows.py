"""The window of pixels that a filter looks at: its usual size, its limits, and the samples in it."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from .._base import _checks
from .._base.messages import option

MOST_SUMS = 1 << 25
"""In the normal equations: the positions in the pattern times the square of a window's samples."""
_WIDEST = 63


@dataclass(frozen=True)
class Window:
    """The samples from which a pixel's spectrum is estimated."""

    side: int
    pattern: np.ndarray | None = None
    """The mosaic's, whose frames have one sample at each pixel; without it a window has all channels."""

    @property
    def periods(self) -> tuple[int, int]:
        """The rows and columns after which the filters repeat."""
        return (1, 1) if self.pattern is None else (self.pattern.shape[0], self.pattern.shape[1])

    def taps(self, channels: int) -> np.ndarray:
        """Return the (positions, terms) numbers of each position's samples among a window's (row, column, channel)."""
        numbers = np.arange(self.side**2 * channels)
        if self.pattern is None:
            return numbers[None]
        if channels == 1:  # a raw frame
            return np.tile(numbers, (self.pattern.size, 1))
        (rows, columns), (down, across) = np.indices((self.side,) * 2) - self.side // 2, self.periods
        seen = [self.pattern[(y + rows) % down, (x + columns) % across].ravel() for y, x in np.ndindex(down, across)]
        return numbers[::channels] + np.array(seen)


def _widest(positions: int, channels: int) -> int:
    side = min(math.isqrt(math.isqrt(MOST_SUMS // positions) // channels), _WIDEST)
    return max(side - 1 + side % 2, 1)


def usual_side(pattern: np.ndarray) -> int:
    """Return the side of a window that has each position of a pattern at least twice in each direction.

    Patterns larger than Bayer's gain from at least 11, on folds of CAVE's training scenes.
    """
    side = 7 if max(pattern.shape) <= 2 else max(2 * max(pattern.shape) + 3, 11)
    return min(side, _widest(pattern.size, 1))


def window_for(side: Any, pattern: np.ndarray | None, method: str, error: str) -> Window | None:
    """Return the window that was asked for or that a mosaic needs, or None if each pixel is to be taken alone."""
    is_possible = method == "wiener" and error == "squared"
    if side is None:
        side = usual_side(pattern) if is_possible and pattern is not None else 1
    _checks.number(side, "window", 1, _WIDEST, whole=True)
    if side % 2 == 0:
        raise ValueError(f"window is {side}, which has no middle pixel; pass an odd number, such as {side + 1}")
    if side > 1 and not is_possible:
        raise ValueError(
            f"window is {side}, which is for the method 'wiener' with the error 'squared', "
            f"not {method!r} with {error!r}; leave out " + option("window")
        )
    return Window(int(side), pattern) if side > 1 else None


def require_small(window: Window, channels: int) -> None:
    """Refuse a window whose equations would not fit in memory."""
    widest = _widest(1, channels) if window.pattern is None else _widest(window.pattern.size, 1)
    if window.side > widest:
        raise ValueError(f"window is {window.side}, and the limit for this camera is {widest}; pass a smaller one")


def require_filters(coefficients: np.ndarray, pattern: np.ndarray | None, channels: int, outputs: int) -> None:
    """Refuse stored coefficients that are not those of a window on this camera."""
    side = coefficients.shape[2] if coefficients.ndim == 6 else 0
    expected = (*Window(side, pattern).periods, side, side, channels if pattern is None else 1, outputs)
    if coefficients.shape != expected or side % 2 == 0 or not 1 < side <= _WIDEST:
        raise ValueError(f"its coefficients have shape {coefficients.shape}")
