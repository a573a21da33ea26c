"""Trying models on one scene under every condition."""

import itertools
from collections.abc import Collection
from typing import Any

import xarray as xr

from .._dispatch.arrays import to_host
from .._scenes.sets import UnusableSceneError, content_digest, scene_seed
from ..camera.camera import require_camera
from ..camera.stages.optics import remembering
from ..models.mixture import Mixture
from ..models.protocol import describe
from ..optics import separability
from . import previews, shipped
from .conditions import BASELINE, Condition
from .plan import SHIPPED_TRAINED_ON, TRAINED_ON, Outcome, Plan, light_in_words
from .scorer import Scorer, exact_angle
from .seen import was_fitted_to
from .shots import Photographer, Setup, given_shot


def _separability(setup: Setup, black_seed: int) -> xr.Dataset | None:
    """Return None unless the camera has a lens and noise, and the condition changes no other part of the capture."""
    condition, scene, camera = setup.condition, setup.scene, setup.camera
    is_plain = not condition.is_metamer and condition.light == 1 and set(condition.camera) <= {"psf"}
    if not is_plain or condition.illuminant is not None or camera.psf is None or not (camera.npe or camera.bits):
        return None
    return separability(scene, camera, twin=Condition(alpha=0.0).metamer_of(scene, camera, black_seed))


def _under_conditions(
    plan: Plan, name: Any, cube: xr.DataArray, scorers: Collection[Scorer], default: Mixture | None
) -> xr.DataArray | None:
    """Give each scorer a row for each condition, and return the first map of separability."""
    noise_seed, black_seed = (scene_seed(plan.seed, name, purpose) for purpose in ("noise", "black"))
    photographer, first_map = Photographer(cube, require_camera(plan.camera), noise_seed), None
    reference = default and shipped.Reference(default, plan, cube)
    for label, setup in photographer.setups(plan.conditions):
        condition, scene, shared = setup.condition, setup.scene, {}
        truth = condition.metamer_of(scene, setup.camera, black_seed) if condition.is_metamer else scene
        shot = photographer.shoot(truth, setup)
        if condition.is_exact_metamer and "sam" in plan.metrics:
            shared["sam_bound"] = exact_angle(plan, shot.truth, scene) / 2
        if len(plan.conditions) > 1 and (found := _separability(setup, black_seed)) is not None:
            shared["separability"], first_map = float(found.rms), found["map"] if first_map is None else first_map
        if reference:
            reference.add(label, setup, shot)
        for scorer in scorers:
            estimate = scorer.add(label, condition, shot)
            (row := scorer.rows[label]).update(shared)
            if "sam_bound" in shared:
                on_metamer = exact_angle(plan, shot.truth, estimate, row["sam"])
                row["sam_pair"] = (scorer.angle_on_scene(setup, photographer) + on_metamer) / 2
    for (label, row), scorer in itertools.product(reference.rows().items() if reference else (), scorers):
        scorer.rows[label] |= row
    return first_map


def try_scene(
    plan: Plan, name: Any, cube: xr.DataArray, models: Collection[str], *, preview: bool
) -> dict[str, Outcome]:
    """Return the rows of some of the plan's models. All get the same noise, so that their differences are paired."""
    if not (cube.data[::8, ::8] > 0).any() and not (cube.data > 0).any():  # a sample settles nearly every scene
        raise UnusableSceneError("it is black or masked throughout")
    digests = {model: describe(plan.models[model]).training.get("digests", ()) for model in models}
    reference = shipped.model_for(plan.camera, cube) if plan.reference else None
    digest = content_digest(to_host(cube.data)) if reference or any(digests.values()) else None
    if is_familiar := reference is not None and was_fitted_to(reference.training, name, digest):
        reference = None
    cube, separability_map = plan.placed(cube), None
    scorers = {model: Scorer(plan, plan.models[model], cube.shape if preview else None) for model in models}
    if plan.images is None:
        with remembering(cube.data):
            separability_map = _under_conditions(plan, name, cube, scorers.values(), reference)
    else:
        shot = given_shot(plan.images, name, cube)
        for scorer in scorers.values():
            scorer.add(BASELINE, Condition(), shot)
    for model in (model for model in models if digest in digests[model]):
        next(iter(scorers[model].rows.values()))[TRAINED_ON] = 1.0
    for scorer in scorers.values() if is_familiar else ():
        next(iter(scorer.rows.values()))[SHIPPED_TRAINED_ON] = 1.0
    light, generated = light_in_words(cube.attrs, plan.camera), cube.attrs.get("origin") == "generated"
    return {
        model: Outcome(light, generated, scorer.rows, previews.pack(scorer.pictures, separability_map), scorer.by_band)
        for model, scorer in scorers.items()
    }
