"""Cameras that others have defined."""

from typing import Any

from .camera.balance import srgb_response
from .camera.camera import Camera
from .cubes import _tables
from .cubes.colorimetry import xyz_weights
from .io.downloads import fetched
from .io.responses import open_response


def ntire2022(response: Any = None, **changes: Any) -> Camera:
    """Return the camera that made ARAD-1K's images: exposure 0.18, 8 bits, JPEG quality 70 and no gamma.

    Its real noise level was never published; ``npe=750`` is the placeholder in the challenge's toolkit.

    Parameters
    ----------
    response : DataArray, optional
        The Basler camera's, with its gains; by default what ``datasets.fetch("Basler")`` downloaded.
    **changes
        Other settings of `Camera`.

    Examples
    --------
    >>> import spectra
    >>> spectra.presets.ntire2022(spectra.open_response("Nikon 5100"), npe=0)
    Camera('Nikon 5100 (NPL)', npe=0.0, exposure=0.18, bits=8, jpeg=70)
    """
    response = open_response(str(fetched("Basler"))) if response is None else response
    return Camera(response, exposure=0.18, bits=8, jpeg=70).replace(**{"npe": 750} | changes)


def srgb(**changes: Any) -> Camera:
    """Return an ideal camera whose values are linear sRGB. Models fitted to it accept ordinary photographs.

    It sees reflectances under D65, and a flat spectrum of 1 as (1, 1, 1). A real photograph has also been through
    an unknown exposure, white balance and tone curve, so its spectra are plausible and not measured. As in a
    photograph, ``bits=`` and ``jpeg=`` act on values after sRGB's curve, which are then decoded to linear ones again.

    Parameters
    ----------
    **changes
        Other settings of `Camera`, such as ``illuminant=None`` for scenes of radiance.

    Examples
    --------
    >>> import numpy as np, spectra
    >>> spectra.presets.srgb().capture(spectra.as_cube(np.full(81, 0.5), "380:5:780")).values.round(2)
    array([0.5, 0.5, 0.5])
    """
    grid = _tables.observer()[0]
    return Camera(srgb_response(grid, xyz_weights(grid, {})[1]), illuminant="D65").replace(**changes)
