"""Trying a model on one scene under every condition."""

import dataclasses
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import xarray as xr

from .. import _grids
from .._dispatch.labels import unlabel
from .._scenes import scene_seed
from ..camera import Camera
from ..light import illuminant_name, is_radiance
from ..models.calling import Model, reconstruct, require_own_camera, without_record
from ..models.fitting import NEAR_ZERO
from ..scoring import score
from .conditions import Condition
from .previews import thinned

Row = dict[str, float]


@dataclass(frozen=True)
class Plan:
    """All that an audit does with a scene."""

    model: Model
    camera: Camera
    conditions: Mapping[str, Condition]
    metrics: tuple[str, ...]
    protocol: str | None
    seed: int
    allow_other_camera: bool


@dataclass
class Outcome:
    """What comes back from one scene."""

    light: str
    generated: bool
    rows: dict[str, Row] = field(default_factory=dict)
    previews: dict[str, xr.DataArray] = field(default_factory=dict)


def _light_in_words(cube: xr.DataArray, camera: Camera) -> str:
    if camera.illuminant is not None or "illuminant" in cube.attrs:
        return f"illuminant {cube.attrs.get('illuminant') or illuminant_name(camera.illuminant)}"
    return (
        "the scenes' own radiance" if is_radiance(cube.attrs) else "no illuminant, so reflectances see a flat spectrum"
    )


def _scores(truth: xr.DataArray, estimate: xr.DataArray, **options: Any) -> Row:
    return {str(name): float(value.data) for name, value in score(truth, estimate, **options).data_vars.items()}


def _near_zero(truth: xr.DataArray, estimate: xr.DataArray) -> Row:
    """Return the share of samples too small to divide by, and the MRAE of the others."""
    level = np.abs(truth.data[:: max(1, truth.shape[0] // 16)])
    level = level[np.isfinite(level)]
    scores = _scores(truth, estimate, metrics="mrae", mrae_floor=NEAR_ZERO * float(level.mean()) if level.size else 0)
    return {
        "near_zero": max(0.0, scores["mrae_left_out"] - scores["masked"]),
        "mrae_above_floor": scores["mrae"],
    }


def _attempt(plan: Plan, truth: xr.DataArray, camera: Camera, light: float, seed: int) -> tuple[Row, xr.DataArray]:
    """Photograph a cube, reconstruct it and score the result."""
    grid = _grids.labelled_grid(truth, "the scene")
    exposed = camera.expose(truth if light == 1 else truth.copy(data=truth.data * light), seed=seed)
    known = int(np.count_nonzero(~np.isnan(exposed.data[..., 0])))
    saturated = int(np.count_nonzero((exposed.data >= 1).any(axis=-1))) / max(known, 1)
    image = camera.digitise(exposed)
    if plan.allow_other_camera:
        image = without_record(image)
    elif isinstance(own := getattr(plan.model, "camera", None), Camera):
        require_own_camera(own, unlabel(image, name="image", dim="channel"))
    estimate = reconstruct(plan.model, image, grid)
    if light != 1 and camera.exposure is None:
        estimate = estimate.copy(data=estimate.data / light)
    row = _scores(truth, estimate, metrics=plan.metrics, protocol=plan.protocol)
    if "mrae" in row:
        row |= _near_zero(truth, estimate)
    return row | {"saturated": saturated, "electrons_at_white": camera.electrons_at_white(grid)}, estimate


def try_scene(plan: Plan, name: Any, cube: xr.DataArray, *, preview: bool) -> Outcome:
    """Return a scene's row for each condition. All get the same noise, so that their differences are paired."""
    outcome = Outcome(_light_in_words(cube, plan.camera), cube.attrs.get("origin") == "generated")
    noise_seed, black_seed = (scene_seed(plan.seed, name, purpose) for purpose in ("noise", "black"))
    originals: list[tuple[Condition, Row]] = []
    for label, condition in plan.conditions.items():
        scene = cube if condition.transform is None else condition.transform(cube).transpose("y", "x", "wavelength")
        camera = condition.camera_from(plan.camera, scene)
        truth = condition.metamer_of(scene, camera, black_seed) if condition.is_metamer else scene
        row, estimate = _attempt(plan, truth, camera, condition.light, noise_seed)
        if not condition.is_metamer:
            originals.append((condition, row))
        elif condition.is_exact_metamer and "sam" in row:
            plain = dataclasses.replace(condition, alpha=None, strength=None)
            original = next((known for other, known in originals if _alike(other, plain)), None)
            original = original or _attempt(plan, scene, camera, condition.light, noise_seed)[0]
            row["sam_pair"] = (original["sam"] + row["sam"]) / 2
            row["sam_bound"] = _scores(scene, truth, metrics="sam", protocol=plan.protocol)["sam"] / 2
        outcome.rows[label] = row
        if preview and not outcome.previews and truth.shape == cube.shape and not condition.is_metamer:
            outcome.previews = {"scene": thinned(truth), "estimate": thinned(estimate)}
        elif preview and condition.kind == "metamer" and len(outcome.previews) == 2:
            outcome.previews[label] = thinned(truth)
    return outcome


def _alike(first: Condition, second: Condition) -> bool:
    settings = [{name: id(value) for name, value in condition.camera.items()} for condition in (first, second)]
    return settings[0] == settings[1] and (first.light, first.transform) == (second.light, second.transform)
