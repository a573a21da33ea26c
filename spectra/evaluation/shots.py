"""Photographing one scene under each condition, once for all models."""

import functools
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import xarray as xr

from .._dispatch.arrays import as_fractions, to_host
from .._scenes.sets import checked_scene, given_image
from .._scenes.tasks import require_usable
from ..camera.camera import Camera
from ..camera.masks import with_masks_filled
from ..cubes import _grids
from .conditions import Condition
from .relighting import relit


@dataclass(frozen=True)
class Shot:
    """A cube and its photograph."""

    truth: xr.DataArray
    image: xr.DataArray
    light: float
    """What the estimate is divided by before scoring."""
    facts: dict[str, float]
    masked: Any = None
    """The (y, x) pixels that have no image, if there are any."""
    is_usual: bool = False
    """Whether the image is that of the unchanged scene in the unchanged camera."""

    def of(self, truth: xr.DataArray) -> Self:
        """Return this shot with another truth. A pixel with one masked band has no image, so none of it is scored."""
        if self.masked is not None:
            truth = truth.copy(deep=False, data=np.where(self.masked[..., None], np.nan, truth.data))
        return replace(self, truth=truth)


def _in_any_channel(flags: Any) -> Any:
    found = flags[..., 0]
    for channel in range(1, flags.shape[-1]):  # many times faster than `any` along so short an axis
        found = found | flags[..., channel]
    return found


def _digitised(truth: xr.DataArray, exposed: xr.DataArray, camera: Camera, light: float) -> Shot:
    masked = ~np.isfinite(exposed.data[..., 0])
    known = masked.size - int(np.count_nonzero(masked))
    image = camera.digitise(exposed)
    facts = {
        "saturated": int(np.count_nonzero(_in_any_channel(exposed.data >= 1) & ~masked)) / known,
        "black": 1 - int(np.count_nonzero(_in_any_channel(image.data > 0) & ~masked)) / known,
        "electrons_at_white": camera.electrons_at_white(_grids.labelled_grid(truth, "the scene")),
    }
    shot = Shot(truth, image, light if camera.exposure is None else 1, facts)
    if known == masked.size:
        return shot
    filled = image.copy(deep=False, data=with_masks_filled(image.data))  # a network would spread NaN
    return replace(shot, image=filled, masked=masked).of(truth)


def shoot(truth: xr.DataArray, camera: Camera, seed: int, light: float = 1) -> Shot:
    """Photograph a cube, with its light multiplied by a factor."""
    return _digitised(truth, camera.expose(truth, seed=seed, light=light), camera, light)


def given_shot(images: Mapping[Any, Any], name: Any, truth: xr.DataArray) -> Shot:
    """Pair a scene with its measured image."""
    image = given_image(images, name, truth)
    levels = to_host(as_fractions(image.data))
    facts = {
        "saturated": float(_in_any_channel(levels >= 1).mean()),
        "black": 1 - float(_in_any_channel(levels > 0).mean()),
        "electrons_at_white": np.nan,
    }
    return Shot(truth, image, 1, facts)


@dataclass(frozen=True)
class Setup:
    """A scene and a camera, as a condition has changed them."""

    condition: Condition
    scene: xr.DataArray
    """After the condition's transform and illuminant, but before its metamer."""
    camera: Camera
    believed: Camera
    """The camera of which the model is told. It keeps its light when the condition has another."""


@dataclass(frozen=True)
class Photographer:
    """Takes all the shots of one scene, with the same noise."""

    cube: xr.DataArray
    camera: Camera
    noise_seed: int

    def setups(self, conditions: Mapping[str, Condition]) -> Iterator[tuple[str, Setup]]:
        """Yield each condition's label and setup, once its scene is known to be usable."""
        usable = set()
        for label, condition in conditions.items():
            scene = self.cube if condition.transform is None else checked_scene(condition.transform(self.cube))
            camera = condition.camera_from(self.camera, scene)
            if (key := (id(condition.transform), camera.exposure)) not in usable:
                require_usable(scene, camera, may_be_black=True)
                usable.add(key)
            lit = (scene, camera) if condition.illuminant is None else relit(scene, camera, condition.illuminant)
            yield label, Setup(condition, *lit, camera)

    @functools.cached_property
    def _usual_exposure(self) -> xr.DataArray:
        return self.camera.expose(self.cube, seed=self.noise_seed)

    @functools.cached_property
    def _usual_shot(self) -> Shot:
        return replace(_digitised(self.cube, self._usual_exposure, self.camera, 1), is_usual=True)

    def shoot(self, truth: xr.DataArray, setup: Setup) -> Shot:
        """Photograph a setup's scene or its metamer.

        Conditions that change only the digitising share one exposure. So do exact metamers, unless there is a lens.
        """
        condition, camera = setup.condition, setup.camera
        if camera is not setup.believed:
            shot = shoot(truth, camera, self.noise_seed, condition.light)
            record = setup.believed.record(_grids.labelled_grid(truth, "the scene"))
            return replace(shot, image=shot.image.assign_attrs(record))
        looks_alike = truth is setup.scene or (condition.is_exact_metamer and camera.psf is None)
        if looks_alike and setup.scene is self.cube and condition.light == 1:
            if not condition.camera:
                return self._usual_shot if truth is self.cube else self._usual_shot.of(truth)
            if set(condition.camera) <= {"bits", "jpeg"}:
                return _digitised(truth, self._usual_exposure, camera, 1)
        return shoot(truth, camera, self.noise_seed, condition.light)
