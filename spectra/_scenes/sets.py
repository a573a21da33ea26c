"""Sets of scenes: checking, naming, sampling and seeding them."""

import contextlib
import hashlib
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import xarray as xr
from array_api_compat import array_namespace

from .._base.messages import advice, option
from .._dispatch.arrays import as_float, as_fractions, to_host
from .._kernels.agreement import are_strangers
from ..cubes import _grids

Scenes = Mapping[Any, xr.DataArray]

UNSCALED = 4.0  # times full scale, for the mean of an image
_SAMPLED_SIDE = 64
_HIGHLIGHTS = 0.01  # the share of an image that may be far too bright, as lamps are


class UnusableSceneError(ValueError):
    """A scene that was read, but has nothing to work with. The run goes on without it."""


@dataclass(frozen=True, eq=False)
class Derived(Mapping[Any, xr.DataArray]):
    """Scenes that are made from those of another set when they are asked for."""

    scenes: Scenes
    sources: Mapping[Any, tuple[Any, Callable[[xr.DataArray], xr.DataArray] | None]]
    """For each name, that of the original and any function to apply to it."""

    def __getitem__(self, name: Any) -> xr.DataArray:
        original, make = self.sources[name]
        return self.scenes[original] if make is None else make(checked_scene(self.scenes[original]).compute())

    def __iter__(self) -> Iterator[Any]:
        return iter(self.sources)

    def __len__(self) -> int:
        return len(self.sources)


def sampled_names(scenes: Scenes, fraction: float, seed: int) -> list[Any]:
    """Return a random share of the names, in their order. With one seed, a smaller share is part of a larger."""
    ranked = sorted(scene_names(scenes), key=lambda name: scene_seed(seed, name, "sample"))
    chosen = set(ranked[: max(1, round(fraction * len(scenes)))])
    return [name for name in scenes if name in chosen]


def scene_names(scenes: Any) -> list[Any]:
    """Return the names in a set that is not empty."""
    if not isinstance(scenes, Mapping):
        raise TypeError(
            f"scenes is a {type(scenes).__name__}; pass spectra.open_scenes(folder), or a dict from name to cube"
        )
    if not scenes:
        raise ValueError("scenes is empty; pass at least one")
    for name in scenes:
        if isinstance(name, tuple):
            raise TypeError(f"a scene is named {name!r}; name scenes with strings or numbers")
    return list(scenes)


def checked_scene(cube: Any) -> xr.DataArray:
    """Return one scene as (y, x, wavelength)."""
    if not isinstance(cube, xr.DataArray):
        raise TypeError(f"it is a {type(cube).__name__} with no wavelengths; label it with spectra.as_cube")
    if set(cube.dims) != {"y", "x", "wavelength"}:
        raise ValueError(f"it has dimensions {cube.dims}; give each scene just 'y', 'x' and 'wavelength'")
    _grids.labelled_grid(cube, "it")
    return cube.transpose("y", "x", "wavelength")


def require_scaled(exposed: Any) -> None:
    """Refuse a scene whose unclipped image lies far above full scale."""
    if 0 not in exposed.shape and (level := float(array_namespace(exposed).mean(exposed))) > UNSCALED:
        raise ValueError(
            f"its image has a mean of {level:.4g} where 1 is full scale, so it is probably in counts; "
            "open it with "
            + option("divisor")
            + " the value that means 1, or "
            + advice("give the camera an exposure", "pass --exposure")
        )


def sampled_pixels(cube: xr.DataArray) -> xr.DataArray:
    """Return a few thousand evenly spaced pixels of a scene."""
    steps = {dim: slice(None, None, max(1, cube.sizes.get(dim, 1) // _SAMPLED_SIDE)) for dim in "yx"}
    return cube.isel(steps, missing_dims="ignore")


def without_highlights(values: np.ndarray) -> np.ndarray:
    """Return finite values with the few brightest brought down to the others."""
    return values.clip(max=np.quantile(values, 1 - _HIGHLIGHTS, method="higher"))


def _require_fractions(cube: xr.DataArray) -> None:
    """Refuse a reflectance that lies far above 1. Without a camera, nothing says how large a radiance may be."""
    if cube.attrs.get("quantity") != "reflectance":
        return
    values = to_host(sampled_pixels(cube).data)
    if (values := values[np.isfinite(values)]).size and (level := without_highlights(values).mean()) > UNSCALED:
        raise ValueError(
            f"it is a reflectance with a mean of {level:.4g}, so it is probably in percent or counts; "
            "open it with " + option("divisor") + " the value that means 1"
        )


def content_digest(values: np.ndarray) -> str:
    """Return a text that tells scenes apart, whatever their name or float type, from a sample of their pixels."""
    sample = values[:: max(1, len(values) // 64), :: max(1, values.shape[1] // 64)]
    return hashlib.sha256(repr(values.shape).encode() + sample.astype(np.float32).tobytes()).hexdigest()[:32]


def whole_digest(values: np.ndarray) -> str:
    """Return a text that changes with any sample of a scene, as float32, and not with its layout in memory."""
    digest = hashlib.sha256(repr(values.shape).encode())
    for row in values:  # so that no copy of the scene is made
        samples = np.add(row, 0, dtype=np.float32, order="C")  # adding turns -0 into 0
        samples[np.isnan(samples)] = np.nan  # which has many bit patterns
        digest.update(samples)
    return digest.hexdigest()[:32]


def labelled_image(image: Any) -> xr.DataArray:
    """Return an image with names for its dimensions. A bare one is (y, x, channel)."""
    if isinstance(image, xr.DataArray):
        return image
    if np.ndim(image) != 3:
        found = f"of shape {np.shape(image)}" if np.ndim(image) else f"a {type(image).__name__}"
        raise TypeError(f"its image is {found}; pass a (y, x, channel) array, or spectra.open_image(path)")
    return xr.DataArray(to_host(image), dims=("y", "x", "channel"))


def given_image(images: Mapping[Any, Any], name: Any, cube: xr.DataArray) -> xr.DataArray:
    """Return a scene's real image as (y, x, channel), once it is known to show the scene pixel for pixel."""
    if not isinstance(images, Mapping):
        raise TypeError(f"images is a {type(images).__name__}; pass a dict from each scene's name to its image")
    if name not in images:
        raise ValueError("images has no entry with that name; give every scene its image")
    try:
        image = labelled_image(images[name])
    except (ValueError, OSError) as error:
        raise UnusableSceneError(str(error)) from None
    if dict(image.sizes) != {"y": cube.sizes["y"], "x": cube.sizes["x"], "channel": image.sizes.get("channel")}:
        raise ValueError(
            f"it has sizes {dict(cube.sizes)} but its image has {dict(image.sizes)}; give both the same pixels"
        )
    image = image.transpose("y", "x", "channel").compute()
    _require_fractions(cube)
    if are_strangers(to_host(cube.data), to_host(image.data)):
        raise ValueError(
            "its image does not show it: the spectra explain almost none of the image's detail, so the pairs are "
            "shuffled, or one of the two is turned or shifted; give each spectrum its own pixel in images"
        )
    return image


def paired_image(images: Mapping[Any, Any], name: Any, cube: xr.DataArray) -> xr.DataArray:
    """Return the `given_image` as floats."""
    image = given_image(images, name, cube)
    return image.copy(data=as_float(as_fractions(image.data), "the image"))


@contextlib.contextmanager
def naming(scene: Any) -> Iterator[None]:
    """Say which scene a complaint about input concerns."""
    try:
        yield
    except (ValueError, TypeError) as error:
        if type(error) in (ValueError, TypeError):
            raise type(error)(f"scene {scene!r}: " + str(error)).with_traceback(error.__traceback__) from None
        error.add_note(f"This happened in scene {scene!r}.")
        raise


def scene_seed(seed: int, scene: Any, purpose: str) -> int:
    """Return a seed for one scene, which the other scenes in the set and their order do not affect."""
    return int.from_bytes(hashlib.sha256(repr((int(seed), str(scene), purpose)).encode()).digest()[:16])
