"""Giving a model an image in the form that it learned from: linear floats, with the channels in its order."""

import contextlib
import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import xarray as xr

from .._base.messages import option
from .._dispatch.arrays import Array, as_float, as_fractions
from .._dispatch.blocks import map_pixels
from .._dispatch.labels import Bare, unlabel
from .._kernels.digitising import srgb_decoded
from .._scenes.sets import labelled_image
from ..camera.camera import Camera
from ..camera.demosaicking import demosaic
from ..camera.patterns import checked_mosaic, pattern_text, require_phase
from ..camera.record import require_fitting_image, require_own_camera, without_record
from ..camera.responses import channel_labels
from .protocol import ModelInfo

_INITIALS = {"red": "r", "green": "g", "blue": "b"}


def _in_order(image: Any, labels: Any) -> Any:
    """Return an image with its channels in the order of some labels, if it has those."""
    if labels is None or (own := channel_labels(image)) is None:
        return image
    found, wanted = ([_INITIALS.get(text := str(n).casefold(), text) for n in names] for names in (own, labels))
    if found == wanted or sorted(found) != sorted(set(wanted)):
        return image
    return image.isel(channel=[found.index(label) for label in wanted])


def learned_labels(camera: Camera | None, record: Mapping[str, Any]) -> Any:
    """Return the labels of a model's channels in its order, if it knows them."""
    return channel_labels(camera.response) if camera else record.get("labels")


def as_learned(image: Any, camera: Camera | None, record: Mapping[str, Any], axis: int = -1) -> Any:
    """Convert an image to the form that a model learned from, as its camera or its record of images describes it.

    For a model of sRGB, unsigned integers are a photograph's stored values unless they say that they are linear.
    """
    fractions = as_fractions(image)
    encoding = getattr(image, "attrs", {}).get("encoding", "linear" if fractions is image else "srgb")
    if encoding == "srgb" and (camera.is_srgb if camera else record.get("colour_space") == "srgb"):
        bare = unlabel(fractions, axis, name="image", dim="channel")
        attrs = bare.attrs | {"encoding": "linear", "colour_space": "srgb"}
        fractions = bare.restore(map_pixels(srgb_decoded, bare.data), attrs=attrs)
    return _in_order(fractions, learned_labels(camera, record))


def _behind(mosaic: Any) -> Camera:
    """Return a camera of which only the mosaic is known, as a name, rows of numbers, or the text of those."""
    cells = checked_mosaic(mosaic)
    return Camera(np.eye(3 if isinstance(cells, str) else np.unique(cells).size), mosaic=cells)


def mosaic_camera(camera: Camera | None, record: Mapping[str, Any]) -> Camera | None:
    """Return a camera with the mosaic of a model's raw frames, simulated or measured, or None if it takes none."""
    if camera is not None:
        return None if camera.pattern is None else camera
    return _behind(record["mosaic"]) if "mosaic" in record else None


def pattern_of(camera: Camera | None, record: Mapping[str, Any]) -> np.ndarray | None:
    """Return the pattern of the `mosaic_camera`."""
    return None if (behind := mosaic_camera(camera, record)) is None else behind.pattern


def channels_of(camera: Camera | None, record: Mapping[str, Any]) -> int:
    """Return the channels of a model's images, once any raw frame is demosaicked."""
    return known.channels if (known := camera or mosaic_camera(None, record)) else record["channels"]


def with_all_channels(image: Array, camera: Camera | None, record: Mapping[str, Any]) -> Array:
    """Return a model's bare (..., y, x, channel) input, demosaicked if it is a raw frame."""
    return image if (behind := mosaic_camera(camera, record)) is None else demosaic(image, behind)


def _require_raw_frame(image: Bare, pattern: np.ndarray, *, allow_other_camera: bool) -> None:
    """Refuse what cannot be a frame behind a model's mosaic."""
    if image.bands != 1 or None in image.axes:
        sizes = tuple(size for size, axis in zip(image.data.shape, image.axes, strict=True) if axis is not None)
        raise ValueError(
            f"image has shape {sizes}, but the model takes a mosaic's raw frames; "
            "pass one as (y, x, 1), as with frame[..., None], and do not demosaic it"
        )
    theirs = None if allow_other_camera else pattern_of(None, image.attrs)
    if theirs is not None and not np.array_equal(theirs, pattern):
        raise ValueError(
            f"the model does not fit the camera of this image: its mosaic is {pattern_text(theirs)}, not "
            f"{pattern_text(pattern)}; fit a model to that camera, or pass " + option("allow_other_camera", True)
        )
    require_phase(image.source, pattern)


def model_input(
    image: Any, camera: Camera | None, record: Mapping[str, Any], *, axis: int, allow_other_camera: bool
) -> Bare:
    """Convert an image with `as_learned` and strip its labels. Refuse one that does not fit the model."""
    if isinstance(image, str | os.PathLike | Mapping):
        raise TypeError(f"image is a {type(image).__name__}; pass one array, such as spectra.open_image(path)")
    if "wavelength" in (dims := getattr(image, "dims", ())) and "channel" not in dims:
        raise ValueError("image is a cube, and a model takes a camera's image; pass camera.capture(cube)")
    bare = unlabel(as_learned(image, camera, record, axis), axis, name="image", dim="channel")
    if (pattern := pattern_of(camera, record)) is not None:
        _require_raw_frame(bare, pattern, allow_other_camera=allow_other_camera)
    require_fitting_image(camera, {"channels": bare.bands, **record}, bare, allow_other_camera=allow_other_camera)
    return bare


def image_for(model: ModelInfo, image: xr.DataArray, *, allow_other_camera: bool) -> xr.DataArray:
    """Convert and check an image on behalf of any model, since a user's own does neither."""
    image = as_learned(image, model.camera, model.training.get("images", {}))
    image = image.copy(deep=False, data=as_float(image.data, "the image"))
    if allow_other_camera:
        return without_record(image)
    if model.camera:
        require_own_camera(model.camera, unlabel(image, name="image", dim="channel"))
    return image


def _as_raw_frame(image: xr.DataArray, mosaic: Any) -> xr.DataArray:
    """Return a measured frame that records its mosaic as a capture does."""
    pattern = _behind(mosaic).pattern
    assert pattern is not None
    _require_raw_frame(unlabel(image, name="image", dim="channel"), pattern, allow_other_camera=False)
    return image.assign_attrs(mosaic=pattern_text(pattern))


@dataclass(frozen=True, eq=False)
class _Ordered(Mapping[Any, Any]):
    images: Mapping[Any, Any]
    labels: Any
    mosaic: Any

    def __getitem__(self, name: Any) -> Any:
        image = labelled_image(_in_order(self.images[name], self.labels))
        if (mosaic := image.attrs.get("mosaic") if self.mosaic is None else self.mosaic) is not None:
            image = _as_raw_frame(image, mosaic)
        if self.labels is None or image.sizes.get("channel") != len(self.labels):
            return image.drop_vars("channel", errors="ignore")
        return image.assign_coords(channel=self.labels)

    def __contains__(self, name: object) -> bool:
        return name in self.images

    def __iter__(self) -> Iterator[Any]:
        return iter(self.images)

    def __len__(self) -> int:
        return len(self.images)


def in_one_order(images: Any, names: Sequence[Any], labels: Any = None, mosaic: Any = None) -> Any:
    """Return measured images whose channels all have the labels of the first scene's, in the order of any `labels`.

    They are raw frames if they say so, or if a `mosaic` is given.
    """
    for name in names if isinstance(images, Mapping) else ():
        with contextlib.suppress(KeyError, ValueError, OSError):  # the scene's own task will say what is wrong
            return _Ordered(images, channel_labels(_in_order(images[name], labels)), mosaic)
    return images
