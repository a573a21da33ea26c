"""Taking a plan through a set of scenes, with what a store already has."""

import contextlib
import functools
from dataclasses import dataclass
from typing import Any

import xarray as xr

from .._fingerprints import fingerprint
from .._scenes import Failure, Scenes, for_each_scene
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


def _fill(plan: Plan, name: Any, cube: xr.DataArray, order: _Order) -> tuple[str, Outcomes]:
    digest = fingerprint(cube) if order.digest is None else order.digest
    missing = [model for model in plan.models if order.stored.get(model) != digest]
    return digest, try_scene(plan, name, cube, missing, preview=order.preview) if missing else {}


def _digest_of_files(scenes: Scenes, name: Any) -> str | None:
    with contextlib.suppress(OSError):  # the worker will say what is wrong with it
        return fingerprint(scenes.state_of(name)) if isinstance(scenes, SceneFiles) else None
    return None


def run_plan(
    plan: Plan, scenes: Scenes, names: list[Any], pictured: list[Any], store: Store | None, progress: bool | None
) -> dict[Any, Outcomes | Failure]:
    """Return each named scene's outcomes by model, in the order of the names."""
    outcomes: dict[Any, Any] = {}
    orders = {}
    for name in names:
        found = {model: store and store.read(model, name, preview=name in pictured) for model in plan.models}
        stored = {model: record for model, record in found.items() if record}
        outcomes[name] = {model: outcome for model, (_, outcome) in stored.items()}
        digest = _digest_of_files(scenes, name) if store else ""
        if [then for then, _ in stored.values()] != [digest] * len(plan.models):
            orders[name] = _Order(name in pictured, digest, {model: then for model, (then, _) in stored.items()})

    def receive(name: Any, result: tuple[str, Outcomes] | Failure) -> None:
        if isinstance(result, Failure):
            outcomes[name] = result
            return
        digest, fresh = result
        outcomes[name] |= fresh
        for model, outcome in fresh.items() if store else ():
            assert store is not None
            store.write(model, name, digest, outcome, preview=name in pictured)

    for_each_scene(functools.partial(_fill, plan), scenes, orders, receive, "Scoring", progress)
    return outcomes
