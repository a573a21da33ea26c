"""Taking a plan through a set of scenes, with what a store already has."""

import contextlib
import functools
from dataclasses import dataclass
from typing import Any

import xarray as xr

from .._fingerprints import fingerprint
from .._scene_tasks import Failure, for_each_scene
from .._scenes import Scenes
from ..io.scenes import SceneFiles
from .store import Store
from .trial import Outcome, Plan, try_scene

Outcomes = dict[str, Outcome]


@dataclass(frozen=True)
class _Order:
    """What a worker is to do with one scene."""

    preview: bool
    digest: str | None
    """That of the scene; None if the worker must work it out from the content."""
    stored: dict[str, str]
    """For each model with a stored outcome, the digest that the scene had then."""


def _try_missing(plan: Plan, name: Any, cube: xr.DataArray, order: _Order) -> tuple[str, Outcomes]:
    digest = fingerprint(cube) if order.digest is None else order.digest
    missing = [model for model in plan.models if order.stored.get(model) != digest]
    return digest, try_scene(plan, name, cube, missing, preview=order.preview) if missing else {}


def _digest_of_files(scenes: Scenes, name: Any) -> str | None:
    with contextlib.suppress(OSError):  # the worker will say what is wrong with it
        return fingerprint(scenes.state_of(name), with_files=True) if isinstance(scenes, SceneFiles) else None
    return None


def run_plan(
    plan: Plan, scenes: Scenes, names: list[Any], pictured: list[Any], store: Store | None, progress: bool | None
) -> dict[Any, Outcomes | Failure]:
    """Return each named scene's outcomes by model, in the order of the names."""
    outcomes: dict[Any, Any] = {name: {} for name in names}
    orders = {}
    for name in names:
        stored = {}
        for model in plan.models:
            if store and (record := store.read(model, name, preview=name in pictured)):
                stored[model], outcomes[name][model] = record
        digest = _digest_of_files(scenes, name) if store else ""  # with no store, no scene is worth hashing
        if stored != dict.fromkeys(plan.models, digest):
            orders[name] = _Order(name in pictured, digest, stored)

    def receive(name: Any, result: tuple[str, Outcomes] | Failure) -> None:
        if isinstance(result, Failure):
            outcomes[name] = result
            return
        digest, fresh = result
        outcomes[name] |= fresh
        if store:
            for model, outcome in fresh.items():
                store.write(model, name, digest, outcome, preview=name in pictured)

    for_each_scene(functools.partial(_try_missing, plan), scenes, orders, receive, "Scoring", progress)
    return outcomes
