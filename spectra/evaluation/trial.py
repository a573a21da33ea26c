"""Trying models on one scene under every condition."""

import functools
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import xarray as xr

from .._dispatch.arrays import as_float, as_fractions, asarray_like, to_host
from .._dispatch.drivers import mover_to
from .._dispatch.labels import unlabel
from .._scenes.sets import UnusableSceneError, checked_scene, content_digest, given_image, scene_seed
from .._scenes.tasks import require_usable
from ..camera.camera import Camera, require_camera
from ..camera.masks import with_masks_filled
from ..camera.record import require_own_camera, without_record
from ..cubes import _grids
from ..cubes.light import illuminant_name, is_radiance
from ..models.inputs import as_learned
from ..models.protocol import Model, reconstruct, record_of
from ..optics import separability
from ..scoring.protocols import PROTOCOLS
from ..scoring.scores import score
from . import previews
from .conditions import BASELINE, Condition
from .near_zero import near_zero

Row = dict[str, float]
_Scored = tuple[dict[str, Row], np.ndarray | None]
"""One model's rows by condition, and any packed preview."""

TRAINED_ON = "trained_on"
"""In a row, whether the model's record has the scene's content. The results only count these."""


@dataclass(frozen=True)
class Plan:
    """All that an audit does with a scene."""

    models: Mapping[str, Model]
    camera: Camera | None
    conditions: Mapping[str, Condition]
    metrics: tuple[str, ...]
    protocol: str | None
    seed: int
    allow_other_camera: bool
    device: str | None
    images: Mapping[Any, Any] | None
    """Real images to use in place of captures; then alone can there be no camera."""


@dataclass(frozen=True)
class Outcome:
    """What comes back for one model on one scene."""

    light: str
    generated: bool
    rows: dict[str, Row]
    preview: np.ndarray | None


@dataclass(frozen=True)
class _Shot:
    """A cube and its photograph, which all models share."""

    truth: xr.DataArray
    image: xr.DataArray
    light: float
    """What the estimate is divided by before scoring."""
    facts: Row


def light_in_words(attrs: Mapping[Any, Any], camera: Camera | None) -> str:
    """Return how scenes with these attributes are lit."""
    if camera is None:
        return "that of the given images"
    if camera.illuminant is not None or "illuminant" in attrs:
        return f"illuminant {attrs.get('illuminant') or illuminant_name(camera.illuminant)}"
    return "the scenes' own radiance" if is_radiance(attrs) else "no illuminant, so reflectances see a flat spectrum"


def _in_any_channel(flags: Any) -> Any:
    found = flags[..., 0]
    for channel in range(1, flags.shape[-1]):  # many times faster than `any` along so short an axis
        found = found | flags[..., channel]
    return found


def _expose(truth: xr.DataArray, camera: Camera, light: float, seed: int) -> xr.DataArray:
    return camera.expose(truth if light == 1 else truth.copy(deep=False, data=truth.data * light), seed=seed)


def _shoot(truth: xr.DataArray, exposed: xr.DataArray, camera: Camera, light: float) -> _Shot:
    masked = ~np.isfinite(exposed.data[..., 0])
    known = masked.size - int(np.count_nonzero(masked))
    image = camera.digitise(exposed)
    facts = {
        "saturated": int(np.count_nonzero(_in_any_channel(exposed.data >= 1))) / known,
        "black": 1 - int(np.count_nonzero(_in_any_channel(image.data > 0))) / known,
        "electrons_at_white": camera.electrons_at_white(_grids.labelled_grid(truth, "the scene")),
    }
    if known < masked.size:
        # A pixel with one masked band has no image, so none of it can be scored. And a network would spread NaN.
        truth = truth.copy(deep=False, data=np.where(masked[..., None], np.nan, truth.data))
        image = image.copy(deep=False, data=with_masks_filled(image.data))
    return _Shot(truth, image, light if camera.exposure is None else 1, facts)


def _given_shot(images: Mapping[Any, Any], name: Any, truth: xr.DataArray) -> _Shot:
    image = given_image(images, name, truth)
    levels = to_host(as_fractions(image.data))
    facts = {
        "saturated": float(_in_any_channel(levels >= 1).mean()),
        "black": 1 - float(_in_any_channel(levels > 0).mean()),
        "electrons_at_white": np.nan,
    }
    return _Shot(truth, image, 1, facts)


def _scores(truth: xr.DataArray, estimate: xr.DataArray, **options: Any) -> Row:
    found = score(truth, estimate, **options)
    return {str(name): float(found.variables[name].data) for name in found}


def _estimate(plan: Plan, model: Model, shot: _Shot) -> xr.DataArray:
    own = own if isinstance(own := getattr(model, "camera", None), Camera) else None
    image = as_learned(shot.image.copy(), own, record_of(model).get("images", {}))  # a model may write to its copy
    if plan.images is not None:
        image = image.copy(deep=False, data=asarray_like(as_float(image.data, "the image"), shot.truth.data))
    if plan.allow_other_camera:
        image = without_record(image)
    elif own:
        require_own_camera(own, unlabel(image, name="image", dim="channel"))
    estimate = reconstruct(model, image, _grids.labelled_grid(shot.truth, "the scene"))
    if plan.allow_other_camera or ((camera := plan.camera or own) and camera.illuminant is None):
        estimate.attrs = {}  # such a camera sees a reflectance and a radiance alike, so the estimate serves for either
    return estimate if shot.light == 1 else estimate.copy(deep=False, data=estimate.data / shot.light)


def estimate_from(plan: Plan, model: Model, image: xr.DataArray, cube: xr.DataArray) -> xr.DataArray:
    """Give a model an image as a plan would give it one of that scene."""
    if plan.device is not None:
        image, cube = (part.copy(deep=False, data=mover_to(plan.device)(part.data)) for part in (image, cube))
    return _estimate(plan, model, _Shot(cube, image, 1, {}))


def estimate_for(model: Model, cube: xr.DataArray, camera: Camera, seed: int) -> xr.DataArray:
    """Photograph a scene as an audit does, and return what a model makes of the image."""
    image = _shoot(cube, _expose(cube, camera, 1, seed), camera, 1).image
    return reconstruct(model, image, _grids.labelled_grid(cube, "the scene"))


def _exact_angle(plan: Plan, truth: xr.DataArray, other: xr.DataArray, known: float | None = None) -> float:
    """Return SAM as a true angle, for which alone the triangle inequality holds; `known` is the protocol's."""
    if "sam" in PROTOCOLS[plan.protocol].clipped:
        return _scores(truth, other, metrics="sam")["sam"]
    return _scores(truth, other, metrics="sam", protocol=plan.protocol)["sam"] if known is None else known


def _setting_of(condition: Condition) -> Any:
    """Return a key that is the same for a metamer's condition and for its scene's."""
    return (
        frozenset((name, id(value)) for name, value in condition.camera.items()),
        condition.light,
        id(condition.transform),
    )


def _has_separability(condition: Condition, camera: Camera) -> bool:
    """Return whether the camera has a lens and noise, and the condition changes no other part of the capture."""
    is_plain = not condition.is_metamer and condition.light == 1 and set(condition.camera) <= {"psf"}
    return is_plain and camera.psf is not None and bool(camera.npe or camera.bits)


def _row(plan: Plan, shot: _Shot, estimate: xr.DataArray) -> Row:
    row = _scores(shot.truth, estimate, metrics=plan.metrics, protocol=plan.protocol)
    return row | shot.facts | (near_zero(shot.truth.data, estimate.data) if "mrae" in row else {})


def _on_given_image(plan: Plan, model: str, shot: _Shot, preview: bool) -> _Scored:
    estimate, cubes = _estimate(plan, plan.models[model], shot), dict[str, xr.DataArray]()
    if preview:
        previews.collect(cubes, BASELINE, Condition(), shot.truth, estimate)
    return {BASELINE: _row(plan, shot, estimate)}, previews.pack(cubes)


def _under_conditions(
    plan: Plan, name: Any, cube: xr.DataArray, models: Collection[str], preview: bool
) -> dict[str, _Scored]:
    base = require_camera(plan.camera)
    noise_seed, black_seed = (scene_seed(plan.seed, name, purpose) for purpose in ("noise", "black"))
    usual_exposure = functools.cache(lambda: _expose(cube, base, 1, noise_seed))

    def photograph(truth: xr.DataArray, camera: Camera, condition: Condition) -> _Shot:
        is_usual = truth is cube and condition.light == 1 and set(condition.camera) <= {"bits", "jpeg"}
        exposed = usual_exposure() if is_usual else _expose(truth, camera, condition.light, noise_seed)
        return _shoot(truth, exposed, camera, condition.light)

    rows: dict[str, dict[str, Row]] = {model: {} for model in models}
    pictures: dict[str, dict[str, xr.DataArray]] = {model: {} for model in models}
    sam_on_scene: dict[tuple[str, Any], float] = {}  # the scene's half of `sam_pair`, by model and setting
    separability_map, usable = None, set()
    for label, condition in plan.conditions.items():
        scene = cube if condition.transform is None else checked_scene(condition.transform(cube))
        camera = condition.camera_from(base, scene)
        if (seen := (id(condition.transform), camera.exposure)) not in usable:
            require_usable(scene, camera, may_be_black=True)
            usable.add(seen)
        truth = condition.metamer_of(scene, camera, black_seed) if condition.is_metamer else scene
        shot = photograph(truth, camera, condition)
        bounded = condition.is_exact_metamer and "sam" in plan.metrics
        shared = {"sam_bound": _exact_angle(plan, shot.truth, scene) / 2} if bounded else {}
        if len(plan.conditions) > 1 and _has_separability(condition, camera):
            found = separability(scene, camera, twin=Condition(alpha=0.0).metamer_of(scene, camera, black_seed))
            shared["separability"] = float(found.rms)
            separability_map = found["map"] if separability_map is None else separability_map
        for model in models:
            estimate, key = _estimate(plan, plan.models[model], shot), (model, _setting_of(condition))
            row = rows[model][label] = _row(plan, shot, estimate) | shared
            if "sam" in row and not condition.is_metamer:
                sam_on_scene[key] = _exact_angle(plan, shot.truth, estimate, row["sam"])
            elif bounded:
                if key not in sam_on_scene:
                    plain = photograph(scene, camera, condition)
                    sam_on_scene[key] = _exact_angle(plan, plain.truth, _estimate(plan, plan.models[model], plain))
                row["sam_pair"] = (sam_on_scene[key] + _exact_angle(plan, shot.truth, estimate, row["sam"])) / 2
            if preview and truth.shape == cube.shape:
                previews.collect(pictures[model], label, condition, shot.truth, estimate)
    return {model: (rows[model], previews.pack(pictures[model], separability_map)) for model in models}


def try_scene(
    plan: Plan, name: Any, cube: xr.DataArray, models: Collection[str], *, preview: bool
) -> dict[str, Outcome]:
    """Return the rows of some of the plan's models. All get the same noise, so that their differences are paired."""
    if not (cube.data[::8, ::8] > 0).any() and not (cube.data > 0).any():  # a sample settles nearly every scene
        raise UnusableSceneError("it is black or masked throughout")
    digests = {model: record_of(plan.models[model]).get("digests", ()) for model in models}
    digest = content_digest(to_host(cube.data)) if any(digests.values()) else None
    cube = cube if plan.device is None else cube.copy(deep=False, data=mover_to(plan.device)(cube.data))
    if plan.images is None:
        scored = _under_conditions(plan, name, cube, models, preview)
    else:
        shot = _given_shot(plan.images, name, cube)
        scored = {model: _on_given_image(plan, model, shot, preview) for model in models}
    for model in (model for model in models if digest in digests[model]):
        next(iter(scored[model][0].values()))[TRAINED_ON] = 1.0
    light, generated = light_in_words(cube.attrs, plan.camera), cube.attrs.get("origin") == "generated"
    return {model: Outcome(light, generated, *scored[model]) for model in models}
