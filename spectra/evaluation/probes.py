"""Telling a user's model, transform or metric from another version of itself, by what it makes of a generated scene."""

import dataclasses
import functools
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np
import xarray as xr

from .._base.fingerprints import UnknownCodeError, fingerprint, is_known, probed_digest
from .._dispatch.arrays import to_host
from .._scenes.sets import Scenes, given_image
from .._scenes.tasks import Failure, announce, for_each_scene, from_each_scene
from ..models.protocol import Model
from ..scoring.own_metrics import own_score
from .conditions import Condition
from .first_release import forerunners
from .plan import Plan
from .scorer import estimate_from

_PATCH = 7


def _patches(template: xr.DataArray) -> np.ndarray:
    """Return seeded (y, x, depth) values: textured patches of smooth spectra, from nearly black to above white."""
    generator, (height, width, depth) = np.random.default_rng(0), template.shape
    shape = -(-height // _PATCH), -(-width // _PATCH)
    spectra = np.sin(
        generator.normal(0, depth**-0.5, (*shape, depth)).cumsum(-1) + generator.uniform(0, 7, (*shape, 1))
    )
    spectra = (spectra**2 * generator.uniform(0.01, 1.25, (*shape, 1)) ** 2).astype(np.float32)
    texture = generator.uniform(0.8, 1.2, (height, width, 1)).astype(np.float32)
    return spectra[np.arange(height)[:, None] // _PATCH, np.arange(width) // _PATCH] * texture


def probe_like(template: xr.DataArray, *, clipped: bool = False) -> xr.DataArray:
    """Return a generated cube or image with the size, type and labels of a real one, but none of its values."""
    values = _patches(template).clip(0, 1 if clipped else None)
    scale = np.iinfo(template.dtype).max if template.dtype.kind == "u" else 1
    return template.copy(data=(values * scale).astype(template.dtype))


def on_first_scene(work: Callable[[Any, xr.DataArray, None], Any], scenes: Scenes) -> Any:
    """Return what `work` makes of the first scene that can be read, where scenes are read; None if none can."""
    found: dict[Any, Any] = {}
    for name in scenes:
        for_each_scene(work, scenes, {name: None}, found.__setitem__, "Probing", progress=False)
        if not isinstance(found[name], Failure):
            return found[name]
    return None


def _grid_of(_name: Any, cube: xr.DataArray, _extra: None) -> np.ndarray:
    return cube.wavelength.values


def grid_of_scenes(scenes: Scenes) -> np.ndarray:
    """Return the wavelengths of the first scene that can be read, or say why none can."""
    if (grid := on_first_scene(_grid_of, scenes)) is None:
        announce(from_each_scene(_grid_of, scenes, "Probing", progress=False)[1], len(scenes))
    return grid


def condition_probes(
    conditions: Mapping[str, Condition], cube: xr.DataArray
) -> Iterator[tuple[Any, Callable[[], Any]]]:
    """Yield each function of a user's in some conditions, and the call that probes it on a scene like `cube`."""
    for condition in conditions.values():
        calls = [(value, lambda f=value: f(cube.wavelength)) for value in condition.camera.values() if callable(value)]
        calls.append((condition.transform, lambda f=condition.transform: f(probe_like(cube))))
        yield from ((function, ask) for function, ask in calls if not is_known(function))


def _probed(function: Any, ask: Callable[[], Any]) -> tuple[Any, str]:
    return function, probed_digest(function, ask)


def _answer_of(plan: Plan, model: Model, name: Any, cube: xr.DataArray) -> Any:
    if plan.camera is None:
        image = probe_like(given_image(plan.images or {}, name, cube), clipped=True)
    else:
        image = plan.camera.capture(probe_like(cube), seed=0)
    estimate = estimate_from(plan, model, plan.placed(image), plan.placed(cube))
    mean = to_host(estimate.mean.data)
    return mean if estimate.std is None else [mean, to_host(estimate.std.data)]


def _scores_of(plan: Plan, name: str, cube: xr.DataArray) -> list[float]:
    """Return a user's scores of a close and a poor estimate, since a metric may saturate on either."""
    truth, metric = probe_like(cube), (plan.own_metrics or {})[name]
    noise = np.random.default_rng(1).standard_normal(truth.shape, np.float32)
    estimates = (truth.copy(data=truth.data * (1 + error) + error * noise) for error in (0.01, 0.3))
    scores = [own_score(name, metric, plan.placed(truth), plan.placed(estimate)) for estimate in estimates]
    if not np.isfinite(scores).any():
        raise ValueError(f"its scores are {scores}")
    return scores


def _identities(plan: Plan, salt: list[Any], name: Any, cube: Any, _extra: None) -> dict[str, Any]:
    found: dict[str, Any] = {}
    try:
        shared = [_probed(*probe) for probe in condition_probes(plan.conditions, cube)]
    except UnknownCodeError as error:
        return dict.fromkeys(
            plan.models, UnknownCodeError(f"a function in the conditions cannot be identified from run to run: {error}")
        )
    for label, metric in (plan.own_metrics or {}).items():
        try:
            shared += [] if is_known(metric) else [_probed(metric, functools.partial(_scores_of, plan, label, cube))]
        except UnknownCodeError as error:
            return dict.fromkeys(
                plan.models, UnknownCodeError(f"the metric {label!r} cannot be identified from run to run: {error}")
            )
    for label, model in plan.models.items():
        try:
            own = [] if is_known(model) else [_probed(model, functools.partial(_answer_of, plan, model, name, cube))]
            alone = dataclasses.replace(plan, models={"": model})
            plans = [alone, *forerunners(alone)]
            found[label] = [fingerprint([*salt, each], probed=shared + own) for each in plans]
        except UnknownCodeError as error:
            found[label] = error
    return found


def plan_identities(plan: Plan, scenes: Scenes, salt: list[Any]) -> dict[str, list[str] | UnknownCodeError]:
    """Return for each model a digest of all that decides its scores but the scenes, or why there is none.

    Any further digests are those of the plan's `forerunners`.
    """
    work = functools.partial(_identities, plan, salt)
    if is_known([list(plan.models.values()), plan.conditions, plan.own_metrics]):
        return work(None, None, None)
    return on_first_scene(work, scenes) or dict.fromkeys(plan.models, UnknownCodeError("no scene can be read"))
