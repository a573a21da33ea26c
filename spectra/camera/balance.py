"""White balance: the colour of a white patch, the light that would give it, and gains on the channels."""

import functools
from typing import Any

import numpy as np
import xarray as xr

from .._base.messages import option
from .._dispatch.arrays import to_host
from .._dispatch.blocks import map_pixels
from .._dispatch.labels import unlabel
from .._kernels.linear import scale
from ..cubes.colorimetry import srgb_weights, xyz_weights
from ..cubes.light import band_power
from .camera import LINEAR_SRGB, Camera

_LIGHTS = (
    *(f"{kelvins}K" for kelvins in range(1800, 5000, 50)),
    *(f"daylight {50 * round(2e4 / mireds)}K" for mireds in range(250, 39, -5)),
)
_PICTURE_OVER_RADIUS = 300
_MOST_CLIPPED = 0.1  # the share of a patch's pixels
_DARKEST = 0.01  # of the value at which the image clips


def _box(image: xr.DataArray, white: Any) -> tuple[slice, slice]:
    """Return the rows and columns of a patch that is given by its centre or by its edges."""
    if set(image.dims) != {"y", "x", "channel"}:
        raise ValueError(option("white") + f" needs one (y, x, channel) image, but this has {image.dims}; choose one")
    numbers, width, height = np.asarray(white), image.sizes["x"], image.sizes["y"]
    if numbers.shape not in ((2,), (4,)) or numbers.dtype.kind not in "fiu" or not np.isfinite(numbers).all():
        raise ValueError(f"white is {white!r}; give the pixel (x, y) of a white patch, or (left, top, right, bottom)")
    left, top, right, bottom = given = [round(number) for number in np.resize(numbers, 4).tolist()]
    if numbers.size == 2:
        right, bottom = right + 1, bottom + 1
    if not (0 <= left < right <= width and 0 <= top < bottom <= height):
        raise ValueError(
            f"white is {tuple(given[: numbers.size])}, which is not inside the picture of {width} × {height} pixels; "
            "count x from the left and y from the top, from 0"
        )
    radius = round(max(width, height) / _PICTURE_OVER_RADIUS) if numbers.size == 2 else 0
    return slice(max(top - radius, 0), bottom + radius), slice(max(left - radius, 0), right + radius)


def white_patch(image: xr.DataArray, white: Any) -> tuple[np.ndarray, Any]:
    """Return the median colour of a white patch, and the value at which the image clips."""
    rows, columns = _box(image, white)
    pixels = to_host(image.isel(y=rows, x=columns).transpose(..., "channel").compute().data).astype(float)
    pixels, place = pixels[np.isfinite(pixels).all(axis=2)], f"the white patch at {tuple(np.ravel(white).tolist())}"
    if not pixels.size:
        raise ValueError(f"{place} is masked; choose another with " + option("white"))
    ceiling = np.asarray(image.attrs.get("saturation", np.inf if pixels.max() > 1.001 else 1.0))
    if (pixels >= ceiling * (1 - 1e-4)).any(axis=1).mean() > _MOST_CLIPPED:
        raise ValueError(
            f"{place} is clipped, so its colour and brightness are lost; choose a darker or a grey one with "
            + option("white")
        )
    colour = np.median(pixels, axis=0)
    if (level := (colour / np.minimum(ceiling, 1)).max()) < _DARKEST or colour.min() <= 0:
        raise ValueError(
            f"{place} is too dark to measure, at {level:.1%} of full scale and with the values "
            f"{colour.round(4).tolist()}; choose a brighter one with " + option("white")
        )
    return colour, ceiling


def tint(colour: np.ndarray, other: np.ndarray) -> float:
    """Return how far two colours differ apart from brightness, as the spread of the logarithms of their ratios."""
    return float(np.log(colour.clip(1e-9) / other.clip(1e-9)).std())


@functools.lru_cache(4)
def _powers(grid: tuple[float, ...]) -> np.ndarray:
    return np.array([band_power(name, np.array(grid), len(grid)) for name in _LIGHTS])


def matching_light(camera: Camera, colour: np.ndarray, grid: np.ndarray) -> str:
    """Return the name of the black body or daylight under which white comes nearest to a colour."""
    whites = _powers(tuple(grid)) @ camera.replace(illuminant=None).weights(grid)
    return _LIGHTS[np.argmin([tint(white, colour) for white in whites])]


def srgb_response(grid: np.ndarray, white: np.ndarray) -> xr.DataArray:
    """Return the response of an ideal sRGB camera that has adapted to a light with this XYZ."""
    table = srgb_weights(xyz_weights(grid, {"quantity": "radiance"})[0], white)
    coords = {"wavelength": grid, "channel": ["R", "G", "B"]}
    return xr.DataArray(table / np.max(table), coords, ("wavelength", "channel"), LINEAR_SRGB)


def with_gains(image: xr.DataArray, gains: np.ndarray, ceiling: Any = None) -> xr.DataArray:
    """Return an image with a factor on each channel, and on the value at which that clips."""
    bare = unlabel(image, name="image", dim="channel")
    saturation = np.multiply(bare.attrs.get("saturation", 1.0) if ceiling is None else ceiling, gains)
    values = map_pixels(functools.partial(scale, factors=gains), bare.data)
    return bare.restore(values, attrs=bare.attrs | {"saturation": saturation})


def without_balance(image: xr.DataArray) -> xr.DataArray:
    """Undo `white_balance`."""
    if (gains := image.attrs.get("white_balance")) is None:
        return image
    if np.shape(gains) != (image.sizes["channel"],) or np.asarray(gains).dtype.kind not in "fiu" or min(gains) <= 0:
        raise ValueError(f"the image's white_balance is {gains!r}; to undo it, give the positive gain of each channel")
    restored = with_gains(image, 1 / np.asarray(gains, float))
    del restored.attrs["white_balance"]
    return restored


def white_balance(image: xr.DataArray, white: Any = None) -> xr.DataArray:
    """Make white look white, by multiplying each channel by ``max(w) / w``, where ``w`` is the colour of white.

    The result is for looking at, and records its gains in the attribute ``white_balance``. A model of a sensor
    refuses it, because it no longer holds the sensor's own values. `reconstruct` undoes the gains.

    Parameters
    ----------
    image : DataArray
        Linear, over ``y``, ``x`` and ``channel``.
    white : (x, y) or (left, top, right, bottom), optional
        A white or grey patch, in pixels from the top left. By default the balance is that which a RAW file records.

    Returns
    -------
    DataArray

    Examples
    --------
    >>> import numpy as np, spectra
    >>> grey = spectra.as_cube(np.full((2, 2, 31), 0.5), "400:10:700")
    >>> image = spectra.Camera(spectra.open_response("Nikon 5100"), illuminant="A").capture(grey)
    >>> spectra.white_balance(image, white=(0, 0)).values[1, 1].round(2)
    array([0.5, 0.5, 0.5])
    """
    if not isinstance(image, xr.DataArray):
        raise TypeError(f"image is a {type(image).__name__}, which cannot record its gains; pass a labelled image")
    image = without_balance(image)
    if white is None and "as_shot_neutral" not in image.attrs:
        raise ValueError("image records no white balance; name a white patch with " + option("white"))
    colour, ceiling = (np.ravel(image.as_shot_neutral), None) if white is None else white_patch(image, white)
    return with_gains(image, gains := colour.max() / colour, ceiling).assign_attrs(white_balance=gains)
