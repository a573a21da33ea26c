"""Estimating an RGB camera's curves from a chart or a colour matrix, under a prior from the measured cameras."""

from typing import Any, NamedTuple

import numpy as np
import xarray as xr
from scipy.linalg import solve_triangular
from scipy.optimize import nnls

from .._dispatch.arrays import host_constant
from .._dispatch.labels import unlabel
from ..cubes import _grids, _tables
from ..cubes.light import band_power, power_where_seen, refuse_radiance
from ..io.measured_cameras import measured_cameras, rgb_response

COLOUR_ERROR = 0.04
"""The relative standard deviation that `response_from_matrix` leaves in white-balanced values of ordinary surfaces.

It was measured with LibRaw's matrices for 46 of the measured cameras, with each one's make left out of the prior.
"""

_VISIBLE = 400, 700  # nm; an RGB camera sees little outside
_CHART_NOISES = np.geomspace(0.002, 0.5, 25)
_WORST_MISFIT = 0.15
# The matrices in RAW files stray from a plain least-squares fit, by about this share of white.
_MATRIX_NOISE = 0.005
_CHART_PATCHES = 24


class _Prior(NamedTuple):
    """A Gaussian over one channel's curve."""

    mean: np.ndarray
    root: np.ndarray
    """The Cholesky factor of the covariance."""


def _prior(curves: np.ndarray, grid: np.ndarray) -> _Prior:
    """Return the prior for one channel, from (cameras, bands) curves. It leaves the gain free."""
    curves = curves / curves.sum(axis=1, keepdims=True, dtype=float)
    mean, slopes = curves.mean(axis=0), np.gradient(curves, grid, axis=1)
    size = mean + 0.05 * mean.max()
    nearness = np.exp(-0.5 * ((grid[:, None] - grid) / 40) ** 2)
    # A few makes do not show all that filters can do, so edges may also shift by 2 nm, and heights change by 3 %.
    unseen = (2**2 * slopes.T @ slopes / len(slopes) + 0.03**2 * np.outer(size, size)) * nearness
    covariance = np.cov(curves.T) + unseen + np.outer(mean, mean) + np.diag((0.003 * size) ** 2)
    return _Prior(mean, np.linalg.cholesky(covariance))


def _priors() -> list[_Prior]:
    cameras = measured_cameras()
    return [_prior(cameras.curves[..., channel], cameras.grid) for channel in range(3)]


def _likeliest_curve(prior: _Prior, design: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Return the likeliest non-negative curve, if `values` are ``design @ curve`` plus noise of variance 1."""
    whitening = solve_triangular(prior.root, np.eye(prior.mean.size), lower=True)
    return nnls(np.vstack([design, whitening]), np.concatenate([values, whitening @ prior.mean]), maxiter=10_000)[0]


def _likeliest_noise(prior: _Prior, design: np.ndarray, values: np.ndarray) -> float:
    """Return the standard deviation of the noise under which `values` are likeliest, whatever the curve."""
    directions, spreads, _ = np.linalg.svd(design @ prior.root, full_matrices=False)
    surprise = values - design @ prior.mean
    along = directions.T @ surprise
    variances = spreads**2 + _CHART_NOISES[:, None] ** 2
    costs = (along**2 / variances + np.log(variances)).sum(axis=1)
    costs += (surprise @ surprise - along @ along) / _CHART_NOISES**2
    costs += (values.size - along.size) * np.log(_CHART_NOISES**2)
    return float(_CHART_NOISES[costs.argmin()])


def _curve_from_chart(prior: _Prior, design: np.ndarray, values: np.ndarray, channel: str) -> np.ndarray:
    gain = values.sum() / (design @ prior.mean).sum()
    values = values / gain
    sizes = np.hypot(values, 0.03 * values.max())  # noise is relative, but does not vanish in black patches
    design, values = design / sizes[:, None], values / sizes
    noise = _likeliest_noise(prior, design, values)
    curve = _likeliest_curve(prior, design / noise, values / noise)
    if (misfit := np.sqrt(np.mean((design @ curve - values) ** 2))) > _WORST_MISFIT:
        raise ValueError(
            f"colours fit no RGB camera: the best curve for {channel} misses them by {misfit:.0%}; pass linear values "
            "with the black level taken off, as R, G and B, and with the patches in the order of reflectances"
        )
    return gain * curve


def _checked_colours(colours: Any, patches: int) -> np.ndarray:
    """Return (patches, 3) values."""
    bare = unlabel(colours, name="colours", dim="channel")
    values = host_constant(bare.data, "colours").reshape(-1, bare.bands)
    if values.shape != (patches, 3):
        raise ValueError(
            f"colours has {len(values)} patches in {bare.bands} channels; pass R, G and B for each of the {patches} "
            "spectra of reflectances"
        )
    if bare.source is not None and sorted(labels := bare.source["channel"].values.tolist()) == ["B", "G", "R"]:
        values = values[:, [labels.index(name) for name in "RGB"]]
    if (sums := values.sum(axis=0)).min() <= 0:
        raise ValueError(f"channel {sums.argmin()} of colours holds no light; pass the values of a well-exposed chart")
    return values


def estimate_response(reflectances: Any, colours: Any, *, illuminant: Any, wavelengths: Any = None) -> xr.DataArray:
    """Estimate an RGB camera's response from its photograph of a colour chart.

    A channel with the curve ``s`` gives a patch the value ``Σ R(λ) E(λ) s(λ) Δλ``. Many curves fit a chart, so this
    returns the likeliest non-negative one under a Gaussian prior learned from 52 measured cameras. The level of noise
    is estimated from the chart too.

    Parameters
    ----------
    reflectances : DataArray or array
        The patches' spectra, as (patches, bands). They must cover 400 to 700 nm.
    colours : DataArray or array
        The patches' linear, unclipped R, G and B, in the same order and in any unit.
    illuminant : str, DataArray or array
        The light on the chart, as for `illuminate`.
    wavelengths : sequence of float or str, optional
        If `reflectances` is a plain array: its band centres in nm.

    Returns
    -------
    DataArray
        The response on the chart's bands from 380 to 780 nm, scaled to peak 1. Exposure does not change it. A gain on
        one channel, as from white balance, changes only that curve's height, so the response has the balance of
        `colours`.

    Examples
    --------
    >>> import numpy as np, spectra
    >>> chart = spectra.as_cube(np.random.default_rng(0).random((24, 31)), "400:10:700")
    >>> colours = spectra.Camera(spectra.open_response("Sony ILCE-9"), illuminant="D65").capture(chart)
    >>> spectra.estimate_response(chart, colours, illuminant="D65").idxmax("wavelength").values
    array([590., 530., 460.])
    """
    bare = unlabel(reflectances, name="reflectances")
    refuse_radiance(bare, "pass the chart's reflectances")
    grid = _grids.require_grid(_grids.grid_of(bare, wavelengths), "estimate_response")
    if grid.min() > _VISIBLE[0] + _grids.STANDARD_SPACING / 2 or grid.max() < _VISIBLE[1] - _grids.STANDARD_SPACING / 2:
        raise ValueError(f"reflectances are on {_grids.describe(grid)}; pass spectra that cover 400 to 700 nm")
    patches = host_constant(bare.data, "reflectances").reshape(-1, bare.bands)
    if len(patches) < 3 or patches.sum() <= 0:
        raise ValueError(f"reflectances holds {len(patches)} spectra; pass a chart with at least 3 that are not black")
    values = _checked_colours(colours, len(patches))

    source = measured_cameras().grid
    seen = (grid >= source[0]) & (grid <= source[-1])
    light = (power_where_seen(illuminant, grid, seen) * _grids.widths(grid))[seen]
    to_chart = _grids.resampling_matrix(source, grid[seen], "linear").T
    design = (patches[:, seen] * light) @ to_chart
    channels = zip(_priors(), values.T, "RGB", strict=True)
    curves = to_chart @ np.column_stack([_curve_from_chart(prior, design, own, name) for prior, own, name in channels])
    return rgb_response(curves / curves.max(), grid[seen], "estimated from a chart").sortby("wavelength")


def response_from_matrix(xyz_to_camera: Any, illuminant: Any = "D65") -> xr.DataArray:
    """Return the likeliest response, with peak 1, of a camera whose RAW files have this 3×3 colour matrix.

    `illuminant` is the light that the matrix was made for: a DNG's calibration illuminant, or D65 for LibRaw's own.
    A fourth row of zeros, as rawpy gives, is ignored. See `COLOUR_ERROR` for how far to trust the result.
    """
    matrix = host_constant(xyz_to_camera, "xyz_to_camera")
    if matrix.shape not in ((3, 3), (4, 3)) or matrix[3:].any():
        raise ValueError(f"xyz_to_camera has shape {matrix.shape}; pass the 3×3 matrix of a camera with R, G and B")
    matrix, grid = matrix[:3], measured_cameras().grid
    light = band_power(illuminant, grid, grid.size)
    observer = _grids.interpolated(_tables.observer()[1], _tables.observer()[0], grid)
    if (balance := matrix @ (light @ observer)).min() <= 0:
        raise ValueError(f"xyz_to_camera is {matrix.tolist()}, which leaves a channel dark on white; name the camera")

    # A matrix is taken to be a least-squares fit to a chart that keeps white exact, and so is linear in the curves.
    surfaces_grid, surfaces = _tables.reflectances()
    lit = _grids.interpolated(surfaces, surfaces_grid, grid).T * light
    fitted = np.vstack([lit[-_CHART_PATCHES:], 1e3 * light])
    to_row = np.linalg.lstsq(fitted @ observer, fitted)[0]
    # Two matrices are as far apart as the values that they give to ordinary surfaces.
    metric = np.linalg.qr(lit @ observer, mode="r") / np.sqrt(len(lit))

    curves = []
    for prior, row, on_white in zip(_priors(), matrix, balance, strict=True):
        scale = light @ prior.mean
        weights = metric / (_MATRIX_NOISE * scale)
        curve = _likeliest_curve(prior, weights @ to_row, weights @ row * scale / on_white)
        curves.append(curve * on_white / (light @ curve))
    return rgb_response(np.transpose(curves) / np.max(curves), grid, "estimated from a colour matrix")
