"""Pooling moments over scenes and inverting them: what fitting and filter design have in common."""

import collections
from collections.abc import Callable
from typing import Any, Generic, Protocol, Self, TypeVar

import numpy as np
import xarray as xr

from ..cubes.light import LIGHT_ATTRS
from .sets import Scenes, naming, scene_names
from .tasks import Failure, announce, for_each_scene


class _Summable(Protocol):
    def __add__(self, other: Self, /) -> Self: ...


Share = TypeVar("Share", bound=_Summable)


class RunningTotal(Generic[Share]):
    """Adds the scenes' moments in the order of their names, so that round-off is the same on any scheduler."""

    def __init__(self, names: list[Any]) -> None:
        self.moments: Share | None = None
        self.failures: dict[Any, Failure] = {}
        self._due, self._early = collections.deque(names), dict[Any, Share | Failure]()

    def add(self, name: Any, result: Share | Failure) -> None:
        """Take one scene's result, in any order."""
        self._early[name] = result
        while self._due and self._due[0] in self._early:
            result = self._early.pop(name := self._due.popleft())
            if isinstance(result, Failure):
                self.failures[name] = result
                continue
            with naming(name):
                self.moments = result if self.moments is None else self.moments + result


def total_of(
    work: Callable[[Any, xr.DataArray, None], Share], scenes: Scenes, description: str, progress: bool | None
) -> tuple[Share, dict[str, Any]]:
    """Return the sum of each scene's share, and a record of the ``scenes`` that were used and those that ``failed``."""
    total = RunningTotal[Share](names := scene_names(scenes))
    for_each_scene(work, scenes, dict.fromkeys(names), total.add, description, progress)
    announce(total.failures, len(names))
    assert total.moments is not None
    failed = {str(name): failure.reason for name, failure in total.failures.items()}
    return total.moments, {"scenes": [str(name) for name in names if name not in total.failures], "failed": failed}


def light_of(cube: xr.DataArray) -> dict[str, Any]:
    """Return what a scene says of its light."""
    return {key: cube.attrs[key] for key in LIGHT_ATTRS if key in cube.attrs}


def common_light(first: dict[str, Any], second: dict[str, Any]) -> dict[str, Any]:
    """Return what two scenes agree on about their light."""
    light = {key: value for key, value in first.items() if np.array_equal(value, second.get(key, ()))}
    if ("illuminant_power" in light) != ("illuminant_wavelengths" in light):
        return {"quantity": "radiance"}
    return light


def gram_inverse(gram: np.ndarray) -> np.ndarray:
    """Invert (…, terms, terms) Gram matrices. Terms that repeat others share their weight."""
    sizes = np.sqrt(np.einsum("...ii->...i", gram))
    sizes[sizes == 0] = 1
    scale = sizes[..., None, :] * sizes[..., None]  # tiny terms, such as those of high degree, would be lost without it
    return np.linalg.pinv(gram / scale, 1e-12, hermitian=True) / scale
