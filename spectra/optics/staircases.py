"""A diffractive element that acts as a prism, from which others are learned: gradients cannot find whole waves."""

import numpy as np

from ..camera.camera import Camera
from .elements import DiffractiveElement, Propagation

_FEWEST_STAIRS = 5
"""Fewer throw much light into other orders, whose ghosts a network is slow to read."""
_SPREAD = 0.7
"""The share of the window that the spectrum would cover, if it did not begin again in each order."""


def staircase(element: DiffractiveElement, camera: Camera, grid: np.ndarray) -> DiffractiveElement:
    """Return the element as flights of stairs along x, which are two waves high, or one if few of those would fit.

    The waves are those of the camera's mean wavelength, which so goes straight through. With ``m`` waves of ``λ₀`` and
    treads of width ``w``, a wavelength near it moves by about ``m (λ₀ − λ) f / w``.
    """
    centre = np.average(grid, weights=np.abs(camera.weights(grid)).sum(axis=1))
    wave, top = 2 * np.pi / Propagation(element, np.array([centre])).delays[0], element.greatest_height
    waves = 2 if 2 * wave * (_FEWEST_STAIRS - 1) <= top else 1
    rise = min(max(waves * wave, element.level_height), top)
    spread = waves * np.ptp(grid) * element.focal_length / (element.feature_size * element.pixel_pitch)
    tread, side = max(1, round(spread / (_SPREAD * element.window))), len(element.heights)
    flights = np.arange(side) // tread % (int(top / rise + 1e-9) + 1) * rise
    return element.replace(heights=np.tile(flights, (side, 1)))
