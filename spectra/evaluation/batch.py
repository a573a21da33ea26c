"""Taking plans through a set of scenes, with what a store already has."""

import contextlib
import functools
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import xarray as xr

from .._base.fingerprints import UnknownCodeError, fingerprint
from .._dispatch.scratch import Recycler
from .._scenes.sets import Scenes
from .._scenes.tasks import Failure, for_each_scene
from ..io.scenes import SceneFiles
from .first_release import still_holds
from .plan import Outcome, Plan
from .store import Record, Store
from .trial import try_scene

Outcomes = dict[str, Outcome]


@dataclass(frozen=True)
class _Order:
    """What a worker is to do with one scene."""

    preview: bool
    digest: str | None
    """The scene's digest, or None if the worker must work it out from the content."""
    stored: dict[str, Record]
    """By model."""


def _completed(plan: Plan, name: Any, cube: xr.DataArray, model: str, outcome: Outcome) -> Outcome:
    """Return a stored outcome with any rows that it lacks."""
    if not (lacking := {label: each for label, each in plan.conditions.items() if label not in outcome.rows}):
        return outcome
    added = try_scene(replace(plan, conditions=lacking, reference=False), name, cube, [model], preview=False)[model]
    return replace(outcome, rows=outcome.rows | added.rows)


def _try_missing(plan: Plan, name: Any, cube: xr.DataArray, order: _Order) -> tuple[str, Outcomes]:
    """Return the scene's digest, and the outcomes that are to be stored."""
    digest = fingerprint(cube, stand_in=repr) if order.digest is None else order.digest
    found = {model: record for model, record in order.stored.items() if record.scene_digest == digest}
    holds = functools.partial(still_holds, plan, name, cube, is_from_file=order.digest is not None)
    old = {model: record for model, record in found.items() if not record.is_final(plan)}
    confirmed = {
        model: _completed(plan, name, cube, model, record.outcome)
        for model, record in old.items()
        if not record.is_from_first_release or holds(model, record.outcome)
    }
    missing = [model for model in plan.models if model not in confirmed and (model in old or model not in found)]
    return digest, confirmed | (try_scene(plan, name, cube, missing, preview=order.preview) if missing else {})


def _digest_of_files(scenes: Scenes, name: Any) -> str | None:
    """Return a digest of a scene's files, or None if its content must be hashed, as after a user's function."""
    with contextlib.suppress(OSError, UnknownCodeError):  # the worker will say what is wrong with a file
        return fingerprint(scenes.state_of(name)) if isinstance(scenes, SceneFiles) else None
    return None


def _run_plan(
    plan: Plan, scenes: Scenes, names: list[Any], previewed: list[Any], store: Store | None, progress: bool | None
) -> dict[Any, Outcomes | Failure]:
    """Return each named scene's outcomes by model, in the order of the names."""
    outcomes: dict[Any, Any] = {name: {} for name in names}
    orders = {}
    for name in names:
        stored = {}
        for model in plan.models:
            if store and (record := store.read(model, name, preview=name in previewed)):
                stored[model], outcomes[name][model] = record, record.outcome
        digest = _digest_of_files(scenes, name) if store else ""  # with no store, no scene is worth hashing
        current = [each for each in stored.values() if each.scene_digest == digest and each.is_final(plan)]
        if len(current) < len(plan.models):
            orders[name] = _Order(name in previewed, digest, stored)

    def receive(name: Any, result: tuple[str, Outcomes] | Failure) -> None:
        if isinstance(result, Failure):
            outcomes[name] = result
            return
        digest, fresh = result
        outcomes[name] |= fresh
        if store:
            for model, outcome in fresh.items():
                store.write(model, name, digest, outcome, preview=name in previewed)

    with Recycler().in_use():
        work = functools.partial(_try_missing, plan)
        for_each_scene(work, scenes, orders, receive, "Scoring", progress, is_thread_safe=plan.is_thread_safe)
    return outcomes


def run_plans(
    plans: Sequence[Plan],
    scenes: Scenes,
    names: list[Any],
    previewed: list[Any],
    stores: Sequence[Store | None],
    progress: bool | None,
) -> dict[Any, Outcomes | Failure]:
    """Return the outcomes of the models of all plans. A scene that fails in one plan has no score in any."""
    outcomes: dict[Any, Any] = {name: {} for name in names}
    for plan, store in zip(plans, stores, strict=True):
        sound = [name for name in names if not isinstance(outcomes[name], Failure)]
        for name, found in _run_plan(plan, scenes, sound, previewed, store, progress).items():
            outcomes[name] = found if isinstance(found, Failure) else outcomes[name] | found
    return outcomes
