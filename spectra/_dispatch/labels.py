"""Taking labels off an array and putting them back."""

import numbers
from collections.abc import Hashable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import xarray as xr
from array_api_compat import array_namespace

from .arrays import Array, as_float, asarray_like, cast, lacks_float64, widened
from .blocks import constant_for
from .upstream import unchecked_data_array

SPATIAL = ("y", "x")


@dataclass(frozen=True)
class Bare:
    """A cube or image as kernels want it, with all that is needed to hand a result back in the caller's form."""

    data: Array
    """Float32 or float64, as (..., y, x, bands); a missing y or x has length 1."""
    name: str
    dtype: Any
    """The float type of results."""
    source: xr.DataArray | None
    axes: tuple[Hashable, ...]
    """The caller's name or number for each axis of `data`; None for those that were added."""
    home: Any = None
    """The device of results, if that has no float64 and so `data` is on the CPU."""

    @property
    def bands(self) -> int:
        """The length of the last axis."""
        return self.data.shape[-1]

    @property
    def attrs(self) -> dict[Any, Any]:
        """The attributes of a labelled source."""
        return {} if self.source is None else self.source.attrs

    @property
    def _given_axes(self) -> tuple[Any, ...]:
        return tuple(range(len(self.axes) - self.axes.count(None))) if self.source is None else self.source.dims

    def _as_given(self, data: Array) -> Array:
        data = cast(data, self.dtype)
        return data if self.home is None else (data.float() if data.itemsize == 8 else data).to(self.home)

    def restore(
        self,
        data: Array,
        *,
        dim: str | None = None,
        labels: Any = None,
        attrs: Mapping[Any, Any] | None = None,
    ) -> Any:
        """Return `data` in the caller's form. With `dim`, that replaces the last dimension, with `labels`."""
        present = [axis for axis in self.axes if axis is not None]
        if len(present) < len(self.axes):
            data = data[tuple(0 if axis is None else slice(None) for axis in self.axes)]
        data = self._as_given(_permuted(data, tuple(map(present.index, self._given_axes))))
        if self.source is None:
            return data
        if dim is None:
            result = self.source.copy(deep=False, data=data)
        else:
            taken = self.source.coords.variables.get(dim)
            if dim in self.axes[:-1] or (taken is not None and set(taken.dims) & set(self.axes[:-1])):
                raise ValueError(
                    f"{self.name} already has a {dim!r} over its pixels, and the result needs one; rename it"
                )
            dims = tuple(dim if name == self.axes[-1] else name for name in self.source.dims)
            coords, indexes = self._coords_along(self.axes[:-1], {} if labels is None else {dim: labels})
            result = unchecked_data_array(xr.Variable(dims, data), coords, indexes, self.source.name)
        result.attrs, result.encoding = dict(self.attrs if attrs is None else attrs), {}
        return result

    def restore_per_image(self, values: Mapping[str, Array], attrs: Mapping[str, Any] | None = None) -> Any:
        """Return arrays that have lost y, x and the bands: as a Dataset if the source was labelled, else a dict."""
        values = {name: self._as_given(value) for name, value in values.items()}
        if self.source is None:
            return {name: value[()] if isinstance(value, np.ndarray) else value for name, value in values.items()}
        dims = self.axes[:-3]
        variables = {name: xr.Variable(dims, value) for name, value in values.items()}
        has_coords = len(self.source.coords.variables) > 1  # beside the wavelengths
        result = xr.Dataset(variables, xr.Coordinates(*self._coords_along(dims, {})) if has_coords else None, attrs)
        return result.transpose(*(dim for dim in self.source.dims if dim in dims)) if len(dims) > 1 else result

    def _coords_along(self, dims: tuple[Hashable, ...], new: Mapping[Hashable, Any]) -> tuple[Any, Any]:
        """Return the variables and indexes of the source's coordinates along some dimensions, and of new ones."""
        assert self.source is not None
        variables = {
            name: variable.copy(deep=False)
            for name, variable in self.source.coords.variables.items()
            if set(variable.dims) <= set(dims) and name not in new
        }
        indexes = (
            {name: index for name, index in self.source.xindexes.items() if name in variables} if variables else {}
        )
        for name, labels in new.items():
            indexes[name] = xr.indexes.PandasIndex(labels, name)
            variables |= indexes[name].create_variables()
        return variables, indexes

    def per_pixel(self, value: Any, name: str) -> Array:
        """Return a number, or an array over some of the pixel axes, so that it broadcasts to (..., y, x, 1)."""
        if isinstance(value, numbers.Real):
            return constant_for(np.full((1,) * self.data.ndim, value), self.data)
        pixel_axes = [axis for axis in self._given_axes if axis != self.axes[-1]]
        own_axes = tuple(pixel_axes)
        if isinstance(value, xr.DataArray):
            own_axes = value.dims
            if self.source is not None:
                require_same_labels(self.source, self.name, value, name, own_axes)
            value = value.data
        elif (
            np.ndim(value) == len(self._given_axes)
            and np.shape(value)[band := self._given_axes.index(self.axes[-1])] == 1
        ):
            value = as_float(value, name)[(*[slice(None)] * band, 0, ...)]
        value = as_float(value, name)
        own_axes = own_axes if value.ndim else ()
        sizes = {axis: self.data.shape[self.axes.index(axis)] for axis in pixel_axes}
        if len(own_axes) != value.ndim or any(
            axis not in sizes or size not in (1, sizes[axis]) for axis, size in zip(own_axes, value.shape, strict=True)
        ):
            raise ValueError(
                f"{name} has shape {tuple(value.shape)}, which does not fit the pixels of {self.name}, "
                f"{tuple(sizes.values())}; pass a number, or all those axes, of length 1 where it is constant"
            )
        return asarray_like(_arranged(value, own_axes, self.axes), self.data)


def require_same_labels(
    first: xr.DataArray, first_name: str, second: xr.DataArray, second_name: str, dims: Iterable[Hashable]
) -> None:
    """Refuse two arrays that both label one of `dims`, but differently."""
    for dim in dims:
        ours, theirs = (array.coords.variables.get(dim) for array in (first, second))
        if ours is not None and theirs is not None and not ours.equals(theirs):
            raise ValueError(
                f"{first_name} and {second_name} have different {dim!r} coordinates; align them, as with .sel"
            )


def _permuted(data: Array, order: tuple[int, ...]) -> Array:
    return data if order == tuple(range(data.ndim)) else array_namespace(data).permute_dims(data, order)


def _arranged(data: Array, given: tuple[Hashable, ...], wanted: tuple[Hashable, ...]) -> Array:
    """Return `data` with its axes in the wanted order, and of length 1 where it has none."""
    data = _permuted(data, tuple(given.index(axis) for axis in wanted if axis in given))
    if len(given) == len(wanted):
        return data
    return data[tuple(slice(None) if axis in given else None for axis in wanted)]


def unlabel(array: Any, axis: int = -1, *, name: str = "cube", dim: str = "wavelength") -> Bare:
    """Strip a labelled or bare array, whose bands lie along `dim` or `axis`."""
    source = array if isinstance(array, xr.DataArray) else None
    array, home = (array.cpu(), array.device) if lacks_float64(array) else (array, None)
    data = as_float(array if source is None else source.data, name)
    given: tuple[Hashable, ...]
    if source is not None:
        given = source.dims
        if dim not in given:
            remedy = "label it with spectra.as_cube(array, wavelengths), or " if dim == "wavelength" else ""
            raise ValueError(f"{name} has dimensions {given} and none is {dim!r}; {remedy}rename one")
        # Sorted, so that nothing depends on the order in which the caller keeps them.
        others = sorted((other for other in given if other not in (*SPATIAL, dim)), key=str)
        axes = (*others, *(side if side in given else None for side in SPATIAL), dim)
    else:
        given = tuple(range(data.ndim))
        if not isinstance(axis, numbers.Integral) or not -data.ndim <= axis < data.ndim:
            raise ValueError(f"{name} has shape {tuple(data.shape)}, so axis={axis} cannot be its {dim} axis")
        others = [other for other in given if other != given[axis]]
        axes = (*[None] * (2 - len(others)), *others, given[axis])
    if 0 in data.shape:
        raise ValueError(f"{name} is empty, with shape {tuple(data.shape)}; check how it was sliced")
    return Bare(widened(_arranged(data, given, axes)), name, data.dtype, source, axes, home)
