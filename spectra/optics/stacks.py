"""Putting rays and waves on pixels, and kernels into a stack. Points are complex, x + iy, about the centre."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import xarray as xr

from .._base import _checks
from ..cubes import _grids
from . import waves

USUAL_PITCH = 2.74  # µm
FARTHEST = 512
"""The most pixels that a kernel reaches from its centre."""
_MOST_SAMPLES = 1 << 28
_PUPIL_SIDES = 256, 2048


def checked_sampling(wavelengths: Any, pixel_pitch: float) -> np.ndarray:
    """Check the two arguments that all makers of PSFs share, and return the grid."""
    _checks.number(pixel_pitch, "pixel_pitch", 0.01, 1000)
    return _grids.as_grid(wavelengths)


def _too_wide() -> ValueError:
    return ValueError(
        f"the light spreads over more than {2 * FARTHEST + 1} pixels; "
        "check the focus, or choose a larger pixel_pitch (it is in µm) or a lower energy"
    )


def sunflower(count: int) -> np.ndarray:
    """Return points that cover the unit disc evenly. Unlike a square grid they make no moiré with pixels."""
    index = np.arange(count)
    return np.sqrt((index + 0.5) / count) * np.exp(1j * np.pi * (3 - 5**0.5) * index)


def binned(points: np.ndarray, weights: np.ndarray | None = None) -> np.ndarray:
    """Return the share of the rays in each pixel, for points in pixels."""
    rows, columns = np.rint(points.imag), np.rint(points.real)
    reach = int(min(max(rows.max(), columns.max(), -rows.min(), -columns.min()), FARTHEST)) + 1
    side = 2 * reach + 1
    places = (rows.clip(-reach, reach) + reach) * side + columns.clip(-reach, reach) + reach
    counts = np.bincount(places.astype(np.intp), weights, side * side).reshape(side, side)
    return counts[1:-1, 1:-1] / counts.sum()  # the border has caught all that lies beyond


def airy_reach(wavelength: float, aperture: float, energy: float) -> float:
    """Return the radius that holds a share of an Airy pattern's light, in the unit of the wavelength."""
    return wavelength / (2 * aperture) * (2 / (math.pi**2 * (1 - energy)) + 1)


def diffracted(
    wavefront: Callable[[np.ndarray], np.ndarray], wavelength: float, aperture: float, reach: float, least: int = 0
) -> np.ndarray:
    """Return the share of the light in each pixel, for plane waves whose directions reach `aperture` from their middle.

    `wavefront` gives their optical paths to the centre, and NaN where there is no wave. All lengths are in pixels.
    The pupil gets at `least` so many samples a side.
    """
    count = max(
        _PUPIL_SIDES[0], least, math.ceil(8 * reach * aperture / wavelength)
    )  # the pattern repeats 4 reaches away
    if reach > FARTHEST:
        raise _too_wide()
    if count > _PUPIL_SIDES[1]:
        raise ValueError(
            f"diffraction would need {count} samples across the pupil, and the limit is {_PUPIL_SIDES[1]}; "
            "choose a smaller aperture, a lower energy or a better focus"
        )
    side = (np.arange(count) - (count - 1) / 2) * (2 * aperture / count)
    turns = wavefront(side + 1j * side[:, None]) / wavelength
    angles = (2 * np.pi * (turns - np.rint(turns))).astype(np.float32)
    light = waves.far_field(angles, ~np.isnan(angles))
    step = 2 * aperture / count / wavelength
    to_pixels = waves.pixel_matrix(len(light), step, math.ceil(reach)).astype(np.float32)
    return waves.on_pixels(light, to_pixels).astype(float) * (step**2 / light.mean(dtype=float))


def resized(kernel: np.ndarray, reach: int) -> np.ndarray:
    """Crop or pad a square kernel about its centre."""
    margin = reach - len(kernel) // 2
    return np.pad(kernel, margin) if margin >= 0 else kernel[-margin:margin, -margin:margin]


def reach_holding(kernel: np.ndarray, energy: float) -> int:
    """Return the reach of the smallest square that holds a share of the light."""
    offsets = np.abs(np.arange(len(kernel)) - len(kernel) // 2)
    held = np.bincount(np.maximum.outer(offsets, offsets).ravel(), kernel.ravel()).cumsum()
    if held[-1] < energy - 1e-9 and len(held) > FARTHEST:
        raise _too_wide()
    return min(int(np.searchsorted(held, energy - 1e-9)), len(held) - 1)


def stack(kernels: Sequence[np.ndarray], grid: np.ndarray, reach: int, name: str, **attrs: Any) -> xr.DataArray:
    """Return square kernels as a PSF of one size. ``attrs["energy"]`` is the least share of a band that it holds."""
    if reach > FARTHEST:
        raise _too_wide()
    require_room(len(kernels), reach)
    values = np.array([resized(kernel, reach) for kernel in kernels])
    held = values.sum(axis=(1, 2), keepdims=True)
    attrs = {"energy": min(1.0, float(held.min())), **attrs}
    return xr.DataArray(values / held, {"wavelength": grid}, ("wavelength", "y", "x"), name, attrs)


def require_room(count: int, reach: int) -> None:
    """Refuse a PSF that would not fit in a few gigabytes."""
    if count * (2 * reach + 1) ** 2 > _MOST_SAMPLES:
        raise ValueError(
            f"{count} kernels of {2 * reach + 1} pixels a side are more than {_MOST_SAMPLES} samples; "
            "choose fewer wavelengths or field points, or a larger pixel_pitch"
        )
