"""The steps from a scene to an image, one at a time. `Camera` puts them together."""

import functools
from typing import Any

import numpy as np

from .._base import _checks
from .._dispatch.arrays import Array, detached, with_gradient_of
from .._dispatch.blocks import map_pixels
from .._dispatch.halos import map_neighbourhoods
from .._dispatch.labels import unlabel
from .._kernels.convolution import blur_block
from .._kernels.linear import mix
from .._kernels.noise import add_noise
from ..cubes import _grids
from .psfs import BOUNDARIES, Psf, checked_psf, psf_for
from .responses import band_weights, channel_labels, shared_grid

MOST_ELECTRONS = 1e15


def project(cube: Any, response: Any, *, wavelengths: Any = None, axis: int = -1) -> Any:
    """Return what each channel of a sensor collects: ``I[c] = Σ S[k] R[k, c] w[k]``.

    The weights ``w`` are the band widths, scaled to mean 1, so on an even grid this is ``cube @ response``.

    Parameters
    ----------
    cube : DataArray or array
    response : DataArray or array
        Labelled, it is interpolated linearly to the cube's bands. Bare, it is (bands, channels) on those bands,
        and may be a tensor that needs a gradient.
    wavelengths : sequence of float or str, optional
        The band centres of a bare cube in nm, if they are not the response's.
    axis : int
        The band axis of a bare cube.

    Returns
    -------
    DataArray or array
        With channels in place of the bands. There is no gain, so a fitted model wants `Camera.capture` instead.

    Examples
    --------
    >>> import numpy as np, spectra
    >>> spectra.project(np.array([1.0, 2.0, 3.0]), np.array([[1, 0], [1, 1], [0, 1]]))
    array([3., 5.])
    """
    bare = unlabel(cube, axis)
    weights = band_weights(response, shared_grid(bare, response, wavelengths))
    data = map_pixels(functools.partial(mix, matrix=weights), bare.data, bands=weights.shape[1])
    return bare.restore(data, dim="channel", labels=channel_labels(response), attrs={"exposure": "none"})


def blurred(data: Array, psf: Psf, boundary: str, matrix: Array = None, *, non_negative: bool = False) -> Array:
    """Blur (..., y, x, bands) data with a kernel for each band, and project it by `matrix` if given."""
    settings = {"psf": psf.kernels, "nodes": psf.nodes(data.shape[-3:]), "boundary": boundary, "matrix": matrix}
    kernel = functools.partial(blur_block, non_negative=non_negative, transfers=psf.transfers, **settings)
    bands = data.shape[-1] if matrix is None else matrix.shape[1]
    return map_neighbourhoods(kernel, data, psf.reach, bands=bands, periodic=boundary == "wrap")


def blur(cube: Any, psf: Any, *, boundary: str = "symmetric", axis: int = -1) -> Any:
    """Convolve each band with its point spread function: ``B[y, x] = Σ h[v, u] S[y − v, x − u]``.

    Parameters
    ----------
    cube : DataArray or array
    psf : DataArray or array
        On the cube's bands; bare, it is (bands, y, x). A single (y, x) kernel serves all bands. The centre is at
        index ``n // 2``, and each band is scaled to sum 1. With ``field_y`` and ``field_x`` (bare, two more axes in
        front) the blur varies: the outermost kernels belong to the cube's outermost pixels, the others lie between
        as their coordinates say, and each pixel's kernel is interpolated bilinearly.
    boundary : {"symmetric", "reflect", "edge", "wrap", "constant"}
        What lies beyond the border, named as in `numpy.pad`.
    axis : int
        The band axis of a bare cube.

    Returns
    -------
    DataArray or array
        A masked (NaN) sample stays NaN, and its neighbours are averaged over the others.

    Examples
    --------
    >>> import numpy as np, spectra
    >>> row = np.array([0.0, 0, 4, 0, 0]).reshape(1, 5, 1)
    >>> abs(spectra.blur(row, [[[0, 3, 1]]]).ravel().round(9))
    array([0., 0., 3., 1., 0.])
    """
    _checks.one_of(boundary, BOUNDARIES, "boundary")
    bare = unlabel(cube, axis)
    return bare.restore(blurred(bare.data, psf_for(bare, _grids.grid_of(bare), checked_psf(psf)), boundary))


def _noisy_block(image: Array, **settings: Any) -> Array:
    return with_gradient_of(image, add_noise(detached(image), **settings))


def noisy(data: Array, npe: float, read_noise: float, seed: Any) -> Array:
    """Add noise to (..., y, x, channel) data in which 1 stands for `npe` electrons."""
    key = int(random_generator(seed).integers(1 << 63))
    kernel = functools.partial(_noisy_block, key=key, npe=float(npe), read_noise=float(read_noise))
    return map_pixels(kernel, data, placed=True)


def random_generator(seed: Any) -> np.random.Generator:
    """Return NumPy's generator for a seed that the user gave."""
    try:
        return np.random.default_rng(seed)
    except (TypeError, ValueError):
        raise ValueError(f"seed is {seed!r}; pass a whole number of at least 0, or None") from None


def shot_noise(image: Any, npe: float, *, read_noise: float = 0.0, seed: Any = None, axis: int = -1) -> Any:
    """Add a sensor's noise to an image: ``(Poisson(npe · I) + Normal(0, read_noise)) / npe``.

    Each sample's noise depends only on the seed and on its position, and so not on chunks, threads or array
    library. Gradients pass as if there were no noise.

    Parameters
    ----------
    image : DataArray or array
        Linear values. Negative ones count as zero, and NaN stays.
    npe : float
        The mean number of electrons for a value of 1. With 0 there is no noise.
    read_noise : float
        A standard deviation in electrons.
    seed : int, optional
        Or anything else that `numpy.random.default_rng` takes. Without one, each call differs.
    axis : int
        The channel axis of a bare image.

    Returns
    -------
    DataArray or array

    Examples
    --------
    >>> import numpy as np, spectra
    >>> noisy = spectra.shot_noise(np.ones((200, 200, 3)), 100, seed=0)
    >>> round(float(noisy.mean()), 2), round(float(noisy.std()), 2)
    (1.0, 0.1)
    """
    _checks.number(npe, "npe", 0, MOST_ELECTRONS)
    _checks.number(read_noise, "read_noise", 0)
    bare = unlabel(image, axis, name="image", dim="channel")
    return bare.restore(noisy(bare.data, npe, read_noise, seed) if npe else bare.data + 0)
