"""Spectra that differ from a scene's but give the same image."""

import functools
import warnings
from typing import Any, Literal, get_args

import numpy as np
import xarray as xr
from array_api_compat import array_namespace

from .._base import _checks
from .._dispatch.arrays import Array, ArrayT, host_constant
from .._dispatch.blocks import map_pixels, sum_images, unstacked
from .._dispatch.labels import Bare, unlabel
from .._kernels.clipping_error import COUNT, EXACT, MISS, PARTS, SQUARED, pixel_errors
from .._kernels.linear import difference, mix
from .._kernels.metamers import metamers
from .._kernels.subspace import Subspace, subspace
from ..cubes import _grids
from ..cubes.light import is_radiance
from .camera import Camera
from .responses import band_weights, shared_grid
from .stages.noise import random_generator

Negatives = Literal["project", "clip", "keep"]

_WAVES = 12


def camera_weights(cube: Bare, response: Any, wavelengths: Any) -> tuple[np.ndarray, np.ndarray | None]:
    """Return the (bands, channels) weights of a response or a camera on a cube's bands, and their grid."""
    if isinstance(response, Camera):
        grid = shared_grid(cube, response.response, wavelengths)
        return response.weights(grid), grid
    grid = shared_grid(cube, response, wavelengths)
    weights = host_constant(band_weights(response, grid), "response")
    if not weights.any():
        raise ValueError("response is zero on all the cube's bands; use bands that it can see")
    return weights, grid


def seen_by(weights: np.ndarray, grid: np.ndarray | None) -> Subspace:
    """Return the part of spectral space that (bands, channels) weights see. Without a grid, all bands are as wide."""
    return subspace(weights, np.ones(len(weights)) if grid is None else _grids.relative_widths(grid))


def counted_metamers(spectra: Array, alpha: Array, upper: Array, *, counts: list[int], **settings: Any) -> Array:
    """Return a block's metamers. Warn of the pixels that have none, and add their number to `counts`."""
    result, unconverged = metamers(spectra, alpha, upper, **settings)
    counts.append(unconverged := int(unconverged))
    if unconverged:
        message = f"{unconverged} pixels were left unchanged: no metamer was found for them within the bounds"
        warnings.warn(message, RuntimeWarning, stacklevel=5)
    return result


def upper_bounds(cube: Bare, upper: Any) -> Array:
    """Return the highest value that each of a cube's pixels may take."""
    if np.isscalar(upper) and upper != np.inf:
        _checks.number(upper, "upper", 0)
    return cube.per_pixel(np.inf if upper is None else upper, "upper")


def _metamers(cube: Bare, space: Subspace, alpha: Any, upper: Any, **settings: Any) -> tuple[Array, list[int]]:
    if np.isscalar(alpha) or alpha is None:
        _checks.number(alpha, "alpha")
    bounds = cube.per_pixel(alpha, "alpha"), upper_bounds(cube, upper)
    counts: list[int] = []
    return map_pixels(
        functools.partial(counted_metamers, counts=counts, space=space, **settings), cube.data, *bounds
    ), counts


def labelled_metamers(cube: Bare, data: Array, counts: list[int]) -> Any:
    """Return metamers in the form of their cube, with the count of unchanged pixels if that is known yet."""
    attrs = {key: value for key, value in cube.attrs.items() if key != "unconverged"}
    return cube.restore(data, attrs=attrs | ({"unconverged": counts[0]} if counts else {}))


def natural_bound(cube: xr.DataArray, camera: Camera) -> Any:
    """Return `upper` for a scene: for reflectances 1, or a pixel's own peak if that is higher, and else None."""
    if is_radiance(cube.attrs):
        return None
    # A cube that does not say what it is counts as reflectance if it could be.
    if cube.data.max() <= 1 or not (cube.data > 1).any():  # the first is quicker, but not for masks
        return 1.0
    if cube.attrs.get("quantity") == "reflectance" or camera.illuminant is not None:
        return cube.max("wavelength", skipna=False).clip(min=1)
    return None


def _fundamental(spectra: Array, *, space: Subspace) -> Array:
    return mix(mix(spectra, space.analysis.T), space.basis.T)


def decompose(cube: ArrayT, response: Any, *, wavelengths: Any = None, axis: int = -1) -> tuple[ArrayT, ArrayT]:
    """Split spectra into what a camera sees and what it cannot: ``PS`` and ``S − PS``.

    ``S`` is a spectrum, and ``P`` is the orthogonal projector onto the response's columns. On an uneven grid each band
    counts by its width, so the result does not depend on where the bands lie.

    Parameters
    ----------
    cube : DataArray or array
    response : DataArray, array or Camera
        As for `project`. A camera stands for its response times its illuminant.
    wavelengths : sequence of float or str, optional
        If `cube` is a plain array: its band centres in nm, where they differ from the response's.
    axis : int
        If `cube` is a plain array: the axis that holds the bands.

    Returns
    -------
    fundamental, black : DataArray or array
        The fundamental metamer ``PS``, which the camera sees, and the metameric black ``S − PS``, which it does not.
        Both may have negative values.

    Examples
    --------
    >>> import numpy as np, spectra
    >>> spectra.decompose(np.array([1.0, 3.0]), np.array([[1], [1]]))
    (array([2., 2.]), array([-1.,  1.]))
    """
    bare = unlabel(cube, axis)
    space = seen_by(*camera_weights(bare, response, wavelengths))
    fundamental = map_pixels(functools.partial(_fundamental, space=space), bare.data)
    return bare.restore(fundamental), bare.restore(map_pixels(difference, bare.data, fundamental))


def metamer(
    cube: ArrayT,
    response: Any,
    alpha: Any = 0.0,
    *,
    negatives: Negatives = "project",
    upper: Any = None,
    wavelengths: Any = None,
    axis: int = -1,
) -> ArrayT:
    """Return a metamer: a scene with different spectra but the same image, starting from ``PS + α (S − PS)``.

    Parameters
    ----------
    cube : DataArray or array
    response : DataArray, array or Camera
        As for `project`. A camera stands for its response times its illuminant.
    alpha : float or array
        The factor on ``S − PS``, the part of each spectrum that the camera cannot see (see `decompose`). 0 removes it,
        which gives the fundamental metamer, and 1 leaves the scene as it is. An array gives each pixel or image its
        own: a DataArray, or one with the cube's axes, such as (images, 1, 1, 1).
    negatives : {"project", "clip", "keep"}
        What to do where the new spectrum has values outside [0, `upper`]. ``"project"`` takes the nearest spectrum
        within those bounds that has exactly the same camera values; as in a capture, negative input counts as zero.
        ``"clip"`` is the method of Fu et al., and changes the colour: see `clipping_error`. ``"keep"`` ignores both
        bounds.
    upper : float or array, optional
        The highest value allowed, such as 1 for reflectances. An array gives each pixel its own.
    wavelengths : sequence of float or str, optional
        If `cube` is a plain array: its band centres in nm, where they differ from the response's.
    axis : int
        If `cube` is a plain array: the axis that holds the bands.

    Returns
    -------
    DataArray or array
        A pixel for which no metamer is found is returned unchanged. A RuntimeWarning counts these, and so does
        ``attrs["unconverged"]`` unless the cube is lazy.

    Examples
    --------
    >>> import numpy as np, spectra
    >>> spectrum, response = np.array([0.0, 1.0, 5.0]), np.ones((3, 1))
    >>> spectra.metamer(spectrum, response, -1, negatives="keep").round(6)
    array([ 4.,  3., -1.])
    >>> spectra.metamer(spectrum, response, -1).round(6)
    array([3.5, 2.5, 0. ])
    """
    _checks.one_of(negatives, get_args(Negatives), "negatives")
    bare = unlabel(cube, axis)
    space = seen_by(*camera_weights(bare, response, wavelengths))
    return labelled_metamers(
        bare, *_metamers(bare, space, alpha, None if negatives == "keep" else upper, negatives=negatives)
    )


def slow_waves(bands: int, grid: np.ndarray | None) -> tuple[np.ndarray, np.ndarray]:
    """Return the (bands, wave) angles of the waves that random blacks are made of, and their typical sizes."""
    place = np.linspace(0, 1, bands) if grid is None else (grid - grid.min()) / (np.ptp(grid) or 1)
    orders = np.arange(_WAVES)
    return np.pi * place[:, None] * orders, np.exp(-((orders / 6) ** 2))


def smooth_black(space: Subspace, grid: np.ndarray | None, seed: Any) -> np.ndarray:
    """Return a random sum of slow waves, less what the camera sees of it, with norm 1."""
    bands, generator = len(space.basis), random_generator(seed)
    angles, typical = slow_waves(bands, grid)
    sizes, phases = generator.normal(size=_WAVES) * typical, generator.uniform(0, 2 * np.pi, _WAVES)
    black = np.cos(angles + phases) @ sizes
    if len(space.analysis) == bands:  # the camera sees everything
        return 0 * black
    for _ in range(2):  # the second round removes the first one's round-off
        black -= space.basis @ (space.analysis @ black)
        black /= np.linalg.norm(black * np.sqrt(space.widths))
    return black


def random_metamer(
    cube: ArrayT,
    response: Any,
    *,
    strength: float = 0.5,
    upper: Any = None,
    seed: Any = None,
    wavelengths: Any = None,
    axis: int = -1,
) -> ArrayT:
    """Return a metamer in a random direction, starting from ``S + strength · ‖S‖ · b``.

    ``b`` is one smooth random spectrum of norm 1 that the camera cannot see, the same for all pixels. The result is
    brought within bounds as by `metamer`. A network trained only along α still fails on these.

    Parameters
    ----------
    cube, response, upper, wavelengths, axis
        As for `metamer`.
    strength : float
        The size of the change, as a share of each pixel's norm.
    seed : int, optional
        Without one, each call differs.

    Returns
    -------
    DataArray or array

    Examples
    --------
    >>> import numpy as np, spectra
    >>> grey, response = np.full(31, 0.5), np.ones((31, 1))
    >>> twin = spectra.random_metamer(grey, response, strength=0.1, seed=0)
    >>> round(float(twin.mean()), 6), round(float(twin.std()), 6)
    (0.5, 0.05)
    """
    _checks.number(strength, "strength", 0)
    bare = unlabel(cube, axis)
    weights, grid = camera_weights(bare, response, wavelengths)
    space = seen_by(weights, grid)
    black = strength * smooth_black(space, grid, seed)
    return labelled_metamers(bare, *_metamers(bare, space, 1, upper, negatives="project", black=black))


def _over_pixels(parts: Array) -> Array:
    xp = array_namespace(parts)
    return xp.astype(xp.sum(parts, axis=(-3, -2)), xp.float64)


def _mean_errors(sums: Array) -> Array:
    xp = array_namespace(sums)
    count = xp.where(sums[..., COUNT] > 0, sums[..., COUNT], xp.nan)
    miss, squared, exact = (sums[..., part] / count for part in (MISS, SQUARED, EXACT))
    psnr = xp.where(squared == 0, xp.inf, -10 * xp.log10(xp.where(squared == 0, 1.0, squared)))
    return xp.stack([miss, exact, psnr], axis=-1)


def clipping_error(cube: Any, response: Any, alpha: Any = 0.0, *, wavelengths: Any = None, axis: int = -1) -> Any:
    """Measure how far clipped metamers miss the scene's camera values, as in Appendix B of Fu et al.

    A pixel's error is ``max |ΔI| / max |I|`` over its channels. Black and masked pixels are left out.

    Parameters
    ----------
    cube, response, alpha, wavelengths, axis
        As for `metamer`.

    Returns
    -------
    Dataset or dict
        For each image: the ``mean`` and ``worst`` error, the share of pixels that are ``exact`` (within 1e-5), and
        the ``psnr`` in dB between the two images, with the camera's white for its peak.

    Examples
    --------
    >>> import numpy as np, spectra
    >>> miss = spectra.clipping_error(np.array([0.0, 1.0, 5.0]), np.ones((3, 1)), -1)
    >>> round(float(miss["worst"]), 4)  # (4, 3, 0) sums to 7, not 6
    0.1667
    """
    bare = unlabel(cube, axis)
    weights, grid = camera_weights(bare, response, wavelengths)
    clipped, _ = _metamers(bare, seen_by(weights, grid), alpha, None, negatives="clip")
    photograph = functools.partial(mix, matrix=weights / np.abs(weights).sum(axis=0).max())
    image, twin = (map_pixels(photograph, data, bands=weights.shape[1]) for data in (bare.data, clipped))
    parts = map_pixels(pixel_errors, image, twin, bands=PARTS)
    means = map_pixels(_mean_errors, sum_images(_over_pixels, parts, totals=PARTS), bands=3)
    mean, exact, psnr = unstacked(means)
    worst = array_namespace(parts).max(parts[..., MISS], axis=(-2, -1))
    return bare.restore_per_image({"mean": mean, "worst": worst, "exact": exact, "psnr": psnr})
