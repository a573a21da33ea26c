"""From any image to spectra with error bars, and a record of how they were found."""

import dataclasses
import functools
import os
from typing import Any

import numpy as np
import xarray as xr
from array_api_compat import is_torch_array

from .._base import _checks
from .._base.messages import option
from .._dispatch.arrays import as_float, as_fractions, to_host
from .._dispatch.halos import map_neighbourhoods
from .._dispatch.labels import unlabel
from .._kernels.mosaic import sampled
from .._kernels.smoothing import REACH, smoothed_block
from ..camera.balance import with_gains, without_balance
from ..camera.camera import Camera
from ..camera.demosaicking import demosaic
from ..camera.patterns import pattern_as_cut
from ..camera.record import is_raw, without_record
from ..camera.stages.mosaic import map_in_phase
from ..cubes import _grids
from ..io.photographs import ENCODINGS, read_image
from .assumptions import Circumstances, Request, is_photograph
from .circumstances import circumstances_of, require_fractions
from .default import default_model, require_within
from .image_cameras import as_camera
from .inputs import as_learned, image_for, mosaic_camera
from .mixture import Mixture
from .model_circumstances import circumstances_for
from .protocol import Estimate, predict, require_model

_DEFAULT_GRID = _grids.as_grid("400:10:700")
_MOST_EAGER_PIXELS = 1 << 22  # whose mean and std take 1 GiB
_PIXELS_IN_A_STRIP = 100_000
_DEMOSAICKING_ERROR = 0.02


def _labelled(image: Any) -> xr.DataArray:
    """Return an image with names for its dimensions. A bare one has its channels last."""
    if not isinstance(image, xr.DataArray):
        data = to_host(image) if is_torch_array(image) or isinstance(image, list | tuple) else image
        if not 1 <= len(getattr(data, "shape", ())) <= 4:
            found = f"has shape {data.shape}" if hasattr(data, "shape") else f"is a {type(image).__name__}"
            raise TypeError(f"image {found}; pass the path of a photograph, or a (y, x, channel) array")
        return xr.DataArray(data, dims=("image", "y", "x", "channel")[-data.ndim :]).rename(None)
    if "channel" not in image.dims:
        raise ValueError(f"image has dimensions {image.dims} and none is 'channel'; pass a camera's image, not a cube")
    return image.transpose(..., "channel")


def _with_encoding(image: xr.DataArray, encoding: str | None) -> xr.DataArray:
    _checks.one_of(encoding, (None, *ENCODINGS), "encoding")
    if encoding not in (None, own := image.attrs.get("encoding", encoding)):
        raise ValueError(f"image says that it is {own!r}, but encoding is {encoding!r}; leave that out")
    return image if encoding is None else image.assign_attrs(encoding=encoding)


def _in_strips(image: xr.DataArray) -> xr.DataArray:
    if image.chunks or not {"y", "x"} <= set(image.dims):
        return image
    return image.chunk(y=max(1, _PIXELS_IN_A_STRIP // image.sizes["x"]))


def _smoothed(image: xr.DataArray) -> xr.DataArray:
    """Return a RAW photograph with less noise, which would otherwise be read as differences between spectra."""
    if "noise" not in image.attrs or not {"y", "x"} <= set(image.dims):
        return image
    bare, (slope, offset) = unlabel(image, name="image", dim="channel"), map(float, image.attrs["noise"])
    ceiling = np.ravel(image.attrs.get("saturation", 1.0))
    kernel = functools.partial(smoothed_block, slope=slope, offset=offset, ceiling=ceiling)
    return bare.restore(map_neighbourhoods(kernel, bare.data, (REACH, REACH), bands=bare.bands))


def _as_taken(image: xr.DataArray, found: Circumstances) -> xr.DataArray:
    """Return an image that has been checked, on the scale of its camera's fixed gain."""
    if found.ceiling is not None:
        image = image.assign_attrs(saturation=image.attrs.get("saturation", found.ceiling))
    return without_record(image if found.gains is None else with_gains(image, found.gains))


def _measured_samples(image: xr.DataArray, pattern: np.ndarray) -> xr.DataArray:
    """Return the raw frame of a demosaicked image."""
    bare = unlabel(image, name="image", dim="channel")
    return bare.restore(map_in_phase(sampled, pattern, bare.data, bands=1), dim="channel", attrs=image.attrs)


def _working_bands(model: Mixture | None, image: xr.DataArray, wanted: np.ndarray | None) -> np.ndarray | None:
    """Return the bands on which a prior must work, or None for its own.

    They span all the light in the image, whichever are wanted. Only a simulated capture may hold less.
    """
    own = model.wavelengths if model else _DEFAULT_GRID
    grid = own if model else np.ravel(image.attrs.get("response_wavelengths", own))
    is_narrow = own.min() <= grid.min() and grid.max() <= own.max() and np.ptp(grid) < np.ptp(own)
    if wanted is None:
        return grid if is_narrow else None
    name = "the model" if model else "the default model of this image"
    _grids.require_cover(grid := grid if is_narrow else own, name, wanted)
    return np.union1d(wanted, [band for band in grid if np.abs(wanted - band).min() > _grids.TOLERANCE])


def _linear(image: xr.DataArray, camera: Camera | None, *, has_white: bool) -> xr.DataArray:
    """Return an image as linear floats. Unsigned integers that say nothing are a photograph's, unless of a sensor."""
    if image.dtype.kind == "u" and not image.attrs and (camera is None or camera.is_srgb):
        image = image.assign_attrs(encoding="srgb", profile="presumed")
    image = as_fractions(image)
    image = image.copy(deep=False, data=as_float(image.data, "image"))
    unlabel(image, name="image", dim="channel")  # which refuses an empty one
    if (is_encoded := image.attrs.get("encoding") == "srgb") or not has_white:  # a white patch scales linear counts
        require_fractions(image)
    if is_encoded and image.sizes["channel"] == 4:
        image = image[..., :3].where(image.isel(channel=3, drop=True) > 0)
    return as_learned(image, camera, {"colour_space": "srgb"})


def _by_prior(
    model: Mixture | None, image: xr.DataArray, request: Request, grid: np.ndarray | None, *, is_lazy: bool
) -> tuple[Estimate, Circumstances, str]:
    """Put a prior, which serves any camera, under that of the image."""
    if model is not None and request.camera is None and not is_raw(image.attrs):
        request = dataclasses.replace(request, camera=model.camera)
    given = None if request.camera is None else as_camera(request.camera)
    image = _linear(image, given, has_white=request.white is not None)
    behind, pattern = mosaic_camera(given, {}) or mosaic_camera(None, image.attrs), None
    if behind is not None and behind.pattern is not None and not is_raw(image.attrs):  # the light is found from colours
        image, pattern = demosaic(image, behind), pattern_as_cut(image, behind.pattern)
    if given is not None and given is behind:
        request = dataclasses.replace(request, camera=given.replace(mosaic=None))
    wanted, grid = grid, _working_bands(model, image, grid)
    if model is not None and grid is not None:
        model = dataclasses.replace(model, prior=model.prior.on_bands(grid))
    found = circumstances_of(image, request, model.wavelengths if model else _DEFAULT_GRID if grid is None else grid)
    if pattern is not None or is_raw(image.attrs):
        smoothing = " Where the picture is flat, noise was averaged over 5 × 5 pixels." * ("noise" in image.attrs)
        found.assume(
            "Each pixel measured one colour and takes the rest from its neighbours, which fails at edges." + smoothing,
            _DEMOSAICKING_ERROR * (pattern is None),  # a model of a mosaic allows for it by itself
        )
    assert found.camera is not None
    camera = found.camera if pattern is None else found.camera.replace(mosaic=pattern)
    if model is None:
        if np.ptp(image.attrs.get("response_wavelengths", 0)) > np.ptp(_DEFAULT_GRID):  # it holds light from there
            require_within(found.camera, _DEFAULT_GRID, may_be_filtered=False)
        model = default_model(camera, wavelengths=grid, colour_error=found.colour_error)
        found.assume(
            "The surfaces are like the paints, fabrics, foods, skins and charts that the default model learned from. "
            "An unusual material, such as one that glows, can have the same colour and lie outside the error bars."
        )
    else:
        model = model.with_camera(camera, colour_error=min(1, np.hypot(model.colour_error, found.colour_error)))
        found.assume("The surfaces are like those that the model learned from.")
    image = _as_taken(_smoothed(_in_strips(image) if is_lazy else image), found)
    estimate = predict(model, image if pattern is None else _measured_samples(image, pattern), grid)
    if wanted is not None:
        estimate = Estimate(*(cube.sel(wavelength=wanted) for cube in (estimate.mean, estimate.std)))
    return estimate, found, model.name


def _exposed(image: xr.DataArray, camera: Camera) -> xr.DataArray:
    """Return a real photograph as a camera with automatic exposure would have stored it."""
    return image if camera.exposure is None else (image * (camera.exposure / image.mean())).clip(0, 1).drop_attrs()


def _by_own_model(
    model: Any,
    image: xr.DataArray,
    request: Request,
    grid: np.ndarray | None,
    *,
    is_lazy: bool,
    allow_other_camera: bool,
    ask_for_std: bool,
) -> tuple[Estimate, Circumstances, str]:
    """Give the image to a model that is bound to one camera and light."""
    info = require_model(model)
    if info.camera and is_raw(image.attrs):
        image = as_learned(image, info.camera, {})
    else:
        checked = image_for(info, image, allow_other_camera=allow_other_camera)
        image = checked.assign_attrs(colour_space="srgb") if is_photograph(image) and info.camera else checked
    own_grid = _DEFAULT_GRID if info.wavelengths is None else _grids.as_grid(info.wavelengths)
    found = circumstances_for(
        info.camera, image, request, own_grid if grid is None else grid, allow_other_camera=allow_other_camera
    )
    # Our own models work on a strip at a time. A user's function gets the whole image, as in an audit.
    if is_lazy and (info.training or info.on_device) and "y" in image.dims and not image.chunks:
        image = image.chunk(y=256)
    if info.camera and (found.gains is not None or is_raw(image.attrs)):
        image = _exposed(_as_taken(image, found), info.camera)
    elif allow_other_camera:
        image = without_record(image)
    estimate = predict(model, image, grid, ask_for_std=ask_for_std)
    if estimate.std is None:
        found.assume("The model gives no error bars.")
    return estimate, found, info.name


def reconstructed(
    image: xr.DataArray,
    model: Any,
    request: Request,
    *,
    wavelengths: Any,
    is_lazy: bool,
    allow_other_camera: bool = False,
    ask_for_std: bool = True,
) -> xr.Dataset:
    """Be `reconstruct` for a labelled image, with two choices that only the command line makes."""
    if allow_other_camera and model is None:
        raise ValueError(option("allow_other_camera", True) + " is for a model of your own; leave it out")
    _checks.number(request.white_reflectance, "white_reflectance", 0.01, 1)
    if request.white is None and request.white_reflectance != Request.white_reflectance:
        raise ValueError(
            option("white_reflectance", request.white_reflectance)
            + " describes a patch, but none is named; give its place with "
            + option("white")
        )
    grid, source = None if wavelengths is None else _grids.as_grid(wavelengths), image.name
    was_balanced, image = "white_balance" in image.attrs, without_balance(image)
    if model is None or (isinstance(model, Mixture) and not allow_other_camera):
        estimate, found, name = _by_prior(model, image, request, grid, is_lazy=is_lazy)
    else:
        choices = {"is_lazy": is_lazy, "allow_other_camera": allow_other_camera, "ask_for_std": ask_for_std}
        estimate, found, name = _by_own_model(model, image, request, grid, **choices)
    if was_balanced:
        found.assume("The image had been white-balanced, and that was undone.")
    record = {
        **({} if source is None else {"source": str(source)}),
        "model": name,
        "camera": found.camera_name,
        "light": found.light_name,
        "scale": "absolute" if found.is_absolute else "relative",
        "assumptions": "\n".join(found.assumptions),
    }
    cubes = {key: cube.assign_attrs(record) for key, cube in vars(estimate).items() if cube is not None}
    pixels = {key: labels for key, labels in image.coords.items() if labels.dims and "channel" not in labels.dims}
    return xr.Dataset(cubes, pixels, record)


def reconstruct(
    image_or_path: Any,
    *,
    model: Any = None,
    camera: Any = None,
    illuminant: Any = None,
    white: Any = None,
    white_reflectance: float = 0.9,
    encoding: str | None = None,
    wavelengths: Any = None,
    allow_other_camera: bool = False,
) -> xr.Dataset:
    """Estimate the spectrum of every pixel of a photograph, with error bars and with nothing to train.

    The estimate is ``E[S | I]``: the mean of the spectra ``S`` that could have given the pixel ``I``, as judged by
    `default_model`. Its 90 % interval is ``mean ± 1.645 std``. The bars are widened for whatever had to be guessed
    about the camera and the light.

    Parameters
    ----------
    image_or_path : path, DataArray or array
        Any file that `open_image` reads, a labelled image, or a bare array with its channels last.
    model : Model, optional
        A model to use instead of the default. A mixture adapts to the image's light, and to a RAW file's camera. Any
        other model must have been made for this camera and light.
    camera : Camera, response, or its name or file, optional
        By default it is the one that a RAW file names or that a simulated capture records, or `presets.srgb` for an
        ordinary photograph. Other images need it.
    illuminant : str, DataArray or array, optional
        The scene's light, as for `illuminate`. By default it is the camera's, or else the black body or daylight
        that matches `white` or a RAW file's white balance.
    white : (x, y) or (left, top, right, bottom), optional
        A white or grey patch, in pixels from the top left of the upright picture. It sets the white balance and the
        scale. If the image is lazy (backed by Dask), this patch is computed at once.
    white_reflectance : float
        The share of the light that the patch reflects: 0.9 for paper or a chart's white, and 0.18 for a grey card.
    encoding : {"linear", "srgb"}, optional
        As for `open_image`, for a file or an array. An 8-bit file that declares nothing is taken as sRGB, unless a
        camera or model is given. So is an array of unsigned integers, unless the camera is a sensor. Floats are linear.
    wavelengths : sequence of float or str, optional
        The bands in nm; by default the model's, which for the default model are 400:10:700.
    allow_other_camera : bool
        Try `model` as it is on an image of another camera or light.

    Returns
    -------
    Dataset
        ``mean`` and ``std`` over the image's pixels and ``wavelength``; a model with no error bars gives no ``std``.
        They are lazy if the image is, or if it has over 4 megapixels. The attributes ``model``, ``camera``, ``light``
        and ``assumptions`` say in words how they were found, and ``scale`` is ``"absolute"`` or ``"relative"``.
        `save_cube` stores it, and `write_report` makes a page of it.

    Examples
    --------
    >>> import numpy as np, spectra
    >>> paper = spectra.as_cube(np.full((4, 4, 31), 0.9), "400:10:700")
    >>> image = spectra.Camera(spectra.open_response("Nikon 5100"), illuminant="3000K").capture(paper)
    >>> found = spectra.reconstruct(image.values, camera="Nikon 5100", white=(1, 1))
    >>> found.attrs["light"], found.attrs["scale"]
    ('3000K, from the white patch', 'absolute')
    >>> round(float(found["mean"][0, 0].sel(wavelength=550)), 1)
    0.9
    """
    if isinstance(model, str | os.PathLike):
        raise TypeError(f"model is the text {str(model)!r}; pass spectra.open_model({str(model)!r})")
    if isinstance(image_or_path, str | os.PathLike):
        is_free = camera is None and model is None
        image = read_image(
            image_or_path, encoding=encoding, divisor=None, clip=needs_clipping(model), presume_srgb=is_free
        )
    else:
        image = _with_encoding(_labelled(image_or_path), encoding)
    is_large = image.size > _MOST_EAGER_PIXELS * image.sizes["channel"]
    request = Request(camera, illuminant, white, white_reflectance)
    return reconstructed(
        image, model, request, wavelengths=wavelengths, is_lazy=is_large, allow_other_camera=allow_other_camera
    )


def needs_clipping(model: Any) -> bool:
    """Tell whether a model learned from images that were clipped to sRGB's gamut, as all but priors did."""
    return model is not None and not isinstance(model, Mixture)
