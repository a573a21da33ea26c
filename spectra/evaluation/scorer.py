"""Turning one model's estimates of one scene into rows of scores."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
import xarray as xr

from .._dispatch.arrays import asarray_like
from .._kernels.linear import scale
from ..cubes import _grids
from ..models.inputs import image_for
from ..models.protocol import Estimate, Model, describe
from ..scoring.own_metrics import own_score
from ..scoring.protocols import PROTOCOLS
from ..scoring.scores import scores_of_one_image
from . import band_errors, previews
from .conditions import Condition, baseline_among
from .error_bars import best_estimate, interval_scores
from .near_zero import near_zero
from .plan import Plan, Row
from .shots import Photographer, Setup, Shot

_MOST_KEPT_BYTES = 1 << 30  # of all models' estimates together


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


def exact_angle(plan: Plan, truth: xr.DataArray, other: xr.DataArray, known: float | None = None) -> float:
    """Return SAM without clipping, which would break the triangle inequality. `known` is the protocol's SAM."""
    if "sam" in PROTOCOLS[plan.protocol].clipped:
        return scores_of_one_image(truth, other, metrics="sam")["sam"]
    return scores_of_one_image(truth, other, metrics="sam", protocol=plan.protocol)["sam"] if known is None else known


def _setting_of(condition: Condition) -> Any:
    """Return a key that is the same for a metamer's condition and for its scene's."""
    return (
        frozenset((name, id(value)) for name, value in condition.camera.items()),
        condition.light,
        id(condition.transform),
        id(condition.illuminant),
    )


def _scaled(estimate: Estimate, factor: float) -> Estimate:
    """Return a multiple of an estimate, in memory of its own."""
    parts = (part for part in (estimate.mean, estimate.std) if part is not None)
    return Estimate(*(part.copy(deep=False, data=scale(part.data, np.array(factor))) for part in parts))


@dataclass
class Scorer:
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
    usual: Estimate | None = None
    """What the model makes of the scene's usual image, which its exact metamers have too."""

    def _estimate(self, shot: Shot) -> Estimate:
        """Return the model's estimate, at the brightness of the truth."""
        if shot.is_usual and self.usual:
            return self.usual
        found = estimate_from(plan := self.plan, self.model, shot.image, shot.truth)
        has_room = len(plan.models) * found.mean.nbytes * (1 if found.std is None else 2) <= _MOST_KEPT_BYTES
        if shot.is_usual and has_room and any(each.is_exact_metamer for each in plan.conditions.values()):
            self.usual = _scaled(found, 1)  # the model may write its next result over this one
        return found if shot.light == 1 else _scaled(found, 1 / shot.light)

    def add(self, label: str, condition: Condition, shot: Shot) -> xr.DataArray:
        """Score a shot as a new row, and return the estimate."""
        plan, truth, found = self.plan, shot.truth, self._estimate(shot)
        estimate = found.mean
        row = scores_of_one_image(truth, estimate, metrics=plan.scored, protocol=plan.protocol) if plan.metrics else {}
        row |= {} if found.std is None else interval_scores(truth.data, estimate.data, found.std.data)
        if label == baseline_among(plan.conditions):
            self.by_band.extend(band_errors.measured(truth, estimate))
        row |= {name: own_score(name, metric, truth, estimate) for name, metric in (plan.own_metrics or {}).items()}
        self.rows[label] = row | shot.facts | (near_zero(truth.data, estimate.data) if "mrae" in row else {})
        if "sam" in row and not condition.is_metamer:
            self.angles[_setting_of(condition)] = exact_angle(plan, truth, estimate, row["sam"])
        if truth.shape == self.preview_shape:
            previews.collect(self.pictures, label, condition, truth, estimate)
        return estimate

    def angle_on_scene(self, setup: Setup, photographer: Photographer) -> float:
        """Return the exact SAM on a metamer's own scene, which is photographed only if no earlier row has it."""
        if (key := _setting_of(setup.condition)) not in self.angles:
            shot = photographer.shoot(setup.scene, setup)
            self.angles[key] = exact_angle(self.plan, shot.truth, self._estimate(shot).mean)
        return self.angles[key]
