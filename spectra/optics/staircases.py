"""A diffractive element that acts as a prism, from which others are learned: gradients cannot find whole waves."""

import numpy as np

from ..camera.camera import Camera
from .elements import DiffractiveElement, Propagation

_SPREAD = 0.55
"""The share of the window that the spectrum covers."""


def staircase(element: DiffractiveElement, camera: Camera, grid: np.ndarray) -> DiffractiveElement:
    """Return the element as flights of stairs along x, each of which is a wave high at the camera's mean wavelength.

    That wavelength ``λ₀`` goes straight through. With treads of width ``w``, another moves by about ``(λ₀ − λ) f / w``.
    """
    centre = np.average(grid, weights=np.abs(camera.weights(grid)).sum(axis=1))
    wave, top = 2 * np.pi / Propagation(element, np.array([centre])).delays[0], element.greatest_height
    rise = min(max(wave, element.level_height), top)
    spread = np.ptp(grid) * element.focal_length / (element.feature_size * element.pixel_pitch)
    tread, side = max(1, round(spread / (_SPREAD * element.window))), len(element.heights)
    flights = np.arange(side) // tread % (int(top / rise + 1e-9) + 1) * rise
    return element.replace(heights=np.tile(flights, (side, 1)))
