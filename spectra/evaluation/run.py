"""Evaluating and auditing a model over a set of scenes."""

import json
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import xarray as xr

from .. import __version__, _checks
from .._progress import tracked
from .._protocols import PROTOCOLS
from .._scenes import Scenes, checked_scene, naming, scene_names
from ..camera import Camera
from ..models.calling import Model, camera_for, model_name
from ..scoring import USUAL_METRICS, metric_names
from . import previews
from .conditions import BASELINE, Condition, default_conditions
from .trial import Outcome, Plan, try_scene

FORMAT_VERSION = 1


def _has_lens(camera: Camera, condition: Condition) -> bool:
    return condition.camera.get("psf", camera.psf) is not None


def _tabulate(plan: Plan, outcomes: Mapping[Any, Outcome]) -> xr.Dataset:
    columns = dict.fromkeys(name for outcome in outcomes.values() for row in outcome.rows.values() for name in row)
    table = {
        column: [
            [outcome.rows[label].get(column, np.nan) for outcome in outcomes.values()] for label in plan.conditions
        ]
        for column in columns
    }
    training = getattr(plan.model, "training", None)
    trained_on = set(training.get("scenes", ())) if isinstance(training, dict) else set()
    coords = {
        "condition": list(plan.conditions),
        "kind": ("condition", [condition.kind for condition in plan.conditions.values()]),
        "lens": ("condition", [_has_lens(plan.camera, condition) for condition in plan.conditions.values()]),
        "scene": list(outcomes),
    }
    attrs = {
        "model": model_name(plan.model),
        "camera": repr(plan.camera),
        "camera_settings": json.dumps(plan.camera.settings()),
        "light": "; ".join(dict.fromkeys(outcome.light for outcome in outcomes.values())),
        "generated_scenes": sum(outcome.generated for outcome in outcomes.values()),
        "scenes_also_in_training": sum(str(name) in trained_on for name in outcomes),
        "seed": plan.seed,
        "protocol": plan.protocol or "default",
        "version": __version__,
        "format_version": FORMAT_VERSION,
    }
    for name, outcome in outcomes.items():
        if outcome.previews:
            attrs |= {"preview_scene": str(name), "preview": previews.pack(outcome.previews)}
    return xr.Dataset({name: (("condition", "scene"), values) for name, values in table.items()}, coords, attrs)


def audit(
    model: Model,
    scenes: Scenes,
    camera: Camera | None = None,
    *,
    seed: int = 0,
    conditions: Mapping[str, Condition] | None = None,
    metrics: Sequence[str] = USUAL_METRICS,
    protocol: str | None = None,
    preview: Any = True,
    allow_other_camera: bool = False,
    progress: bool | None = None,
) -> xr.Dataset:
    """Score a model under other noise, compression, light and optics, and on metamers.

    Parameters
    ----------
    model : callable
        It is given a labelled (y, x, channel) image, and returns a labelled cube or a bare (y, x, bands) array.
    scenes : Mapping of str to DataArray
    camera : Camera, optional
        The baseline; by default the model's own.
    seed : int
        With a scene's name it decides that scene's noise, which all conditions share, and its random metamer.
    conditions : Mapping of str to Condition, optional
        In place of `default_conditions`. Reports compare the others with ``"baseline"``, or else with the first.
    metrics, protocol
        As for `score`. Under automatic exposure, ``"si_rmse"`` is added.
    preview : str or bool
        The scene of which small copies are kept for the report's pictures; by default the first.
    allow_other_camera : bool
        Try the model on a response, light or exposure mode that it was not fitted to.
    progress : bool, optional
        By default, a bar shows on a terminal.

    Returns
    -------
    Dataset
        Over ``condition`` and ``scene``: the scores, and the share of ``saturated`` pixels. Rows of exact metamers
        have ``sam_pair``, the SAM averaged over scene and metamer, and ``sam_bound``, half the angle between the
        two. Without a lens no method has ``sam_pair < sam_bound``. docs/audit.md lists all variables.

    Examples
    --------
    >>> import spectra
    >>> camera = spectra.Camera(spectra.open_response("Nikon 5100"), npe=1000)
    >>> model = spectra.fit("wiener", spectra.datasets.generated_scenes(2, split="train"), camera)
    >>> results = spectra.audit(model, spectra.datasets.generated_scenes(2))
    >>> row = results.sel(condition="fundamental metamer")
    >>> bool((row.sam_pair >= row.sam_bound).all())
    True
    """
    camera, names = camera_for(model, camera), scene_names(scenes)
    conditions = default_conditions(camera) if conditions is None else conditions
    if (
        not isinstance(conditions, Mapping)
        or not conditions
        or not all(isinstance(c, Condition) for c in conditions.values())
    ):
        raise TypeError(f"conditions is {conditions!r}; pass a dict from name to spectra.Condition")
    _checks.number(seed, "seed", 0, whole=True)
    _checks.one_of(protocol, PROTOCOLS, "protocol")
    if not isinstance(preview, bool) and preview not in names:
        nearest = _checks.similar(str(preview), map(str, names))
        raise ValueError(f"preview is {preview!r}, which is no scene; the nearest names are {nearest}")
    pictured = names[:preview] if isinstance(preview, bool) else [preview]
    metrics = metric_names([*metric_names(metrics), *(["si_rmse"] if camera.exposure is not None else [])])
    plan = Plan(model, camera, dict(conditions), tuple(metrics), protocol, int(seed), allow_other_camera)
    outcomes = {}
    for name in tracked(names, "Scoring", len(names), progress):
        with naming(name):
            outcomes[name] = try_scene(plan, name, checked_scene(scenes[name]), preview=name in pictured)
    return _tabulate(plan, outcomes)


def evaluate(
    model: Model, scenes: Scenes, camera: Camera | None = None, *, seed: int = 0, **options: Any
) -> xr.Dataset:
    """Photograph each scene, reconstruct it and score the result: the baseline row of `audit`.

    Parameters
    ----------
    model, scenes, camera, seed
        As for `audit`.
    **options
        The other keywords of `audit`, except `conditions`.

    Returns
    -------
    Dataset
        Over ``scene``. It records the camera, seed, protocol and version.

    Examples
    --------
    >>> import spectra
    >>> camera = spectra.Camera(spectra.open_response("Nikon 5100"))
    >>> model = spectra.fit("wiener", spectra.datasets.generated_scenes(2, split="train"), camera)
    >>> spectra.evaluate(model, spectra.datasets.generated_scenes(3)).rmse.shape
    (3,)
    """
    results = audit(model, scenes, camera, seed=seed, conditions={BASELINE: Condition()}, **options)
    return results.isel(condition=0, drop=True)
