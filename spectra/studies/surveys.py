"""Looking through a study's scenes before any training."""

import itertools
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import xarray as xr

from .._dispatch.arrays import to_host
from .._scenes.sets import Scenes, content_digest
from .._scenes.tasks import announce, from_each_scene
from ..cubes import _grids
from ..cubes.light import is_radiance
from ..models.protocol import describe


@dataclass(frozen=True)
class Survey:
    """What a set's scenes are."""

    digests: dict[Any, str]
    grid: np.ndarray
    dataset: str | None
    radiance: bool


def _look(name: Any, cube: xr.DataArray, _extra: None) -> Survey:
    digests = {name: content_digest(to_host(cube.data))}
    return Survey(digests, cube.wavelength.values, cube.attrs.get("dataset"), is_radiance(cube.attrs))


def survey(scenes: Scenes, progress: bool | None) -> Survey:
    """Read each scene once."""
    found, failures = from_each_scene(_look, scenes, "Checking", progress)
    if not (parts := list(found.values())):
        announce(failures, len(scenes))
    digests = {name: digest for part in parts for name, digest in part.digests.items()}
    dataset = next(filter(None, (part.dataset for part in parts)), None)
    return Survey(digests, parts[0].grid, dataset, any(part.radiance for part in parts))


def require_apart(trained_on: Collection[tuple[Any, str]], valid: Survey, *, by_name: bool = True) -> None:
    """Refuse a validation scene with the name, or the content, of one in training, given as (name, digest)."""
    names, twins = {str(name) for name, _ in trained_on}, {digest: name for name, digest in trained_on}
    for name, digest in valid.digests.items():
        if digest in twins or (by_name and str(name) in names):
            alias = f", there as {twins[digest]!r}" if twins.get(digest, name) != name else ""
            remedy = "take it out of one" + ("" if digest in twins else ", or rename it if they are two scenes")
            raise ValueError(f"scene {name!r} is in both the validation and the training set{alias}; {remedy}")


def surveyed(train: Scenes | None, valid: Scenes, models: Mapping[str, Any], progress: bool | None) -> Survey:
    """Return what the validation scenes are, once they are known to be new to all the models."""
    found = survey(valid, progress)
    for model in models.values():
        record = describe(model).training
        require_apart(
            list(itertools.zip_longest(record.get("scenes", ()), record.get("digests", ()), fillvalue="")), found
        )
    if train is None:
        return found
    other = survey(train, progress)
    _grids.require_same(found.grid, "valid", other.grid, "train")
    require_apart(other.digests.items(), found)
    return Survey(found.digests, found.grid, found.dataset or other.dataset, found.radiance)
