"""Working through a set of scenes: reading each where its task runs, and carrying on past those that fail."""

import warnings
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import xarray as xr

from ._checks import MissingOptionError
from ._dispatch.tasks import WorkersKilledError, run_tasks
from ._progress import progress_bar
from ._scenes import Scenes, UnusableSceneError, checked_scene, naming, scene_names


class FailedScenesWarning(UserWarning):
    """Some scenes could not be used, and the results name them."""


@dataclass(frozen=True)
class Failure:
    """Why a scene gave no result."""

    reason: str


def _scene_task(shared: tuple[Callable[..., Any], Scenes | None], item: tuple[Any, Scenes | None, Any]) -> Any:
    (work, whole_set), (name, own_set, extra) = shared, item
    try:
        cube = (own_set or whole_set or {})[name]
        cube = cube.compute() if isinstance(cube, xr.DataArray) else cube
    except MissingOptionError:
        raise
    except Exception as error:
        return Failure(str(error) or type(error).__name__)
    with naming(name):
        try:
            return work(name, checked_scene(cube), extra)
        except UnusableSceneError as error:
            return Failure(str(error))


def for_each_scene(
    work: Callable[[Any, xr.DataArray, Any], Any],
    scenes: Scenes,
    extras: Mapping[Any, Any],
    receive: Callable[[Any, Any], None],
    description: str,
    progress: bool | None,
) -> None:
    """Call ``receive(name, work(name, cube, extra))`` here for each name in `extras`, or pass it a `Failure`.

    The work runs on the active Dask scheduler. It travels once to each worker, and so does a lazy set of scenes,
    which the workers then read themselves; the cubes of a dict travel one at a time.
    """
    in_memory, names = isinstance(scenes, dict), list(extras)
    items = [(name, {name: scenes[name]} if in_memory else None, extras[name]) for name in names]
    with progress_bar(description, len(scenes), progress, done=len(scenes) - len(names)) as advance:

        def finished(index: int, result: Any) -> None:
            receive(names[index], Failure(str(result)) if isinstance(result, WorkersKilledError) else result)
            advance()

        run_tasks(_scene_task, (work, None if in_memory else scenes), items, finished)


def from_each_scene(
    work: Callable[[Any, xr.DataArray, None], Any], scenes: Scenes, description: str, progress: bool | None
) -> tuple[dict[Any, Any], dict[Any, Failure]]:
    """Return the results of `for_each_scene` in the order of the scenes, and apart from them the failures."""
    found: dict[Any, Any] = dict.fromkeys(scene_names(scenes))
    for_each_scene(work, scenes, dict.fromkeys(found), found.__setitem__, description, progress)
    failures = {name: result for name, result in found.items() if isinstance(result, Failure)}
    return {name: result for name, result in found.items() if name not in failures}, failures


def announce(failures: Mapping[Any, Failure], total: int) -> None:
    """Warn of the scenes that failed, or raise if all did."""
    if not failures:
        return
    name, first = next(iter(failures.items()))
    if len(failures) == total:
        raise ValueError(f"{f'none of the {total} scenes can be used; ' * (total > 1)}scene {name!r}: {first.reason}")
    message = (
        f"{len(failures)} of {total} scenes were left out: {', '.join(map(repr, failures))}. The first: {first.reason}"
    )
    warnings.warn(message, FailedScenesWarning, stacklevel=3)
