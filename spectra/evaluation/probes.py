"""Telling a user's model or transform from another version of itself, by what it makes of a generated scene."""

import dataclasses
import functools
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np
import xarray as xr

from .._base.fingerprints import UnknownCodeError, fingerprint, is_known, probed_digest
from .._dispatch.arrays import to_host
from .._scenes.sets import Scenes, given_image
from .._scenes.tasks import Failure, for_each_scene
from ..models.protocol import Model
from .conditions import Condition
from .trial import Plan, estimate_from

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


def _answer_of(plan: Plan, model: Model, name: Any, cube: xr.DataArray) -> np.ndarray:
    if plan.camera is None:
        image = probe_like(given_image(plan.images or {}, name, cube), clipped=True)
    else:
        image = plan.camera.capture(probe_like(cube), seed=0)
    return to_host(estimate_from(plan, model, image, cube).data)


def _identities(plan: Plan, salt: list[Any], name: Any, cube: Any, _extra: None) -> dict[str, Any]:
    found: dict[str, Any] = {}
    try:
        shared = [_probed(*probe) for probe in condition_probes(plan.conditions, cube)]
    except UnknownCodeError as error:
        return dict.fromkeys(plan.models, UnknownCodeError(f"a function in the conditions cannot be known: {error}"))
    for label, model in plan.models.items():
        try:
            own = [] if is_known(model) else [_probed(model, functools.partial(_answer_of, plan, model, name, cube))]
            found[label] = fingerprint([*salt, dataclasses.replace(plan, models={"": model})], probed=shared + own)
        except UnknownCodeError as error:
            found[label] = error
    return found


def plan_identities(plan: Plan, scenes: Scenes, salt: list[Any]) -> dict[str, str | UnknownCodeError]:
    """Return for each model a digest of all that decides its scores but the scenes, or why there is none."""
    work = functools.partial(_identities, plan, salt)
    if is_known([list(plan.models.values()), plan.conditions]):
        return work(None, None, None)
    return on_first_scene(work, scenes) or dict.fromkeys(plan.models, UnknownCodeError("no scene can be read"))
