"""From a raw frame to an image with every channel at every pixel."""

import functools
from typing import Literal, get_args

import numpy as np

from .._base import _checks
from .._dispatch.arrays import ArrayT, as_fractions
from .._dispatch.halos import map_neighbourhoods
from .._dispatch.labels import unlabel
from .._kernels.bilinear import bilinear_block, bilinear_reach
from .._kernels.edge_aware import BLUE, GREEN, REACH, RED, edge_aware_block
from .camera import Camera, require_camera
from .patterns import pattern_as_cut, pattern_mismatch, pattern_text
from .responses import channel_labels, checked_response

DemosaicMethod = Literal["bilinear", "edge-aware"]

_GREENS_DIFFER_BY = 0.1  # at most, as a share of their peak


def _bayer_colours(pattern: np.ndarray, camera: Camera) -> np.ndarray | None:
    """Return the part that each cell plays, if the pattern is 2×2 and has one kind of filter along a diagonal."""
    if pattern.shape != (2, 2):
        return None
    table = checked_response(camera.response)[0]
    for colours in np.array([[[RED, GREEN], [GREEN, BLUE]], [[GREEN, RED], [BLUE, GREEN]]]):
        greens = table[:, pattern[colours == GREEN]]
        has_two_more = camera.channels == len(set(pattern[colours == GREEN])) + 2
        if has_two_more and np.ptp(greens, axis=1).max() <= _GREENS_DIFFER_BY * np.abs(greens).max():
            return colours
    return None


def demosaic(image: ArrayT, camera: Camera, *, method: DemosaicMethod | None = None, axis: int = -1) -> ArrayT:
    """Estimate the channels that each pixel of a raw frame did not measure. The measured samples stay as they are.

    Parameters
    ----------
    image : DataArray or array
        A raw frame over ``y``, ``x`` and one ``channel``. A labelled capture may have been cropped or flipped; any
        other frame must begin at the pattern's corner. Unsigned integers are fractions of their type's maximum.
    camera : Camera
        The camera whose `mosaic` (pattern of colour filters) the frame has.
    method : {"bilinear", "edge-aware"}, optional
        ``"bilinear"`` works for any pattern: ``I[c] = Σ w · raw / Σ w`` over the samples of channel ``c``, where the
        weight ``w`` falls linearly to zero at that channel's next sample. ``"edge-aware"`` interpolates along edges
        and not across them, as in Pekkucuksen and Altunbasak (2010). It is for Bayer patterns, and their default.
    axis : int
        For a plain array: the channel axis.

    Returns
    -------
    DataArray or array
        An image with the camera's channels, as ``camera.replace(mosaic=None)`` would take it. A masked (NaN) pixel
        is NaN in all of them, and its neighbours are interpolated bilinearly from the known samples.

    Examples
    --------
    >>> import numpy as np, spectra
    >>> camera = spectra.Camera(np.eye(3), mosaic="RGGB")
    >>> raw = camera.capture(np.ones((4, 4, 3)) * [0.25, 0.5, 0.75])
    >>> raw[:2, :2, 0]
    array([[0.25, 0.5 ],
           [0.5 , 0.75]])
    >>> spectra.demosaic(raw, camera)[0, 0]
    array([0.25, 0.5 , 0.75])
    """
    _checks.one_of(method, (None, *get_args(DemosaicMethod)), "method")
    if (pattern := require_camera(camera).pattern) is None:
        raise ValueError(
            "camera has no mosaic; give it the raw frame's pattern of colour filters, as with "
            "camera.replace(mosaic='RGGB')"
        )
    raw = unlabel(as_fractions(image), axis, name="image", dim="channel")
    if raw.bands != 1 or None in raw.axes:
        shape = tuple(getattr(image, "shape", raw.data.shape))
        raise ValueError(f"image has shape {shape}; pass a raw frame as (y, x, 1), as with frame[..., None]")
    if difference := pattern_mismatch(pattern, raw.attrs):
        raise ValueError(f"image is not of this camera: {difference}; pass a camera with the frame's mosaic")
    pattern, sizes = pattern_as_cut(raw.source, pattern), tuple(raw.data.shape[-3:-1])
    if np.less(sizes, pattern.shape).any():
        raise ValueError(f"image has {sizes} pixels, fewer than the mosaic's {pattern.shape}; pass a larger frame")
    if method != "bilinear" and (colours := _bayer_colours(pattern, camera)) is not None:
        kernel, reach = functools.partial(edge_aware_block, pattern=pattern, colours=colours), (REACH, REACH)
    elif method == "edge-aware":
        raise ValueError(f"method is {method!r}, but {pattern_text(pattern)} is not a Bayer pattern; pass 'bilinear'")
    else:
        kernel, reach = functools.partial(bilinear_block, pattern=pattern), bilinear_reach(pattern)
    data = map_neighbourhoods(kernel, raw.data, reach, bands=camera.channels)
    attrs = {key: value for key, value in raw.attrs.items() if key != "mosaic"}
    return raw.restore(data, dim="channel", labels=channel_labels(camera.response), attrs=attrs)
