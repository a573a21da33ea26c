"""A cube as a file holds it, and the way from there to a labelled cube."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr
from xarray.backends import BackendArray
from xarray.core import indexing

from .._dispatch.elementwise import converted, in_slabs, packed
from ..light import LIGHT_ATTRS, recorded_power
from .files import reading

_BYTES_AT_ONCE = 1 << 25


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
    divisor: float | None = None
    ignore: float | None = None
    attrs: dict[str, Any] = field(default_factory=dict)
    finish: Callable[[np.ndarray], np.ndarray] | None = None
    """A last change to the whole, scaled (y, x, bands) array."""


def light_fields(cube: xr.DataArray) -> dict[str, Any]:
    """Return what a cube says of its light, as the text and numbers that any format can hold."""
    power = recorded_power(cube.attrs, cube.wavelength.values)
    fields = {"quantity": cube.attrs.get("quantity"), "illuminant_power": None if power is None else power.tolist()}
    return {name: value for name, value in fields.items() if value is not None}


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
                f"{self.path} has {size} bytes, but its header describes {claimed}; it is cut short, or that is wrong"
            )

    def __getitem__(self, key: Any) -> np.ndarray:
        return converted(np.asarray(np.memmap(self.path, self.dtype, "r", self.offset, self.shape, self.order)[key]))


class _Scaled(BackendArray):
    """Reads a part of a stored cube, as upright floats."""

    def __init__(self, stored: Stored, divisor: float, path: Path) -> None:
        kind = stored.values.dtype
        self.stored, self.divisor, self.path = stored, divisor, path
        self.shape = tuple(stored.values.shape[axis] for axis in stored.axes)
        self.dtype = np.dtype(np.float64 if kind.kind == "f" and kind.itemsize == 8 else np.float32)

    def __getitem__(self, key: Any) -> np.ndarray:
        return indexing.explicit_indexing_adapter(key, self.shape, indexing.IndexingSupport.BASIC, self.read)

    def read(self, key: tuple[Any, ...] = (slice(None),) * 3) -> np.ndarray:
        """Return a part, given by slices and whole numbers."""
        slices = [part if isinstance(part, slice) else slice(part, part + 1) for part in key]
        with reading(self.path, "a cube"):
            raw = np.asarray(self.stored.values[tuple(slices[self.stored.axes.index(axis)] for axis in range(3))])
        values = raw
        if raw.dtype != self.dtype or self.divisor != 1 or self.stored.ignore is not None:
            values = in_slabs(
                lambda part, out: np.divide(part, self.divisor, out=out, dtype=self.dtype), self.dtype, raw
            )
        if self.stored.ignore is not None:
            with np.errstate(over="ignore"):
                values[raw == self.stored.ignore] = np.nan
        return values.transpose(self.stored.axes)[tuple(slice(None) if isinstance(part, slice) else 0 for part in key)]


def default_divisor(dtype: np.dtype) -> float:
    """Return the stored value that means 1, where nothing else is known."""
    return float(np.iinfo(dtype).max) if dtype.kind == "u" else 1.0


def as_labelled(stored: Stored, path: Path, divisor: float | None) -> xr.DataArray:
    """Return the cube, unread if its format allows."""
    if 0 in stored.values.shape:
        raise ValueError(f"{path} holds an empty array of shape {stored.values.shape}; save it again")
    divisor = float(divisor or stored.divisor or default_divisor(stored.values.dtype))
    source = _Scaled(stored, divisor, path)
    data: Any
    if stored.finish is not None or isinstance(stored.values, np.ndarray):
        data = source.read() if stored.finish is None else stored.finish(source.read())
    else:
        data = indexing.MemoryCachedArray(indexing.LazilyIndexedArray(source))
    variable = xr.Variable(("y", "x", "wavelength"), data, stored.attrs | {"divisor": divisor})
    return xr.DataArray(variable, {"wavelength": ("wavelength", stored.grid, {"units": "nm"})})
