"""Trying models on one scene under every condition."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from typing import Any

import xarray as xr

from .._base.fingerprints import added_field
from .._dispatch.arrays import asarray_like, to_host
from .._dispatch.drivers import mover_to
from .._scenes.sets import UnusableSceneError, content_digest, scene_seed
from ..camera.camera import Camera, require_camera
from ..camera.stages.optics import remembering
from ..cubes import _grids
from ..cubes.light import illuminant_name, is_radiance
from ..models.inputs import image_for
from ..models.mixture import Mixture
from ..models.protocol import Estimate, Model, describe
from ..optics import separability
from ..scoring.own_metrics import Metric, own_score
from ..scoring.protocols import PROTOCOLS, ProtocolName
from ..scoring.scores import score
from . import band_errors, previews, shipped
from .conditions import BASELINE, Condition, baseline_among
from .error_bars import best_estimate, interval_scores
from .near_zero import near_zero
from .seen import was_fitted_to
from .shots import Photographer, Setup, Shot, given_shot

Row = dict[str, float]

TRAINED_ON = "trained_on"
"""In a row, whether the model's record has the scene's content. The results only count these."""
SHIPPED_TRAINED_ON = "trained_on_by_shipped_model"


@dataclass(frozen=True)
class Plan:
    """All that an audit does with a scene."""

    models: Mapping[str, Model]
    camera: Camera | None
    conditions: Mapping[str, Condition]
    metrics: tuple[str, ...]
    protocol: ProtocolName | None
    seed: int
    allow_other_camera: bool
    device: str | None
    images: Mapping[Any, Any] | None
    """Real images to use in place of captures; only with these may there be no camera."""
    own_metrics: Mapping[str, Metric] | None = added_field(None)
    reference: bool = added_field(True)
    """Whether the shipped model is scored too."""

    @property
    def scored(self) -> tuple[str, ...]:
        """Our metrics. The lit angle comes with SAM, so that stores made before there was one keep their names."""
        return (*self.metrics, "sam_lit") if "sam" in self.metrics else self.metrics

    def placed(self, array: xr.DataArray) -> xr.DataArray:
        """Return a cube or an image on the plan's device."""
        return array if self.device is None else array.copy(deep=False, data=mover_to(self.device)(array.data))


@dataclass(frozen=True)
class Outcome:
    """What comes back for one model on one scene."""

    light: str
    generated: bool
    rows: dict[str, Row]
    preview: previews.Preview
    band_errors: list[list[float]] | None = None
    """The wavelengths, and the RMSE at each under the baseline."""


def light_in_words(attrs: Mapping[Any, Any], camera: Camera | None) -> str:
    """Return how scenes with these attributes are lit."""
    if camera is None:
        return "that of the given images"
    if camera.illuminant is not None or "illuminant" in attrs:
        return f"illuminant {attrs.get('illuminant') or illuminant_name(camera.illuminant)}"
    return "the scenes' own radiance" if is_radiance(attrs) else "no illuminant, so reflectances see a flat spectrum"


def _scores(truth: xr.DataArray, estimate: xr.DataArray, **options: Any) -> Row:
    found = score(truth, estimate, **options)
    return {str(name): float(found.variables[name].data) for name in found}


def estimate_from(plan: Plan, model: Model, image: xr.DataArray, truth: xr.DataArray) -> Estimate:
    """Return what a model makes of an image of a scene, when both are on the plan's device."""
    info = describe(model)
    image = image_for(info, image.copy(), allow_other_camera=plan.allow_other_camera)  # a model may write to its copy
    if plan.images is not None:
        image = image.copy(deep=False, data=asarray_like(image.data, truth.data))
    estimate = best_estimate(model, image, _grids.labelled_grid(truth, "the scene"))
    if plan.allow_other_camera or ((camera := plan.camera or info.camera) and camera.illuminant is None):
        estimate.mean.attrs = {}  # such a camera sees a reflectance and a radiance alike, so this serves for either
    return estimate


def _exact_angle(plan: Plan, truth: xr.DataArray, other: xr.DataArray, known: float | None = None) -> float:
    """Return SAM without clipping, which would break the triangle inequality. `known` is the protocol's SAM."""
    if "sam" in PROTOCOLS[plan.protocol].clipped:
        return _scores(truth, other, metrics="sam")["sam"]
    return _scores(truth, other, metrics="sam", protocol=plan.protocol)["sam"] if known is None else known


def _setting_of(condition: Condition) -> Any:
    """Return a key that is the same for a metamer's condition and for its scene's."""
    return (
        frozenset((name, id(value)) for name, value in condition.camera.items()),
        condition.light,
        id(condition.transform),
        id(condition.illuminant),
    )


def _separability(setup: Setup, black_seed: int) -> xr.Dataset | None:
    """Return None unless the camera has a lens and noise, and the condition changes no other part of the capture."""
    condition, scene, camera = setup.condition, setup.scene, setup.camera
    is_plain = not condition.is_metamer and condition.light == 1 and set(condition.camera) <= {"psf"}
    if not is_plain or condition.illuminant is not None or camera.psf is None or not (camera.npe or camera.bits):
        return None
    return separability(scene, camera, twin=Condition(alpha=0.0).metamer_of(scene, camera, black_seed))


@dataclass(frozen=True)
class _Scorer:
    """Gathers one model's rows and pictures of one scene."""

    plan: Plan
    model: Model
    preview_shape: tuple[int, ...] | None
    """That of the cubes of which pictures are kept, if any are."""
    rows: dict[str, Row] = field(default_factory=dict)
    pictures: dict[str, xr.DataArray] = field(default_factory=dict)
    angles: dict[Any, float] = field(default_factory=dict)
    """The exact SAM on the scene itself, by `_setting_of` the condition. It is one half of ``sam_pair``."""
    by_band: list[list[float]] = field(default_factory=list)

    def _estimate(self, shot: Shot) -> Estimate:
        """Return the model's estimate, at the brightness of the truth."""
        found = estimate_from(self.plan, self.model, shot.image, shot.truth)
        if shot.light == 1:
            return found
        parts = (part for part in (found.mean, found.std) if part is not None)
        return Estimate(*(part.copy(deep=False, data=part.data / shot.light) for part in parts))

    def add(self, label: str, condition: Condition, shot: Shot) -> xr.DataArray:
        """Score a shot as a new row, and return the estimate."""
        plan, truth, found = self.plan, shot.truth, self._estimate(shot)
        estimate = found.mean
        row = _scores(truth, estimate, metrics=plan.scored, protocol=plan.protocol) if plan.metrics else {}
        row |= {} if found.std is None else interval_scores(truth.data, estimate.data, found.std.data)
        if label == baseline_among(plan.conditions):
            self.by_band.extend(band_errors.measured(truth, estimate))
        row |= {name: own_score(name, metric, truth, estimate) for name, metric in (plan.own_metrics or {}).items()}
        self.rows[label] = row | shot.facts | (near_zero(truth.data, estimate.data) if "mrae" in row else {})
        if "sam" in row and not condition.is_metamer:
            self.angles[_setting_of(condition)] = _exact_angle(plan, truth, estimate, row["sam"])
        if truth.shape == self.preview_shape:
            previews.collect(self.pictures, label, condition, truth, estimate)
        return estimate

    def angle_on_scene(self, setup: Setup, photographer: Photographer) -> float:
        """Return the exact SAM on a metamer's own scene, which is photographed only if no earlier row has it."""
        if (key := _setting_of(setup.condition)) not in self.angles:
            shot = photographer.shoot(setup.scene, setup)
            self.angles[key] = _exact_angle(self.plan, shot.truth, self._estimate(shot).mean)
        return self.angles[key]


def _under_conditions(
    plan: Plan, name: Any, cube: xr.DataArray, scorers: Collection[_Scorer], reference: Mixture | None
) -> xr.DataArray | None:
    """Give each scorer a row for each condition, and return the first map of separability."""
    noise_seed, black_seed = (scene_seed(plan.seed, name, purpose) for purpose in ("noise", "black"))
    photographer, first_map = Photographer(cube, require_camera(plan.camera), noise_seed), None
    for label, setup in photographer.setups(plan.conditions):
        condition, scene, shared = setup.condition, setup.scene, {}
        truth = condition.metamer_of(scene, setup.camera, black_seed) if condition.is_metamer else scene
        shot = photographer.shoot(truth, setup)
        if condition.is_exact_metamer and "sam" in plan.metrics:
            shared["sam_bound"] = _exact_angle(plan, shot.truth, scene) / 2
        if len(plan.conditions) > 1 and (found := _separability(setup, black_seed)) is not None:
            shared["separability"], first_map = float(found.rms), found["map"] if first_map is None else first_map
        if reference:
            is_whole = label == baseline_among(plan.conditions)
            shared |= shipped.scores(reference, setup, shot, plan.scored, plan.protocol, is_whole=is_whole)
        for scorer in scorers:
            estimate = scorer.add(label, condition, shot)
            (row := scorer.rows[label]).update(shared)
            if "sam_bound" in shared:
                on_metamer = _exact_angle(plan, shot.truth, estimate, row["sam"])
                row["sam_pair"] = (scorer.angle_on_scene(setup, photographer) + on_metamer) / 2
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
    scorers = {model: _Scorer(plan, plan.models[model], cube.shape if preview else None) for model in models}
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
