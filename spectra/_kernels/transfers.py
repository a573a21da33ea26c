"""The Fourier transforms of a PSF, which the array form and the CUDA loop share."""

import numpy as np
from array_api_compat import array_namespace

from .._dispatch.arrays import Array, asarray_like
from .._dispatch.resident import Residents


def transfer_functions(psf: Array, sizes: tuple[int, ...], cube: Array, kept: Residents) -> Array:
    """Return the (node, band, y, x) transforms of a PSF with any number of nodes, beside a cube.

    Those of a NumPy PSF are made once. Its memory tells it from the other parts of the PSF that `kept` belongs to.
    """
    xp = array_namespace(cube)

    def transformed() -> Array:
        kernels = xp.reshape(asarray_like(psf, cube), (-1, *psf.shape[-3:]))
        return xp.fft.rfftn(kernels, s=sizes, axes=(-2, -1))

    if not isinstance(psf, np.ndarray):
        return transformed()
    return kept.get((psf.ctypes.data, psf.shape, psf.strides, sizes, cube.dtype), cube, transformed)
