"""Putting outcomes into the Dataset that users get."""

import json
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import xarray as xr

from .. import __version__
from .._scenes.tasks import Failure
from ..camera.camera import Camera
from ..models.protocol import describe
from ..scoring.own_metrics import recorded
from . import band_errors, previews, shipped
from .batch import Outcomes
from .conditions import Condition
from .plan import SHIPPED_TRAINED_ON, TRAINED_ON, Outcome, Plan, light_in_words
from .seen import was_fitted_to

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


def _light_of(scenes: Mapping[Any, Outcome]) -> str:
    return "; ".join(dict.fromkeys(outcome.light for outcome in scenes.values()))


def _has(outcome: Outcome, flag: str) -> bool:
    return any(flag in row for row in outcome.rows.values())


def _training_notes(plan: Plan, model: Any, scenes: Mapping[Any, Outcome]) -> dict[str, Any]:
    """Return the facts of a model's training of which a report warns, such as scenes that it has seen."""
    info, light = describe(model), _light_of(scenes)
    training, lit = info.training, info.light
    own_light = light_in_words(lit, plan.camera) if lit is not None and plan.camera is not None else light
    return {
        "also_tested": sum(was_fitted_to(training, name) or _has(own, TRAINED_ON) for name, own in scenes.items()),
        "failed": training.get("failed", {}),
        "other_light": "" if own_light == light else own_light,
    }


def _has_lens(condition: Condition, camera: Camera | None) -> bool:
    return condition.camera.get("psf", camera and camera.psf) is not None


def _camera_record(plan: Plan, scenes: Mapping[Any, Outcome]) -> dict[str, Any]:
    camera = plan.camera
    return {
        "camera": "" if camera is None else repr(camera),
        "camera_settings": json.dumps(camera and camera.settings()),
        "channels": 0 if camera is None else camera.channels,
        "light": _light_of(scenes),
        "unseen_bands": band_errors.unseen_bands(
            camera, [own.band_errors[0] for own in scenes.values() if own.band_errors]
        ),
    }


def _columns(outcomes: Iterable[Outcome], with_lit: bool, with_reference: bool) -> list[str]:
    """Return the names of the variables. Rows from a store of the first release lack the lit angle."""
    rows = [row for outcome in outcomes for row in outcome.rows.values()]
    with_lit = with_lit and all("sam_lit" in row for row in rows)
    return [
        name
        for name in dict.fromkeys(name for row in rows for name in row)
        if name not in (TRAINED_ON, SHIPPED_TRAINED_ON)
        and (with_lit or name not in ("sam_lit", "sam_lit_left_out", f"{shipped.PREFIX}sam_lit"))
        and (with_reference or not name.startswith(shipped.PREFIX))
    ]


def tabulate(plans: Mapping[str, Plan], outcomes: Mapping[Any, Outcomes | Failure], *, with_lit: bool) -> xr.Dataset:
    """Return a Dataset over (model, condition, scene), given each model's plan.

    It has NaN and a reason for each scene that failed, and NaN for a condition that a model's camera does not have.
    """
    scored = {name: found for name, found in outcomes.items() if not isinstance(found, Failure)}
    by_model = {model: {name: found[model] for name, found in scored.items()} for model in plans}
    first, plan = next(iter(plans.items()))
    conditions: dict[str, tuple[Condition, Camera | None]] = {}
    for each in plans.values():
        conditions |= {label: (c, each.camera) for label, c in each.conditions.items() if label not in conditions}

    def column(name: str) -> list[Any]:
        return [
            [
                [own[s].rows.get(label, {}).get(name, np.nan) if s in own else np.nan for s in outcomes]
                for label in conditions
            ]
            for own in by_model.values()
        ]

    coords = {
        "model": list(plans),
        "condition": list(conditions),
        "kind": ("condition", [condition.kind for condition, _ in conditions.values()]),
        "settings": ("condition", [condition.describe() for condition, _ in conditions.values()]),
        "lens": ("condition", [_has_lens(*pair) for pair in conditions.values()]),
        "scene": list(outcomes),
        "error": ("scene", [found.reason if isinstance(found, Failure) else "" for found in outcomes.values()]),
    }
    attrs = {
        **_camera_record(plan, by_model[first]),
        "generated_scenes": sum(outcome.generated for outcome in by_model[first].values()),
        "failed_scenes": len(outcomes) - len(scored),
        "training": json.dumps({m: _training_notes(own, own.models[m], by_model[m]) for m, own in plans.items()}),
        "reference": int(plan.reference),
        "shipped_also_tested": sum(_has(outcome, SHIPPED_TRAINED_ON) for outcome in by_model[first].values()),
        "seed": plan.seed,
        "protocol": plan.protocol or "default",
        "version": __version__,
        "format_version": FORMAT_VERSION,
        **recorded(plan.own_metrics),
        **band_errors.as_attribute({m: {s: o.band_errors for s, o in own.items()} for m, own in by_model.items()}),
    }
    if any(each is not plan for each in plans.values()):
        cameras = {
            model: _camera_record(own, by_model[model])
            | {"lenses": {label: _has_lens(condition, own.camera) for label, condition in own.conditions.items()}}
            for model, own in plans.items()
        }
        attrs["cameras"] = json.dumps(cameras)
    for name, found in scored.items():
        if packed := {model: outcome.preview for model, outcome in found.items() if outcome.preview}:
            attrs |= {"preview_scene": str(name), "preview": previews.as_attribute(packed)}
    columns = _columns((outcome for found in scored.values() for outcome in found.values()), with_lit, plan.reference)
    return xr.Dataset({name: (("model", "condition", "scene"), column(name)) for name in columns}, coords, attrs)
