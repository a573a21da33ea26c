"""PSFs that Zemax exports as text."""

import re
from pathlib import Path

import numpy as np
import xarray as xr

from .._base import _checks
from .cells import number
from .files import blaming, reading
from .text import decoded_text

_NUMBER = r"(\d{1,20}(?:[.,]\d*)?(?:E[-+]?\d+)?)"
_MOST_PIXELS_A_SIDE = 8192


def _binning(samples: int, centre: int, ratio: float) -> np.ndarray:
    """Return the (pixels, samples) shares, for pixels `ratio` samples wide with the middle one on `centre`."""
    extent = (max(centre, samples - 1 - centre) + 0.5) / ratio
    if 2 * extent > _MOST_PIXELS_A_SIDE:
        raise ValueError(
            f"it spans {2 * extent:.0f} pixels, and the limit is {_MOST_PIXELS_A_SIDE}; pass a larger pixel_pitch"
        )
    reach = int(np.ceil(extent - 0.5))
    pixels, places = np.arange(-reach, reach + 1)[:, None] * ratio, np.arange(samples) - centre
    return (np.minimum(pixels + ratio / 2, places + 0.5) - np.maximum(pixels - ratio / 2, places - 0.5)).clip(0)


def read_zemax(path: Path, pixel_pitch: float | None) -> xr.DataArray:
    """Return one (y, x) kernel, with its wavelength unless it is for a range of them."""
    text = decoded_text(path)
    with reading(path, "a Zemax listing of a PSF"):
        found = [
            re.search(pattern, text)
            for pattern in (
                rf"spacing is {_NUMBER}",
                r"Center point is\D*(\d+)\D+(\d+)",
                rf"{_NUMBER}(?: to {_NUMBER})? \S*m at",
            )
        ]
        spacing, centre, span = (match.groups() if match else () for match in found)
        rows = [
            values
            for line in text.splitlines()
            if len(values := list(map(number, line.split()))) > 1 and None not in values
        ]
        # The listing begins with the highest y, but counts rows from the lowest.
        kernel, step = np.array(rows[::-1], float), float(spacing[0].replace(",", "."))
        if kernel.ndim != 2 or kernel.shape[0] != kernel.shape[1]:
            raise ValueError(f"its grid of numbers has the shape {kernel.shape}")
        middle = [int(place) - 1 for place in centre]
        _checks.number(step, "its spacing", 1e-6, 1e6)
        if not all(0 <= place < size for place, size in zip(middle, kernel.shape, strict=True)):
            raise ValueError(f"its centre {centre} lies outside its {kernel.shape} samples")
        ends = {1000 * float(end.replace(",", ".")) for end in span if end}
    if pixel_pitch is not None or middle != [size // 2 for size in kernel.shape]:
        with blaming(path):
            down, across = (_binning(len(kernel), at, (pixel_pitch or step) / step) for at in middle)
        kernel = down @ kernel @ across.T
    psf = xr.DataArray(kernel, dims=("y", "x"), attrs={"pixel_pitch": pixel_pitch or step})
    return psf.expand_dims(wavelength=list(ends)) if len(ends) == 1 else psf
