"""A model that estimates spectra, with error bars, from a prior and a camera."""

import dataclasses
import functools
import math
from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np
import xarray as xr
from array_api_compat import array_namespace

from .._base import _checks
from .._dispatch.arrays import Array, ArrayT, asarray_like, cast, needs_gradient, to_host, with_gradient_of
from .._dispatch.blocks import clone_graph, constant_for, map_pixels, sum_images, with_whole_images
from .._dispatch.labels import Bare
from .._dispatch.resident import resident
from .._kernels.linear import without_negatives
from .._kernels.mixture import posterior
from ..camera.camera import Camera, require_camera
from ..camera.stages.noise import random_generator
from ..camera.steps import blur
from ..cubes.light import is_radiance
from ..io.files import PathLike
from .inputs import model_input, with_all_channels
from .mixture_storage import write_mixture
from .posterior import Posterior, posterior_under
from .prior import Prior

MOST_SAMPLES = 10_000

_PIXELS_FOR_GAIN = 256
_LOST_DETAIL = 0.45  # of the local contrast, for each pixel that lies between two samples of a channel
_NEARLY = 1e-4  # of the ceiling, which a clipped sample may miss by round-off


@dataclass(frozen=True, eq=False)
class _Reading:
    """How an image's numbers become pixels at fixed gain."""

    posterior: Posterior
    ceilings: np.ndarray | None
    """Where the image says that each channel clips."""
    half_step: float
    """What rounding down took away, on average."""

    def clipped(self, image: Array) -> Array:
        """Return which samples are only lower bounds. Values above 1 that nobody declared were never clipped."""
        if self.ceilings is None:
            return (image >= 1 - _NEARLY) & (image <= 1 + _NEARLY)
        return image >= resident(self.ceilings * (1 - _NEARLY), image)

    def pixels(self, image: Array, exposure: Array | None) -> Array:
        """Return the image without the bias of rounding, and without any gain, which `exposure` has first."""
        image = image + self.half_step if self.half_step else image
        return image if exposure is None else image / cast(exposure[..., :1], image.dtype)


def _with_clipped(found: Array, pixels: Array, clipped: Array, reading: _Reading) -> Array:
    """Estimate again the pixels that have a clipped sample. Their gradients stay those of the plain estimate."""
    xp = array_namespace(pixels)
    where = xp.any(clipped, axis=-1) & xp.isfinite(found[..., 0])
    again = reading.posterior.of_clipped(to_host(pixels[where]), to_host(clipped[where]))
    again = with_gradient_of(found[where], asarray_like(again[:, : found.shape[-1]], found))
    found = found.clone() if needs_gradient(found) else found
    found[where] = again
    return found


def _estimate(
    image: Array, exposure: Array | None = None, contrast: Array | None = None, *, reading: _Reading, with_std: bool
) -> Array:
    xp, pixels = array_namespace(image), reading.pixels(image, exposure)
    found = posterior(pixels, filters=reading.posterior.filters, with_std=with_std)
    if xp.any(clipped := reading.clipped(image)):
        found = _with_clipped(found, pixels, clipped, reading)
    if exposure is None or not with_std:
        return found
    mean, std = found[..., : found.shape[-1] // 2], found[..., found.shape[-1] // 2 :]
    gain, doubt = cast(exposure[..., :1], image.dtype), cast(exposure[..., 1:], image.dtype)
    variance = std**2 + (mean * doubt) ** 2 + (0.0 if contrast is None else contrast / gain**2)
    return xp.concat([mean, xp.sqrt(variance)], axis=-1)


def _powers(image: Array) -> Array:
    xp = array_namespace(image)
    brightness = xp.mean(image, axis=-1, keepdims=True)
    return xp.concat([brightness, brightness**2], axis=-1)


def _variance(moments: Array, *, factor: float) -> Array:
    return factor * without_negatives(moments[..., 1:] - moments[..., :1] ** 2)


def _lost_detail(image: Array, pattern: np.ndarray, white: float) -> Array:
    """Return the variance of what demosaicking gets wrong, which follows the contrast within a cell of the mosaic."""
    cell = np.ones((2, *(side | 1 for side in pattern.shape)))
    moments = blur(map_pixels(_powers, image, bands=2), cell / cell[0].size)
    factor = (_LOST_DETAIL * (math.sqrt(pattern.size) - 1) / white) ** 2
    return map_pixels(functools.partial(_variance, factor=factor), moments, bands=1)


def _draw(image: Array, exposure: Array | None = None, *, reading: _Reading, count: int, seed: int) -> Array:
    pixels, clipped = (
        to_host(array).reshape(-1, image.shape[-1])
        for array in (reading.pixels(image, exposure), reading.clipped(image))
    )
    found, known = (
        np.full((len(pixels), count, len(reading.posterior.weights)), np.nan),
        np.isfinite(pixels).all(axis=1),
    )
    found[known] = reading.posterior.draws(pixels[known], clipped[known], count, seed)
    return asarray_like(found.reshape(*image.shape[:-1], -1), image)


def _guess_exposure(images: Array, *, reading: _Reading, level: float) -> Array:
    """Return each image's gain and its relative spread."""
    pixels = to_host(reading.pixels(images, None)).reshape(-1, math.prod(images.shape[-3:-1]), images.shape[-1])
    found = np.reshape([reading.posterior.guessed_gain(some, level) for some in pixels], (*images.shape[:-3], 2))
    return asarray_like(found, images, array_namespace(images).float64)


def _thinned(images: Array) -> Array:
    """Return a few hundred pixels from all over each image."""
    rows = images[..., :: max(1, images.shape[-3] // math.isqrt(_PIXELS_FOR_GAIN)), :, :]
    return rows[..., :: max(1, rows.shape[-2] * rows.shape[-3] // _PIXELS_FOR_GAIN), :]


@dataclass(frozen=True, eq=False)
class Mixture:
    """A prior over spectra, seen through a camera. `spectra.fit` and `spectra.default_model` make one."""

    prior: Prior = field(repr=False)
    camera: Camera
    training: dict[str, Any] = field(repr=False)
    """The names of the training scenes, and the seed of the fit."""
    light: dict[str, Any] = field(repr=False)
    """What the training scenes said of their light, which holds for the model's cubes too."""
    colour_error: float = 0.0
    """The relative standard deviation of the camera's values beyond noise, as from an estimated response."""
    name: str = "mixture"

    def __post_init__(self) -> None:
        _checks.number(self.colour_error, "colour_error", 0, 1)
        if require_camera(self.camera).illuminant is not None and is_radiance(self.light):
            raise ValueError("the prior is of radiance, which would be lit twice; use a camera with illuminant=None")
        self._posterior  # noqa: B018 - a camera that does not cover the bands is refused now

    @functools.cached_property
    def _posterior(self) -> Posterior:
        return posterior_under(self.prior, self.camera, self.colour_error)

    @property
    def wavelengths(self) -> np.ndarray:
        """The bands of its cubes, in nm."""
        return self.prior.wavelengths

    def with_camera(self, camera: Camera, *, colour_error: float = 0.0) -> Self:
        """Return the same prior under another response, light, noise or exposure. Nothing is fitted again."""
        return dataclasses.replace(self, camera=camera, colour_error=colour_error)

    def __call__(self, image: ArrayT, *, axis: int = -1, allow_other_camera: bool = False) -> ArrayT:
        """Return the cube for a labelled or bare image, whose channels lie along `axis`.

        An image that records another response, light, exposure mode or encoding is refused, unless
        `allow_other_camera` is true.
        """
        bare = self._input(image, axis, allow_other_camera)
        return self._cube(bare, self._mapped(_estimate, bare, 1, with_std=False))

    def predict(self, image: Any, *, axis: int = -1, allow_other_camera: bool = False) -> Any:
        """Return that cube as ``mean``, and its standard deviation as ``std``.

        They come in a Dataset for a labelled image, and in a dict for a bare one. The 90 % interval of a sample
        is ``mean ± 1.645 std``.
        """
        bare, bands = self._input(image, axis, allow_other_camera), self.wavelengths.size
        both = self._mapped(_estimate, bare, 2, with_std=True)
        parts = {"mean": self._cube(bare, both[..., :bands]), "std": self._cube(bare, both[..., bands:])}
        return xr.Dataset(parts, attrs=self.light) if isinstance(image, xr.DataArray) else parts

    def sample(
        self, image: ArrayT, count: int = 10, *, seed: Any = None, axis: int = -1, allow_other_camera: bool = False
    ) -> ArrayT:
        """Return `count` cubes that could each have given the image, along a new first dimension ``sample``.

        All pixels share their random numbers, so a surface of one colour gets one spectrum in each cube. Samples
        keep the image's colours within its noise, and so may dip below zero. No gradient passes. If the image has a
        dimension ``sample`` already, as that of a table may, the new one is ``draw``.
        """
        _checks.number(count, "count", 1, MOST_SAMPLES, whole=True)
        bare, bands, count = self._input(image, axis, allow_other_camera), self.wavelengths.size, int(count)
        found = self._mapped(_draw, bare, count, count=count, seed=int(random_generator(seed).integers(1 << 63)))
        cubes = [self._cube(bare, found[..., index * bands : (index + 1) * bands]) for index in range(count)]
        if bare.source is None:
            return array_namespace(found).stack(cubes)
        return xr.concat(cubes, "draw" if "sample" in (*cubes[0].dims, *cubes[0].coords) else "sample")

    def save(self, path: PathLike) -> None:
        """Write the model, with its camera and wavelengths, for `spectra.open_model`."""
        write_mixture(path, vars(self))

    def _input(self, image: Any, axis: int, allow_other_camera: bool) -> Bare:
        return model_input(image, self.camera, {}, axis=axis, allow_other_camera=allow_other_camera)

    def _cube(self, image: Bare, spectra: Array) -> Any:
        return image.restore(spectra, dim="wavelength", labels=self.wavelengths, attrs=self.light)

    def _mapped(self, kernel: Any, image: Bare, cubes: int, **options: Any) -> Array:
        """Return what a kernel makes of an image: so many cubes, side by side along the bands."""
        camera, data, others = self.camera, with_all_channels(image.data, self.camera, {}), []
        half_step = 0.5 / (2**camera.bits - 1) if camera.bits and not camera.is_srgb else 0.0
        reading = _Reading(self._posterior, _ceilings(image, camera), half_step)
        if camera.exposure is not None:
            guess = functools.partial(_guess_exposure, reading=reading, level=camera.exposure)
            few = with_whole_images(_thinned(clone_graph(data)))
            others = [sum_images(guess, few, totals=2)[..., None, None, :]]
        if camera.pattern is not None and options.get("with_std"):
            known_gain = constant_for(np.reshape([1.0, 0.0], (*[1] * (data.ndim - 1), 2)), data)
            white = float(self._posterior.weights.sum(axis=0).mean())
            others = [*(others or [known_gain]), _lost_detail(data, camera.pattern, white)]
        kernel = functools.partial(kernel, reading=reading, **options)
        return map_pixels(kernel, data, *others, bands=cubes * self.wavelengths.size)


def _ceilings(image: Bare, camera: Camera) -> np.ndarray | None:
    # Demosaicking overshoots beside a clipped sample.
    if (declared := image.attrs.get("saturation", None if camera.pattern is None else 1)) is None:
        return None
    if (ceilings := np.ravel(declared).astype(float)).size not in (1, camera.channels) or not (ceilings > 0).all():
        raise ValueError(f"the image's saturation is {declared!r}; give one positive value, or one for each channel")
    return ceilings
