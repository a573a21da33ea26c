"""PSFs that Zemax exports as text."""

import re
from pathlib import Path

import numpy as np
import xarray as xr

from .files import reading
from .text_tables import number, read_text

_NUMBER = r"(\d+[.,]?\d*(?:E[-+]?\d+)?)"


def _binning(samples: int, centre: int, ratio: float) -> np.ndarray:
    """Return the (pixels, samples) shares, for pixels `ratio` samples wide with the middle one on `centre`."""
    reach = int(np.ceil((max(centre, samples - 1 - centre) + 0.5) / ratio - 0.5))
    pixels, places = np.arange(-reach, reach + 1)[:, None] * ratio, np.arange(samples) - centre
    return (np.minimum(pixels + ratio / 2, places + 0.5) - np.maximum(pixels - ratio / 2, places - 0.5)).clip(0)


def read_zemax(path: Path, pixel_pitch: float | None) -> xr.DataArray:
    """Return one (y, x) kernel, with its wavelength unless it is for a range of them."""
    text = read_text(path)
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
        ends = {1000 * float(end.replace(",", ".")) for end in span if end}
    if pixel_pitch is not None or middle != [size // 2 for size in kernel.shape]:
        down, across = (
            _binning(size, at, (pixel_pitch or step) / step) for size, at in zip(kernel.shape, middle, strict=True)
        )
        kernel = down @ kernel @ across.T
    psf = xr.DataArray(kernel, dims=("y", "x"), attrs={"pixel_pitch": pixel_pitch or step})
    return psf.expand_dims(wavelength=list(ends)) if len(ends) == 1 else psf
