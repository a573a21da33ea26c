"""Working through a set of scenes: reading each where its task runs, and carrying on past those that fail."""

import contextlib
import functools
import warnings
from collections.abc import Callable, Generator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import xarray as xr

from .._base._checks import MissingOptionError
from .._base.progress import progress_bar
from .._dispatch.arrays import to_host
from .._dispatch.tasks import WorkersKilledError, may_choose_threads, run_tasks
from .._dispatch.threads import side_by_side
from ..camera.camera import Camera
from .sets import (
    Scenes,
    UnusableSceneError,
    checked_scene,
    naming,
    require_scaled,
    sampled_pixels,
    scene_names,
    without_highlights,
)
from .unused_bits import dim_peak, require_top_bits

_MOST_AT_ONCE = 4  # more would only wait for Python
_MOST_BYTES_EACH = 1 << 26


class FailedScenesWarning(UserWarning):
    """Some scenes could not be used, and the results name them."""


@dataclass(frozen=True)
class Failure:
    """Why a scene gave no result."""

    message: str

    @property
    def reason(self) -> str:
        """The message as a plain text, without its options, for results and records."""
        return "".join(self.message)


@dataclass(frozen=True)
class _OfDimCounts:
    """The result for a scene whose counts leave the top bits of their type unused."""

    result: Any


def require_usable(cube: xr.DataArray, camera: Camera | None = None, *, may_be_black: bool = False) -> None:
    """Refuse a scene that is empty or, if a camera is given, so bright that it must be in percent or counts.

    A scene that is masked or black fails alone. One in the wrong unit ends the run, since the others will be too.
    """
    for part in (sampled_pixels(cube), cube):  # a sample settles nearly every scene
        spectra = to_host(part.variable.transpose(..., "wavelength").data)
        spectra = spectra[np.isfinite(spectra).all(axis=-1)]
        if spectra.size and (may_be_black or (spectra > 0).any()):
            break
    else:
        raise UnusableSceneError(
            "it is black or masked throughout, which is too little data to use"
            if spectra.size
            else "every pixel has a masked sample, and 0 usable pixels are too little data; "
            "drop any band that is masked throughout"
        )
    if camera is not None and camera.exposure is None:
        image = spectra.clip(0) @ camera.weights(cube.wavelength.values)
        require_scaled(without_highlights(image))


def _loaded(scenes: Scenes, name: Any) -> Any:
    """Return a scene in memory, or a `Failure`."""
    try:
        cube = scenes[name]
        return cube.compute() if isinstance(cube, xr.DataArray) else cube
    except MissingOptionError:
        raise
    except Exception as error:
        return Failure(str(error) or type(error).__name__)


def _result(work: Callable[..., Any], name: Any, cube: Any, extra: Any) -> Any:
    if isinstance(cube, Failure):
        return cube
    with naming(name):
        try:
            result = work(name, checked_scene(cube), extra)
        except UnusableSceneError as error:
            return Failure(str(error))
    return result if dim_peak(cube) is None else _OfDimCounts(result)


def _scene_task(shared: tuple[Callable[..., Any], Scenes | None], item: tuple[Any, Scenes | None, Any]) -> Any:
    (work, whole_set), (name, own_set, extra) = shared, item
    return _result(work, name, _loaded(own_set or whole_set or {}, name), extra)


def _results_on_threads(work: Callable[..., Any], scenes: Scenes, extras: Mapping[Any, Any]) -> Generator[Any]:
    """Yield the results in order. Whole scenes keep the cores busier than the many short loops of one do."""
    first, most = next(iter(extras)), min(_MOST_AT_ONCE, max(len(extras) - 1, 1))

    def is_small(item: tuple[Any, Any, Any]) -> bool:  # the first goes alone, since it imports and compiles
        return item[0] is not first and getattr(item[1], "nbytes", 0) <= _MOST_BYTES_EACH

    loaded = ((name, _loaded(scenes, name), extra) for name, extra in extras.items())
    return side_by_side(lambda item: _result(work, *item), loaded, is_small, most)


def for_each_scene(
    work: Callable[[Any, xr.DataArray, Any], Any],
    scenes: Scenes,
    extras: Mapping[Any, Any],
    receive: Callable[[Any, Any], None],
    description: str,
    progress: bool | None,
    *,
    is_thread_safe: bool = False,
) -> None:
    """Call ``receive(name, work(name, cube, extra))`` here for each name in `extras`, or pass it a `Failure`.

    The work runs on the active Dask scheduler. It travels once to each worker, and so does a lazy set of scenes,
    which the workers then read themselves; the cubes of a dict travel one at a time. With no scheduler, work that
    `is_thread_safe` takes a few small scenes at once.
    """
    in_memory, names = isinstance(scenes, dict), list(extras)
    items = [(name, {name: scenes[name]} if in_memory else None, extras[name]) for name in names]
    check_top_bits_once = functools.cache(lambda: require_top_bits(scenes))
    with progress_bar(description, len(scenes), progress, done=len(scenes) - len(names)) as advance:

        def finished(index: int, result: Any) -> None:
            if isinstance(result, _OfDimCounts):
                check_top_bits_once()
                result = result.result
            receive(names[index], Failure(str(result)) if isinstance(result, WorkersKilledError) else result)
            advance()

        if is_thread_safe and names and may_choose_threads():
            with contextlib.closing(_results_on_threads(work, scenes, extras)) as results:
                for index, result in enumerate(results):
                    finished(index, result)
        else:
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
        count = f"none of the {total} scenes can be used; " if total > 1 else ""
        raise ValueError(f"{count}scene {name!r}: " + first.message)
    message = (
        f"{len(failures)} of {total} scenes were left out: {', '.join(map(repr, failures))}. The first: {first.reason}"
    )
    warnings.warn(message, FailedScenesWarning, stacklevel=3)
