"""Small copies of one scene's cubes, which travel with the results so that a report can show them.

They are packed into one attribute. As variables, their dimensions would spoil ``results.to_dataframe()``.
"""

import io
import math
from collections.abc import Mapping

import numpy as np
import xarray as xr

from .._dispatch.arrays import to_host
from ..cubes import as_cube
from ..light import LIGHT_ATTRS

_MOST_SAMPLES = 1_000_000


def thinned(cube: xr.DataArray) -> xr.DataArray:
    """Return every n-th row and column of a (y, x, wavelength) cube, in host memory."""
    step = math.ceil(math.sqrt(cube.size / _MOST_SAMPLES))
    small = cube[::step, ::step]
    return small.copy(data=np.array(to_host(small.data)))


def pack(cubes: Mapping[str, xr.DataArray]) -> np.ndarray:
    """Return the cubes, of which the first is the scene, as bytes that netCDF can store."""
    scene = next(iter(cubes.values()))
    peak = np.abs(scene.values[np.isfinite(scene.values)]).max(initial=0) or 1.0
    stack = np.stack([cube.values for cube in cubes.values()])
    light = {key: scene.attrs[key] for key in LIGHT_ATTRS if key in scene.attrs}
    file = io.BytesIO()
    with np.errstate(over="ignore"):
        halves = (stack * (256 / peak)).astype(np.float16)  # mid-range, so that dark samples keep their digits
    np.savez(file, names=list(cubes), cubes=halves, unit=peak / 256, wavelengths=scene.wavelength.values, **light)
    return np.frombuffer(file.getvalue(), np.int8)


def unpack(results: xr.Dataset) -> dict[str, xr.DataArray]:
    """Return the cubes that results carry, if any."""
    if "preview" not in results.attrs:
        return {}
    with np.load(io.BytesIO(np.asarray(results.attrs["preview"], np.int8).tobytes())) as arrays:
        light = {key: arrays[key].tolist() for key in LIGHT_ATTRS if key in arrays}
        cubes = arrays["cubes"].astype(np.float32) * np.float32(arrays["unit"])
        labelled = [as_cube(cube, arrays["wavelengths"]).assign_attrs(light) for cube in cubes]
        return dict(zip(arrays["names"].tolist(), labelled, strict=True))
