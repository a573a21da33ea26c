"""Putting outcomes into the Dataset that users get."""

import json
from collections.abc import Mapping
from typing import Any

import numpy as np
import xarray as xr

from .. import __version__
from .._scenes.tasks import Failure
from ..models.protocol import describe
from ..scoring.own_metrics import recorded
from . import previews
from .batch import Outcomes
from .trial import TRAINED_ON, Outcome, Plan, light_in_words

FORMAT_VERSION = 2


def require_known_format(results: xr.Dataset) -> None:
    """Refuse results from a later version."""
    if (version := results.attrs["format_version"]) > FORMAT_VERSION:
        raise ValueError(f"results have format version {version}, too new for this spectra; upgrade it")


def kind_of(results: Any) -> str:
    """Return, for a message, what was given in place of results."""
    if isinstance(results, xr.Dataset):
        return "a Dataset without all the variables and attributes of results"
    return "one variable" if isinstance(results, xr.DataArray) else f"a {type(results).__name__}"


def _training_notes(plan: Plan, model: Any, scenes: Mapping[Any, Outcome], light: str) -> dict[str, Any]:
    """Return the facts of a model's training of which a report warns, such as scenes that it has seen."""
    info = describe(model)
    training, lit = info.training, info.light
    names = set(training.get("scenes", ()))
    seen = [str(name) in names or any(TRAINED_ON in row for row in own.rows.values()) for name, own in scenes.items()]
    own_light = light_in_words(lit, plan.camera) if lit is not None and plan.camera is not None else light
    return {
        "also_tested": sum(seen),
        "failed": training.get("failed", {}),
        "other_light": "" if own_light == light else own_light,
    }


def tabulate(plan: Plan, outcomes: Mapping[Any, Outcomes | Failure]) -> xr.Dataset:
    """Return a Dataset over (model, condition, scene), with NaN and a reason for each scene that failed."""
    scored = {name: found for name, found in outcomes.items() if not isinstance(found, Failure)}
    firsts = [found[next(iter(plan.models))] for found in scored.values()]
    columns = dict.fromkeys(name for row in firsts[0].rows.values() for name in row if name != TRAINED_ON)

    def column(name: str) -> list[Any]:
        return [
            [
                [scored[s][model].rows[label].get(name, np.nan) if s in scored else np.nan for s in outcomes]
                for label in plan.conditions
            ]
            for model in plan.models
        ]

    conditions, camera = plan.conditions.values(), plan.camera
    coords = {
        "model": list(plan.models),
        "condition": list(plan.conditions),
        "kind": ("condition", [condition.kind for condition in conditions]),
        "settings": ("condition", [condition.describe() for condition in conditions]),
        "lens": ("condition", [c.camera.get("psf", camera and camera.psf) is not None for c in conditions]),
        "scene": list(outcomes),
        "error": ("scene", [found.reason if isinstance(found, Failure) else "" for found in outcomes.values()]),
    }
    light = "; ".join(dict.fromkeys(outcome.light for outcome in firsts))
    notes = {
        name: _training_notes(plan, model, {scene: found[name] for scene, found in scored.items()}, light)
        for name, model in plan.models.items()
    }
    attrs = {
        "camera": "" if camera is None else repr(camera),
        "camera_settings": json.dumps(camera and camera.settings()),
        "channels": 0 if camera is None else camera.channels,
        "light": light,
        "generated_scenes": sum(outcome.generated for outcome in firsts),
        "failed_scenes": len(outcomes) - len(scored),
        "training": json.dumps(notes),
        "seed": plan.seed,
        "protocol": plan.protocol or "default",
        "version": __version__,
        "format_version": FORMAT_VERSION,
        **recorded(plan.own_metrics),
    }
    for name, found in scored.items():
        if packed := {model: outcome.preview for model, outcome in found.items() if outcome.preview}:
            attrs |= {"preview_scene": str(name), "preview": previews.as_attribute(packed)}
    return xr.Dataset({name: (("model", "condition", "scene"), column(name)) for name in columns}, coords, attrs)
