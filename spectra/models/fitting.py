"""Fitting classical models in one pass over the scenes."""

import functools
from dataclasses import dataclass
from typing import Any, Literal, get_args

import numpy as np
import xarray as xr

from .._base import _checks
from .._base.messages import option
from .._dispatch.arrays import to_host
from .._dispatch.labels import require_same_labels
from .._scenes.moments import common_light, gram_inverse, light_of, total_of
from .._scenes.sets import Scenes, UnusableSceneError, content_digest, paired_image, scene_names, scene_seed
from .._scenes.strips import products, strip_sums
from .._scenes.tasks import require_usable
from ..camera.camera import Camera, require_camera
from ..camera.record import image_record
from ..camera.responses import channel_labels
from ..cubes import _grids
from ..cubes.cube import as_cube
from .features import METHODS, Method, expand, terms
from .inputs import in_one_order, pattern_of, with_all_channels
from .mixture_fitting import fit_mixture
from .regression import Regression
from .window_equations import expected_image, normal_equations, solved
from .window_filter import WindowFilter
from .windows import Window, window_for

FitError = Literal["squared", "relative"]

NEAR_ZERO = 0.01
"""A sample below this share of its scene's mean is too small to divide by."""


@dataclass(frozen=True)
class Moments:
    """The normal equations of some scenes. The Gram matrix is for all bands, or for each if they have weights."""

    gram: np.ndarray  # (1 or bands, terms, terms), or for a window (positions, terms, terms)
    cross: np.ndarray  # (bands, terms), or for a window (positions, bands, terms)
    pixels: int
    grid: np.ndarray
    light: dict[str, Any]
    images: dict[str, Any]
    """The number of channels, and what measured images say of themselves."""
    digests: tuple[str, ...]

    def __add__(self, other: "Moments") -> "Moments":
        _grids.require_same(other.grid, "it", self.grid, "an earlier scene")
        if other.images != self.images:
            raise ValueError(
                f"its image has {other.images} but an earlier one has {self.images}; use one camera's images"
            )
        light = common_light(self.light, other.light)
        return Moments(
            self.gram + other.gram,
            self.cross + other.cross,
            self.pixels + other.pixels,
            self.grid,
            light,
            self.images,
            self.digests + other.digests,
        )


def _mean_size(image: np.ndarray, spectra: np.ndarray) -> float:
    total, count = strip_sums(lambda _, truth: (np.abs(truth).sum(), truth.size), image, spectra)
    return total / max(count, 1)


def _pixel_equations(
    image: np.ndarray, spectra: np.ndarray, method: str, degree: int, relative: bool, noise: list[float] | None
) -> tuple[np.ndarray, np.ndarray, int]:
    """Return the sums of `Moments` for a model that takes each pixel alone."""
    count = len(terms(method, image.shape[-1], degree))
    floor = NEAR_ZERO * _mean_size(image, spectra) if relative else 0

    def equations(values: np.ndarray, truth: np.ndarray) -> tuple[np.ndarray, np.ndarray, int]:
        features = expand(values, method, degree)
        if relative:
            weights = np.divide(1, np.maximum(np.abs(truth), floor) ** 2, where=truth != 0, out=np.zeros_like(truth))
            gram = np.array([np.dot(features.T * weight, features) for weight in weights.T])
            truth *= weights
        else:
            weights, gram = np.ones((len(truth), 1)), products(features, features)[None]
        if noise is not None:
            variances = noise[0] * (weights.T @ features) + noise[1] * weights.sum(axis=0)[:, None]
            gram += variances[:, None] * np.eye(count)
        return gram, products(features, truth).T, len(truth)

    gram, cross, pixels = strip_sums(equations, image, spectra, width=count)
    return gram, cross, pixels


def scene_moments(
    name: Any,
    cube: xr.DataArray,
    _extra: None,
    *,
    method: str,
    degree: int,
    error: str,
    side: int | None,
    source: Camera | Scenes,
    seed: int,
) -> Moments:
    """Return one scene's share of the normal equations."""
    spectra, noise, record = to_host(cube.data), None, {}
    require_usable(cube, camera := source if isinstance(source, Camera) else None)
    if not isinstance(source, Camera):
        measured = paired_image(source, name, cube)
        record = image_record(measured)
        image = np.where(np.isfinite(spectra).all(axis=-1, keepdims=True), to_host(measured.data), np.nan)
    window = window_for(side, pattern_of(camera, record), method, error)
    if camera is not None:
        # No variance describes what demosaicking does to noise, or the traces of JPEG in a window.
        is_described = camera.jpeg is None if window else method == "wiener" and camera.pattern is None
        if is_described:
            image, noise = expected_image(camera, cube)
        else:
            image = to_host(camera.capture(cube, seed=scene_seed(seed, name, "fit")).data)
        record = {"channels": camera.samples_per_pixel}
    if window:
        gram, cross, pixels = normal_equations(image, spectra, window, noise)
    else:
        image = with_all_channels(image, camera, record)
        gram, cross, pixels = _pixel_equations(image, spectra, method, degree, error == "relative", noise)
    if not pixels:
        raise UnusableSceneError("its image is masked wherever it has a whole spectrum")
    return Moments(
        gram, cross, pixels, _grids.labelled_grid(cube, "it"), light_of(cube), record, (content_digest(spectra),)
    )


def _solve(moments: Moments, ridge: float, window: Window | None) -> np.ndarray:
    """Return the (terms, bands) coefficients, or a window's. Terms that repeat others share their weight."""
    count = moments.cross.shape[-1]
    if moments.pixels < count or not moments.gram.any():
        raise ValueError(
            f"the scenes have {moments.pixels} usable pixels for {count} terms, or are black; "
            "add scenes, and drop any band that is masked throughout"
        )
    gram = moments.gram + ridge * moments.pixels * np.eye(count)
    return solved(window, gram, moments.cross) if window else (gram_inverse(gram) @ moments.cross[..., None])[..., 0].T


def _as_one_scene(cube: xr.DataArray, image: Any) -> tuple[Scenes, Scenes]:
    """Return measured spectra and their camera values, of any pixel dimensions, as a scene one pixel high."""
    spectra, values = cube.transpose(..., "wavelength"), image
    if isinstance(image, xr.DataArray):
        require_same_labels(cube, "scenes", image, "images", spectra.dims[:-1])
        values = image.transpose(*(dim for dim in spectra.dims[:-1] if dim in image.dims), ...).data
    if np.shape(values)[:-1] != spectra.shape[:-1]:
        raise ValueError(
            f"the spectra have shape {spectra.shape} but images has {np.shape(values)}; give each spectrum its channels"
        )
    rows = (to_host(array).reshape(1, -1, np.shape(array)[-1]) for array in (spectra.data, values))
    scene = as_cube(next(rows), _grids.labelled_grid(cube, "scenes")).assign_attrs(cube.attrs)
    measured = xr.DataArray(next(rows), dims=("y", "x", "channel"), attrs=getattr(image, "attrs", {}))
    labels = channel_labels(image)
    return {"pairs": scene}, {"pairs": measured if labels is None else measured.assign_coords(channel=labels)}


def fit(
    method: Method,
    scenes: Scenes | xr.DataArray,
    camera: Camera | None = None,
    *,
    images: Any = None,
    degree: int | None = None,
    error: FitError = "squared",
    ridge: float = 0.0,
    window: int | None = None,
    mosaic: Any = None,
    components: int | None = None,
    seed: int = 0,
    progress: bool | None = None,
) -> Any:
    """Fit a classical model: a regression from pixels to spectra, or a mixture, which also gives error bars.

    A regression is the matrix ``M`` that minimises ``mean(w (φ(I) M − S)²) + ridge · ‖M‖²`` in each band, where
    ``φ(I)`` is the features of a pixel ``I``, ``S`` its spectrum and ``w`` a weight. A mixture is a prior ``p(S)`` over
    spectra, which gives ``E[S | I]`` and ``Var[S | I]`` under any camera.

    Scenes are read one at a time, and memory does not grow with their number. Masked pixels are left out.
    The work runs on the active Dask scheduler, if one was chosen. Scenes that cannot be read, or that are black or
    have no whole spectrum, are named in a warning and in ``model.training["failed"]``.

    Parameters
    ----------
    method : {"wiener", "polynomial", "root-polynomial", "mixture"}
        For ``"wiener"``, φ is the pixel itself, and the camera's shot, read and rounding noise enter by their
        variances. The others are fitted to simulated captures, with φ the products of up to `degree` channels, or
        their roots, which scale with the light. None has a constant term.
    scenes : Mapping of str to DataArray
        Cubes on one grid. A mixture also takes one table, such as (sample, wavelength) reflectances.
    camera : Camera
        The camera to simulate. Leave it out if you pass `images`.
    images : Mapping of str to DataArray, or one array, optional
        Measured images under the scenes' names, for a camera whose response is not known. If `scenes` is one cube, such
        as a chart's (patches, wavelength) spectra, it is one (patches, channels) array. ``"wiener"`` is then plain
        least squares. An image that does not show its scene is refused.
    degree : int, optional
        By default 2.
    error : {"squared", "relative"}
        ``w`` is 1, or ``1 / S²``. Zeros are then left out, and other samples count as at least 1 % of their
        scene's mean.
    ridge : float
    window : int, optional
        For ``"wiener"``, φ becomes the samples in a square of this odd side around the pixel, which also undoes a
        lens's blur. A mosaic gets a filter for each position in its pattern, and by default a window of 7 for 2×2,
        11 up to 4×4, and beyond that twice its side plus 3. Otherwise the default is 1: each pixel alone, after
        `demosaic` if there is a mosaic.
    mosaic : str or array, optional
        The mosaic of measured raw frames that do not record their own, as for `Camera`.
    components : int, optional
        The largest number of components in a mixture; by default 128. A mixture takes no `images`, `degree`, `error` or
        `ridge`.
    seed : int
        For the noise of simulated captures, and for the spectra that a mixture draws.
    progress : bool, optional
        By default, a bar shows on a terminal.

    Returns
    -------
    Model
        A function from image to cube, with `camera`, `wavelengths` and `save`. A mixture also has `predict`,
        `sample` and `with_camera`.

    Examples
    --------
    >>> import spectra
    >>> scenes = spectra.datasets.generated_scenes(2, split="train")
    >>> camera = spectra.Camera(spectra.open_response("Nikon 5100"), npe=1000)
    >>> model = spectra.fit("wiener", scenes, camera)
    >>> model(camera.capture(scenes["generated_train_0"], seed=0)).dims
    ('y', 'x', 'wavelength')
    """
    if not isinstance(method, str):
        raise TypeError(f"method is a {type(method).__name__}; name it first, as in fit('wiener', scenes, camera)")
    _checks.one_of(method, METHODS, "method")
    _checks.one_of(error, get_args(FitError), "error")
    _checks.number(ridge, "ridge", 0)
    _checks.number(seed, "seed", 0, whole=True)
    if method == "mixture":
        given = {"images": images, "degree": degree, "ridge": ridge or None, "window": window, "mosaic": mosaic}
        for name, value in given.items():
            if value is not None:
                raise ValueError(option(name) + " is for regressions, and a mixture has no use for it; leave it out")
        _checks.one_of(error, ["squared"], "the error of a mixture")
        return fit_mixture(scenes, camera, components, seed, progress)
    if components is not None:
        raise ValueError(option("components") + f" is for the mixture, and method is {method!r}; leave it out")
    degree = (1 if method == "wiener" else 2) if degree is None else degree
    _checks.number(degree, f"the degree of {method!r}", 1, 1 if method == "wiener" else 10, whole=True)
    if images is not None and camera is not None:
        raise ValueError(
            "both camera and images were given; a model is fitted to simulated or to measured images, so drop one"
        )
    if mosaic is not None and images is None:
        raise ValueError("mosaic describes measured images, and none were given; pass it to the camera instead")
    is_spatial = (
        window_for(window, None, method, error) or mosaic is not None or "mosaic" in getattr(images, "attrs", ())
    )
    if isinstance(scenes, xr.DataArray) and images is not None and is_spatial:
        scenes, images = {"scene": scenes}, {"scene": images}
    if isinstance(scenes, xr.DataArray):
        scenes, images = ({"scene": scenes}, None) if images is None else _as_one_scene(scenes, images)
    names, degree = scene_names(scenes), int(degree)
    source = require_camera(camera) if images is None else in_one_order(images, names, mosaic=mosaic)
    work = functools.partial(
        scene_moments, method=method, degree=degree, error=error, side=window, source=source, seed=seed
    )
    moments, record = total_of(work, scenes, "Fitting", progress)
    training = {
        "scenes": record["scenes"],
        "digests": list(moments.digests),
        "failed": record["failed"],
        "error": error,
        "ridge": float(ridge),
        "seed": int(seed),
        "images": moments.images,
    }
    found = window_for(window, pattern_of(camera, moments.images), method, error)
    kind = WindowFilter if found else Regression
    return kind(method, degree, camera, moments.grid, _solve(moments, ridge, found), training, moments.light)
