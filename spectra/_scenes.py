"""What fitting and evaluation ask of a set of scenes."""

import contextlib
import hashlib
from collections.abc import Iterator, Mapping
from typing import Any

import xarray as xr

from . import _grids

Scenes = Mapping[Any, xr.DataArray]


def scene_names(scenes: Any) -> list[Any]:
    """Return the names in a set that is not empty."""
    if not isinstance(scenes, Mapping):
        raise TypeError(
            f"scenes is a {type(scenes).__name__}; pass spectra.open_scenes(folder), or a dict from name to cube"
        )
    if not scenes:
        raise ValueError("scenes is empty; pass at least one")
    return list(scenes)


def checked_scene(cube: Any) -> xr.DataArray:
    """Return one scene in memory, as (y, x, wavelength)."""
    if not isinstance(cube, xr.DataArray):
        raise TypeError(f"it is a {type(cube).__name__} with no wavelengths; label it with spectra.as_cube")
    if set(cube.dims) != {"y", "x", "wavelength"}:
        raise ValueError(f"it has dimensions {cube.dims}; give each scene just 'y', 'x' and 'wavelength'")
    _grids.labelled_grid(cube, "it")
    return cube.transpose("y", "x", "wavelength").compute()


@contextlib.contextmanager
def naming(scene: Any) -> Iterator[None]:
    """Say which scene a complaint about input concerns."""
    try:
        yield
    except (ValueError, TypeError) as error:
        if type(error) in (ValueError, TypeError):
            raise type(error)(f"scene {scene!r}: {error}").with_traceback(error.__traceback__) from None
        error.add_note(f"This happened in scene {scene!r}.")
        raise


def scene_seed(seed: int, scene: Any, purpose: str) -> int:
    """Return a seed for one scene, which the other scenes in the set and their order do not affect."""
    return int.from_bytes(hashlib.sha256(repr((int(seed), str(scene), purpose)).encode()).digest()[:16])
