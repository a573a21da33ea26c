"""Bringing a spectral response to a cube's bands."""

from typing import Any

import numpy as np
import xarray as xr

from .._base.messages import advice
from .._dispatch.arrays import Array, asarray_like, host_constant, needs_gradient
from .._dispatch.labels import Bare
from ..cubes import _grids

AVERAGED = {"sampling": "average"}
"""The attributes of a response that is to be averaged over a cube's bands, and not interpolated at their centres."""
_WORST_SAMPLING = 2.0  # the factor by which sampling may change a channel's sensitivity
_EXTENDED_SPAN = 200.0, 2500.0  # nm


def checked_response(response: Any) -> tuple[Array, np.ndarray | None]:
    """Return a response as a (bands, channels) table, with its wavelengths if it has any."""
    grid = None
    if isinstance(response, str):
        raise ValueError(f"response is the text {response!r}; pass spectra.open_response({response!r})")
    if isinstance(response, xr.DataArray):
        if set(response.dims) != {"wavelength", "channel"}:
            raise ValueError(f"response has dimensions {response.dims}; it needs 'wavelength' and 'channel'")
        grid = _grids.labelled_grid(response, "response")
        response = response.data if response.dims[0] == "wavelength" else response.data.T
    table = response if needs_gradient(response) else host_constant(response, "response")
    if table.ndim != 2 or 0 in table.shape:
        raise ValueError(f"response has shape {tuple(table.shape)}; pass it as (bands, channels)")
    if not table.any():
        raise ValueError("response is zero everywhere; pass one that sees some light")
    return table, grid


def is_averaged(response: Any) -> bool:
    """Tell whether a response has the attributes `AVERAGED`."""
    return isinstance(response, xr.DataArray) and str(response.attrs.get("sampling")) == AVERAGED["sampling"]


def channel_labels(response: Any) -> Any:
    """Return the names of a response's channels, if it has any."""
    return response.indexes.get("channel") if isinstance(response, xr.DataArray) else None


def extend_response(response: xr.DataArray) -> xr.DataArray:
    """Return a response that is zero outside its measured wavelengths, from 200 to 2,500 nm.

    Use it to photograph a cube that reaches the near infrared with an ordinary RGB camera, whose filter blocks that
    light. It is wrong for a sensor that still sees light where its measurements end.

    Parameters
    ----------
    response : DataArray
        Over ``wavelength`` and ``channel``, as from `open_response`.

    Examples
    --------
    >>> import spectra
    >>> response = spectra.extend_response(spectra.open_response("Nikon D810"))
    >>> spectra.Camera(response).weights("400:100:1000").any(axis=1)
    array([ True,  True,  True,  True, False, False, False])
    """
    grid = checked_response(response)[1]
    if grid is None:
        raise TypeError(f"response is a {type(response).__name__} with no wavelengths; pass one from open_response")
    # A zero right beside each end, so that interpolation invents no slope down to the far one.
    (low, high), step = _EXTENDED_SPAN, 10 * _grids.TOLERANCE
    below = [low, grid.min() - step] if grid.min() > low + 2 * step else []
    above = [grid.max() + step, high] if grid.max() < high - 2 * step else []
    return response.reindex(wavelength=np.sort([*below, *grid, *above]), fill_value=0)


def shared_grid(cube: Bare, response: Any, wavelengths: Any = None) -> np.ndarray | None:
    """Return a cube's wavelengths. A bare cube that is given none must lie on the response's bands."""
    grid = _grids.grid_of(cube, wavelengths)
    if grid is None:
        table, grid = checked_response(response)
        if grid is not None and cube.bands != grid.size:
            other_axis = ", or name its band axis with axis=" if grid.size in cube.data.shape else ""
            raise ValueError(
                f"{cube.name} has {cube.bands} bands but response has {grid.size}; pass the cube's band centres as "
                f"wavelengths={other_axis}"
            )
        _grids.require_bands(cube, table.shape[0], f"response, of shape {tuple(table.shape)},")
    return grid


def _require_sampled(table: np.ndarray, source: np.ndarray, sampled: np.ndarray, grid: np.ndarray) -> None:
    if grid.size == 1:
        return
    (source_begin, source_end), (begin, end) = _grids.edges(source), _grids.edges(grid)
    inside = np.maximum(np.minimum(source_end, end.max()) - np.maximum(source_begin, begin.min()), 0)
    true, seen = inside @ np.abs(table), (end - begin) @ np.abs(sampled)
    matters = true > 0.05 * ((source_end - source_begin) @ np.abs(table))
    missed = matters & ((seen > _WORST_SAMPLING * true) | (true > _WORST_SAMPLING * seen))
    if missed.any():
        channel = missed.argmax()
        raise ValueError(
            f"channel {channel} of the response has a passband too narrow for {_grids.describe(grid)}, which would "
            f"see {seen[channel] / true[channel]:.0%} of its light; use a finer cube, or average the response with "
            "spectra.resample(response, cube.wavelength, method='average')"
        )


def band_weights(response: Any, grid: np.ndarray | None) -> Array:
    """Return the (bands, channels) matrix that projects spectra on `grid`: the response times the band widths."""
    table, source = checked_response(response)
    if grid is None:
        return table
    if source is None and table.shape[0] != grid.size:
        raise ValueError(
            f"response has shape {tuple(table.shape)} but the cube is on {_grids.describe(grid)}; pass it as "
            "(bands, channels) on the cube's bands, or as a DataArray with its own wavelengths"
        )
    if source is not None and not _grids.same(source, grid):
        blind = "if the camera is blind elsewhere, extend it with zeros: "
        how = advice("spectra.extend_response(response)", "--extend-response")
        _grids.require_cover(source, "response", grid, blind + how)
        if is_averaged(response):
            sampled = _grids.resampling_matrix(source, grid, "average").T @ table
        else:
            _require_sampled(table, source, sampled := _grids.interpolated(table, source, grid), grid)
        table = sampled
    return table * asarray_like(_grids.relative_widths(grid)[:, None], table)
