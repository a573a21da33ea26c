"""From a raw frame to an image with every channel at every pixel."""

import functools
from typing import Any

from .._dispatch.arrays import ArrayT, as_fractions
from .._dispatch.halos import map_neighbourhoods
from .._dispatch.labels import unlabel
from .._kernels.bilinear import bilinear_block, bilinear_reach
from .camera import Camera, require_camera
from .patterns import pattern_as_cut, pattern_mismatch
from .responses import channel_labels


def demosaic(image: ArrayT, camera: Camera, *, axis: int = -1) -> ArrayT:
    """Estimate the channels that each pixel of a raw frame did not measure.

    Examples
    --------
    >>> import numpy as np, spectra
    >>> camera = spectra.Camera(np.eye(3), mosaic="RGGB")
    >>> spectra.demosaic(camera.capture(np.ones((4, 4, 3)) * [0.25, 0.5, 0.75]), camera)[0, 0]
    array([0.25, 0.5 , 0.75])
    """
    if (pattern := require_camera(camera).pattern) is None:
        raise ValueError("camera has no mosaic; give it the frame's, as with camera.replace(mosaic='RGGB')")
    raw = unlabel(as_fractions(image), axis, name="image", dim="channel")
    if raw.bands != 1 or None in raw.axes:
        shape: Any = getattr(image, "shape", raw.data.shape)
        raise ValueError(f"image has shape {tuple(shape)}; pass a raw frame as (y, x, 1), as with frame[..., None]")
    if difference := pattern_mismatch(pattern, raw.attrs):
        raise ValueError(f"image is not of this camera: {difference}; pass the camera that took it")
    pattern = pattern_as_cut(raw.source, pattern)
    kernel = functools.partial(bilinear_block, pattern=pattern)
    data = map_neighbourhoods(kernel, raw.data, bilinear_reach(pattern), bands=camera.channels)
    attrs = {key: value for key, value in raw.attrs.items() if key != "mosaic"}
    return raw.restore(data, dim="channel", labels=channel_labels(camera.response), attrs=attrs)
