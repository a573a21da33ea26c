"""Giving a model an image in the form that it learned from: linear floats, with the channels in its order."""

import contextlib
import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import xarray as xr

from .._dispatch.arrays import as_float, as_fractions
from .._dispatch.blocks import map_pixels
from .._dispatch.labels import Bare, unlabel
from .._kernels.digitising import srgb_decoded
from .._scenes.sets import labelled_image
from ..camera.camera import Camera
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


def model_input(
    image: Any, camera: Camera | None, record: Mapping[str, Any], *, axis: int, allow_other_camera: bool
) -> Bare:
    """Convert an image with `as_learned` and strip its labels. Refuse one that does not fit the model."""
    if isinstance(image, str | os.PathLike | Mapping):
        raise TypeError(f"image is a {type(image).__name__}; pass one array, such as spectra.open_image(path)")
    if "wavelength" in (dims := getattr(image, "dims", ())) and "channel" not in dims:
        raise ValueError("image is a cube, and a model takes what a camera makes of one; pass camera.capture(cube)")
    bare = unlabel(as_learned(image, camera, record, axis), axis, name="image", dim="channel")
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


@dataclass(frozen=True, eq=False)
class _Ordered(Mapping[Any, Any]):
    images: Mapping[Any, Any]
    labels: Any

    def __getitem__(self, name: Any) -> Any:
        image = labelled_image(_in_order(self.images[name], self.labels))
        if self.labels is None or image.sizes.get("channel") != len(self.labels):
            return image.drop_vars("channel", errors="ignore")
        return image.assign_coords(channel=self.labels)

    def __contains__(self, name: object) -> bool:
        return name in self.images

    def __iter__(self) -> Iterator[Any]:
        return iter(self.images)

    def __len__(self) -> int:
        return len(self.images)


def in_one_order(images: Any, names: Sequence[Any], labels: Any = None) -> Any:
    """Return measured images whose channels all have the labels of the first scene's, in the order of any `labels`."""
    for name in names if isinstance(images, Mapping) else ():
        with contextlib.suppress(KeyError, ValueError, OSError):  # the scene's own task will say what is wrong
            return _Ordered(images, channel_labels(_in_order(images[name], labels)))
    return images
