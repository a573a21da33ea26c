"""From a real camera's counts to reflectance."""

from typing import Any

import xarray as xr
from array_api_compat import array_namespace, is_dask_array

from .._dispatch.arrays import Array, ArrayT, asarray_like, to_host
from .._dispatch.blocks import constant_for, map_pixels
from .._dispatch.labels import Bare, require_same_labels, unlabel
from .._kernels.linear import relative
from . import _grids
from .light import LIGHT_ATTRS


def _require_one_scale(cube: Bare, values: Any, name: str) -> None:
    """Refuse a reference in counts beside a cube that was scaled as it was opened."""
    ours, theirs = cube.attrs.get("divisor"), getattr(values, "attrs", {}).get("divisor")
    if ours and ours != 1 and not theirs:
        theirs = 1 if to_host(values.data if isinstance(values, xr.DataArray) else values).max() >= 1 else ours
    if ours and theirs and ours != theirs:
        raise ValueError(
            f"cube was divided by {ours:g} when opened, but {name} by {theirs:g}; open them all with divisor=1"
        )


def _require_same_width(cube: Bare, reference: Bare) -> None:
    """Refuse a reference from other columns of the sensor, whose light and sensitivity are not the cube's."""
    ours, theirs = cube.data.shape[-2], reference.data.shape[-2]
    if theirs not in (1, ours) and cube.axes[-2] is not None:
        raise ValueError(
            f"{reference.name} is {theirs} pixels wide but cube is {ours}, and the widths must agree; cut or bin it to "
            "the cube's columns or, if the light is even across it, pass its mean over x"
        )
    if theirs > 1 and cube.source is not None and reference.source is not None:
        require_same_labels(cube.source, "cube", reference.source, reference.name, ["x"])


def _reference(cube: Bare, values: Any, name: str, axis: int) -> Array:
    """Return a reference that broadcasts to the cube. Another number of lines is averaged over."""
    _require_one_scale(cube, values, name)
    if getattr(values, "ndim", 0) == 0 and not isinstance(values, list | tuple):
        return cube.per_pixel(float(values), name)
    reference = unlabel(values, axis if getattr(values, "ndim", 1) > 1 else -1, name=name)
    _grids.require_bands(reference, cube.bands, "cube")
    if cube.source is not None and reference.source is not None:
        _grids.require_same(
            _grids.labelled_grid(cube.source, "cube"), "cube", _grids.labelled_grid(reference.source, name), name
        )
    if reference.data.ndim > 3:
        raise ValueError(f"{name} has shape {tuple(values.shape)}; pass one frame or spectrum, such as their mean")
    _require_same_width(cube, reference)
    data = (
        asarray_like(reference.data, cube.data)
        if is_dask_array(reference.data)
        else constant_for(reference.data, cube.data)
    )
    for side in (-3, -2):
        data = (
            data
            if data.shape[side] == cube.data.shape[side]
            else array_namespace(data).mean(data, axis=side, keepdims=True)
        )
    return data[(*[None] * (cube.data.ndim - 3), ...)]


def _ratio(counts: Array, white: Array, dark: Array) -> Array:
    return relative(counts, dark, white - dark)


def calibrate(cube: ArrayT, white: Any, dark: Any = 0.0, *, axis: int = -1) -> ArrayT:
    """Turn raw counts into reflectance: ``(cube − dark) / (white − dark)``.

    Parameters
    ----------
    cube : DataArray or array
    white, dark : DataArray, array or float
        Counts from a white standard and with the lens covered, at the cube's exposure: frames, single spectra or
        numbers. A frame must be as wide as the cube. If it has a different number of rows, as from a line scanner, its
        rows are averaged.
    axis : int
        For plain arrays: the axis that holds the bands.

    Returns
    -------
    DataArray or array
        Relative to the standard, and not clipped. Where white is no brighter than dark, it is masked (NaN).

    Examples
    --------
    >>> import numpy as np, spectra
    >>> spectra.calibrate(np.array([600, 300, 90], np.uint16), white=[1100, 500, 100], dark=100)
    array([0.5, 0.5, nan], dtype=float32)
    """
    bare = unlabel(cube, axis)
    data = map_pixels(_ratio, bare.data, _reference(bare, white, "white", axis), _reference(bare, dark, "dark", axis))
    attrs = {key: value for key, value in bare.attrs.items() if key not in (*LIGHT_ATTRS, "divisor", "norm_factor")}
    return bare.restore(data, attrs=attrs | {"quantity": "reflectance"})
