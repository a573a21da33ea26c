"""The steps from a scene to an image, one at a time. `Camera` puts them together."""

import functools
from typing import Any

from .._base import _checks
from .._dispatch.arrays import ArrayT
from .._dispatch.blocks import map_pixels
from .._dispatch.labels import unlabel
from .._kernels.linear import mix
from ..cubes import _grids
from .psfs import BOUNDARIES, Boundary, checked_psf, psf_for
from .responses import band_weights, channel_labels, shared_grid
from .stages.noise import MOST_ELECTRONS, Noise
from .stages.optics import blurred
from .stages.stage import Frame


def project(cube: ArrayT, response: Any, *, wavelengths: Any = None, axis: int = -1) -> ArrayT:
    """Return what each channel of a sensor collects: ``I[c] = Σ S[k] R[k, c] w[k]``.

    The weights ``w`` are the band widths, scaled to mean 1, so on an even grid this is ``cube @ response``.

    Parameters
    ----------
    cube : DataArray or array
    response : DataArray or array
        Each channel's sensitivity to each wavelength. A DataArray is interpolated linearly to the cube's bands. A plain
        array is (bands, channels) on those bands, and may be a tensor that needs a gradient.
    wavelengths : sequence of float or str, optional
        If `cube` is a plain array: its band centres in nm, where they differ from the response's.
    axis : int
        If `cube` is a plain array: the axis that holds the bands.

    Returns
    -------
    DataArray or array
        With channels in place of the bands. There is no gain, so use `Camera.capture` to make images for a fitted
        model.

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


def blur(cube: ArrayT, psf: Any, *, boundary: Boundary = "symmetric", axis: int = -1) -> ArrayT:
    """Convolve each band with its point spread function: ``B[y, x] = Σ h[v, u] S[y − v, x − u]``.

    Parameters
    ----------
    cube : DataArray or array
    psf : DataArray or array
        The point spread function (PSF): the image of a point of light, for each of the cube's bands. A plain array is
        (bands, y, x). A single (y, x) kernel serves all bands. The centre is at index ``n // 2``, and each band is
        scaled to sum 1. With ``field_y`` and ``field_x`` (in a plain array, two more axes in front) the blur varies:
        the outermost kernels belong to the cube's outermost pixels, the others lie between as their coordinates say,
        and each pixel's kernel is interpolated bilinearly.
    boundary : {"symmetric", "reflect", "edge", "wrap", "constant"}
        What lies beyond the border, named as in `numpy.pad`.
    axis : int
        If `cube` is a plain array: the axis that holds the bands.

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


def shot_noise(image: ArrayT, npe: float, *, read_noise: float = 0.0, seed: Any = None, axis: int = -1) -> ArrayT:
    """Add a sensor's noise to an image: ``(Poisson(npe · I) + Normal(0, read_noise)) / npe``.

    Each sample's noise depends only on the seed and on its position, and so not on chunks, threads or array
    library. Gradients pass as if there were no noise.

    Parameters
    ----------
    image : DataArray or array
        Linear values. Negative ones count as zero, and NaN stays.
    npe : float
        The mean number of photoelectrons for a value of 1; more mean less noise. With 0 there is no noise.
    read_noise : float
        The standard deviation of the noise that the sensor adds even in the dark, in electrons.
    seed : int, optional
        Or anything else that `numpy.random.default_rng` takes. Without one, each call differs.
    axis : int
        For a plain array: the channel axis.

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
    return bare.restore(Noise(npe, read_noise)(Frame(bare.data, seed)).data if npe else bare.data + 0)
