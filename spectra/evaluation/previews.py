"""Small copies of one scene's cubes, which travel with the results so that a report can show them.

They are packed into one attribute. As variables, their dimensions would spoil ``results.to_dataframe()``.
"""

import io
import math
from collections.abc import Mapping
from typing import Any

import numpy as np
import xarray as xr

from .._dispatch.arrays import to_host
from ..cubes.cube import as_cube
from ..cubes.light import LIGHT_ATTRS
from .conditions import Condition

Preview = dict[str, Any]
"""One model's arrays by name, as docs/formats.md lists them; empty if it has no pictures."""

_MOST_SAMPLES = 1_000_000


def thinning(cube: xr.DataArray) -> int:
    """Return the step between the pixels that a small copy keeps."""
    return math.ceil(math.sqrt(cube.size / _MOST_SAMPLES))


def thinned(cube: xr.DataArray) -> xr.DataArray:
    """Return a small copy."""
    small = cube[:: thinning(cube), :: thinning(cube)]
    return small.copy(data=np.array(to_host(small.data)))


def collect(
    cubes: dict[str, xr.DataArray], label: str, condition: Condition, truth: xr.DataArray, estimate: xr.DataArray
) -> None:
    """Add to `cubes` the scene and estimate of the first plain condition, and then the first metamer."""
    if not cubes and not condition.is_metamer:
        cubes |= {"scene": thinned(truth), "estimate": thinned(estimate)}
    elif len(cubes) == 2 and condition.is_metamer and not condition.camera:
        cubes[label] = thinned(truth)


def as_bytes(arrays: Preview) -> bytes:
    """Return arrays as an .npz archive."""
    file = io.BytesIO()
    np.savez(file, allow_pickle=False, **arrays)
    return file.getvalue()


def from_bytes(archive: bytes) -> Preview:
    """Undo `as_bytes`."""
    with np.load(io.BytesIO(archive)) as arrays:
        return dict(arrays)


def pack(cubes: Mapping[str, xr.DataArray], separability: xr.DataArray | None = None) -> Preview:
    """Return the cubes, of which the first is the scene, and its map of separability, as compact arrays."""
    if not cubes:
        return {}
    scene = next(iter(cubes.values()))
    peak = np.abs(scene.values[np.isfinite(scene.values)]).max(initial=0) or 1.0
    stack = np.stack([cube.values for cube in cubes.values()])
    light = {key: scene.attrs[key] for key in LIGHT_ATTRS if key in scene.attrs}
    with np.errstate(over="ignore"):
        halves = (stack * (256 / peak)).astype(np.float16)  # mid-range, so that dark samples keep their digits
    extras = light if separability is None else light | {"separability": thinned(separability).values}
    return {"names": list(cubes), "cubes": halves, "unit": peak / 256, "wavelengths": scene.wavelength.values} | extras


def as_attribute(by_model: Mapping[str, Preview]) -> np.ndarray:
    """Return the previews of several models as the bytes of one archive."""
    arrays = {f"{index}.{key}": array for index, own in enumerate(by_model.values()) for key, array in own.items()}
    return np.frombuffer(as_bytes({"models": list(by_model)} | arrays), np.int8)  # netCDF 3 has no unsigned bytes


def _arrays_of(results: xr.Dataset) -> Preview:
    arrays = from_bytes(np.asarray(results.attrs["preview"], np.int8).tobytes()) if "preview" in results.attrs else {}
    if (own := results.model.item()) not in (models := list(arrays.get("models", ()))):
        return {}
    index = models.index(own)
    if f"model_{index}" in arrays:  # in format version 1, each model has an archive of its own
        return from_bytes(arrays[f"model_{index}"].tobytes())
    return {key.partition(".")[2]: array for key, array in arrays.items() if key.startswith(f"{index}.")}


def unpack_separability(results: xr.Dataset) -> xr.DataArray | None:
    """Return the map of separability that the results of one model carry, if any."""
    values = _arrays_of(results).get("separability")
    return None if values is None else xr.DataArray(values, dims=("y", "x"))


def unpack(results: xr.Dataset) -> dict[str, xr.DataArray]:
    """Return the cubes that the results of one model carry, if any."""
    if not (arrays := _arrays_of(results)):
        return {}
    light = {key: arrays[key].tolist() for key in LIGHT_ATTRS if key in arrays}
    cubes = arrays["cubes"].astype(np.float32) * np.float32(arrays["unit"])
    labelled = [as_cube(cube, arrays["wavelengths"]).assign_attrs(light) for cube in cubes]
    return dict(zip(arrays["names"].tolist(), labelled, strict=True))
