"""A cube as a file holds it, and the way from there to a labelled cube."""

import contextlib
import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr

from .._dispatch.elementwise import converted, in_slabs, packed
from .._dispatch.upstream import ReadOnDemand
from .._scenes.unused_bits import GuessedDivisor
from ..cubes.light import LIGHT_ATTRS, recorded_power
from .files import reading

_BYTES_AT_ONCE = 1 << 25
_MASKS = ("_FillValue", "missing_value", "Data_Ignore_Value", "nodata", "NoData", "no_data")

CF_ATTRS = (*_MASKS, "scale_factor", "add_offset", "Scale_Factor", "valid_range", "valid_min", "valid_max")
"""The attributes that `declared_scale` reads."""


@dataclass(frozen=True)
class Request:
    """The keywords of `open_cube` that say how to understand a file."""

    wavelengths: Any = None
    variable: str | None = None
    axis: int | None = None


@dataclass(frozen=True)
class Stored:
    """What a reader returns."""

    values: Any
    """An array, or anything picklable with a `shape` and `dtype` that reads what it is sliced for."""
    axes: tuple[int, ...]
    """The stored axes of y, x and the bands."""
    grid: np.ndarray
    """The wavelengths of the bands that are kept, in the stored order."""
    divisor: float | None = None
    ignore: tuple[float, ...] = ()
    """Stored values that mean that nothing is known."""
    attrs: dict[str, Any] = field(default_factory=dict)
    finish: Callable[[np.ndarray], np.ndarray] | None = None
    """A last change to the whole, scaled (y, x, bands) array."""
    valid: tuple[float, float] | None = None
    """The range of stored values, outside which nothing is known."""
    gain: Any = None
    offset: Any = 0.0
    """With a gain, the values are ``(stored * gain + offset) / divisor``. Each is a number, or one for each band."""
    bands: np.ndarray | None = None
    """The stored bands to keep, if not all."""
    widths: np.ndarray | None = None
    """Each stored band's full width at half maximum, in nm."""


def light_fields(cube: xr.DataArray) -> dict[str, Any]:
    """Return what a cube says of its light, as the text and numbers that any format can hold."""
    power = recorded_power(cube.attrs, cube.wavelength.values)
    fields = {"quantity": cube.attrs.get("quantity"), "illuminant_power": None if power is None else power.tolist()}
    return {name: value for name, value in fields.items() if value is not None}


def width_fields(cube: xr.DataArray) -> dict[str, Any]:
    """Return the widths of a cube's bands, if it has them."""
    return {"fwhm": cube.fwhm.values.tolist()} if "fwhm" in cube.wavelength.coords and cube.fwhm.ndim else {}


def light_attrs(fields: dict[str, Any], grid: np.ndarray) -> dict[str, Any]:
    """Return the attributes that `light_fields` stand for."""
    if (
        fields.get("illuminant_power") is not None
        and (power := np.array(fields["illuminant_power"], float).ravel()).size == grid.size
    ):
        return dict(zip(LIGHT_ATTRS, ("radiance", "a saved spectrum", grid, power), strict=True))
    return {"quantity": fields["quantity"]} if fields.get("quantity") else {}


def band_planes(cube: np.ndarray) -> Iterator[np.ndarray]:
    """Yield each band of a (y, x, bands) array, packed. Several are taken in one pass, but never much memory."""
    count = max(1, _BYTES_AT_ONCE // cube[..., 0].nbytes)
    for first in range(0, cube.shape[-1], count):
        yield from packed(cube[..., first : first + count].transpose(2, 0, 1))


def upright(band_axis: int) -> tuple[int, ...]:
    """Return the axes of a file that keeps y before x."""
    return (*(axis for axis in range(3) if axis != band_axis), band_axis)


@dataclass(frozen=True)
class Mapped:
    """Raw numbers in a file, mapped into memory only while they are read."""

    path: Path
    shape: tuple[int, ...]
    dtype: np.dtype
    offset: int = 0
    order: Any = "C"

    def __post_init__(self) -> None:
        claimed = self.offset + math.prod(self.shape) * self.dtype.itemsize
        if claimed > (size := self.path.stat().st_size):
            raise ValueError(
                f"{self.path} has {size} bytes, but its header describes {claimed}; the file is cut short, or "
                "the header is wrong"
            )

    def __getitem__(self, key: Any) -> np.ndarray:
        return converted(np.asarray(np.memmap(self.path, self.dtype, "r", self.offset, self.shape, self.order)[key]))


class _Scaled(ReadOnDemand):
    """Reads a part of a stored cube, as upright floats."""

    def __init__(self, stored: Stored, bands: np.ndarray, divisor: float, path: Path) -> None:
        kind = stored.values.dtype
        self.stored, self.bands, self.divisor, self.path = stored, bands, divisor, path
        self.shape = (*(stored.values.shape[axis] for axis in stored.axes[:2]), bands.size)
        self.dtype = np.dtype(np.float64 if kind.kind == "f" and kind.itemsize == 8 else np.float32)

    def read(self, key: tuple[Any, ...] = (slice(None),) * 3) -> np.ndarray:
        """Return a part, given by slices and whole numbers."""
        slices = [part if isinstance(part, slice) else slice(part, part + 1) for part in key]
        bands, axes = self.bands[slices[2]], self.stored.axes
        are_even = bands.size > 1 and (step := bands[1] - bands[0]) > 0 and (np.diff(bands) == step).all()
        first = int(bands.min()) if bands.size else 0
        slices[2] = slice(first, int(bands.max(initial=-1)) + 1, int(step) if are_even else 1)
        with reading(self.path, "a cube"):
            raw = np.asarray(self.stored.values[tuple(slices[axes.index(axis)] for axis in range(3))])
        raw = raw.transpose(axes) if are_even or bands.size < 2 else raw.take(bands - first, axes[2]).transpose(axes)
        return self._scaled(raw, bands)[tuple(slice(None) if isinstance(part, slice) else 0 for part in key)]

    def _scaled(self, raw: np.ndarray, bands: np.ndarray) -> np.ndarray:
        stored = self.stored
        is_plain = stored.gain is None and not stored.ignore and not stored.valid
        if is_plain and raw.dtype == self.dtype and self.divisor == 1:
            return raw
        if stored.gain is None:
            values = in_slabs(
                lambda part, out: np.divide(part, self.divisor, out=out, dtype=self.dtype), self.dtype, raw
            )
        else:
            count = stored.values.shape[stored.axes[2]]
            gain, offset = (np.broadcast_to(part, count)[bands] / self.divisor for part in (stored.gain, stored.offset))
            values = in_slabs(lambda part, a, b, out: np.add(part * a, b, out=out), self.dtype, raw, gain, offset)
        with np.errstate(over="ignore"):
            for value in stored.ignore:
                values[raw == value] = np.nan
            if stored.valid:
                values[(raw < stored.valid[0]) | (raw > stored.valid[1])] = np.nan
        return values


def declared_scale(attrs: Mapping[Any, Any]) -> dict[str, Any]:
    """Return what an array's attributes say that its numbers mean, by the CF conventions, as fields of `Stored`."""
    said = {name: np.ravel(attrs[name]) for name in CF_ATTRS if name in attrs}
    for name, values in said.items():
        if values.dtype.kind in "SUO":  # some programs write every attribute as text
            with contextlib.suppress(ValueError, TypeError):
                said[name] = values.astype(float)
    said = {name: values for name, values in said.items() if values.size and values.dtype.kind in "fiu"}
    found: dict[str, Any] = {"ignore": tuple(v for name in _MASKS for v in np.array(said.get(name, [])).tolist())}
    if said.keys() & {"scale_factor", "add_offset"}:
        found |= {"gain": said.get("scale_factor", 1.0), "offset": said.get("add_offset", 0.0), "divisor": 1.0}
    elif said.keys() >= {"Scale_Factor", "Data_Ignore_Value"} and said["Scale_Factor"][0] > 0:  # NEON's, which divides
        found["divisor"] = float(said["Scale_Factor"][0])
    if said.keys() & {"valid_range", "valid_min", "valid_max"}:
        limits = said.get("valid_range", np.array([-np.inf, np.inf]))
        found["valid"] = float(said.get("valid_min", limits)[0]), float(said.get("valid_max", limits)[-1])
    return found


def default_divisor(dtype: np.dtype) -> float:
    """Return the stored value that means 1, where nothing else is known."""
    return float(np.iinfo(dtype).max) if dtype.kind == "u" else 1.0


def usual_divisor(dtype: np.dtype) -> float:
    """Return the `default_divisor` for a cube, marked as a guess if it is not 1."""
    return GuessedDivisor(default_divisor(dtype)) if dtype.kind == "u" else 1.0


def as_labelled(stored: Stored, path: Path, divisor: float | None) -> xr.DataArray:
    """Return the cube, unread if its format allows."""
    if 0 in stored.values.shape:
        raise ValueError(f"{path} holds an empty array of shape {stored.values.shape}; save it again")
    divisor = float(divisor) if divisor else stored.divisor or usual_divisor(stored.values.dtype)
    divisor = divisor if isinstance(divisor, GuessedDivisor) else float(divisor)
    order = np.arange(stored.grid.size) if (np.diff(stored.grid) < 0).all() else np.argsort(stored.grid)
    bands = order if stored.bands is None else stored.bands[order]
    if {np.size(stored.gain), np.size(stored.offset)} - {1, stored.values.shape[stored.axes[2]]}:
        raise ValueError(f"{path} has neither one scale and offset nor one for each band; save it with those applied")
    source = _Scaled(stored, bands, float(divisor), path)
    data: Any
    if stored.finish is not None or isinstance(stored.values, np.ndarray):
        data = source.read() if stored.finish is None else stored.finish(source.read())
    else:
        data = source.as_data()
    variable = xr.Variable(("y", "x", "wavelength"), data, stored.attrs | {"divisor": divisor})
    coords = {"wavelength": ("wavelength", stored.grid[order], {"units": "nm"})}
    if stored.widths is not None and stored.widths.size == stored.values.shape[stored.axes[2]]:
        coords["fwhm"] = ("wavelength", stored.widths[bands], {"units": "nm"})
    return xr.DataArray(variable, coords)
