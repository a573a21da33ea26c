"""Drawing, in one pass over some scenes, the spectra to which a prior is fitted."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import xarray as xr

from .._dispatch.arrays import to_host
from .._dispatch.labels import unlabel
from .._scenes.moments import common_light, light_of
from .._scenes.sets import content_digest, scene_seed
from .._scenes.tasks import require_usable
from ..camera.camera import Camera
from ..cubes import _grids
from ..cubes.light import refuse_radiance
from .prior import require_few_bands

SAMPLE_SIZE = 40_000


def _earliest(times: np.ndarray) -> np.ndarray:
    """Return the places of the smallest finite times."""
    places = np.argpartition(times, min(SAMPLE_SIZE, len(times)) - 1)[:SAMPLE_SIZE]
    return np.sort(places[np.isfinite(times[places])])


@dataclass(frozen=True)
class Sample:
    """A weighted sample without replacement: each spectrum has a random time, and the earliest are kept."""

    spectra: np.ndarray
    times: np.ndarray
    grid: np.ndarray
    levels: tuple[float, ...]
    """The mean of each scene."""
    light: dict[str, Any]
    digests: tuple[str, ...]

    def __add__(self, other: "Sample") -> "Sample":
        _grids.require_same(other.grid, "it", self.grid, "an earlier scene")
        kept = _earliest(times := np.concatenate([self.times, other.times]))
        return Sample(
            np.concatenate([self.spectra, other.spectra])[kept],
            times[kept],
            self.grid,
            self.levels + other.levels,
            common_light(self.light, other.light),
            self.digests + other.digests,
        )


def scene_sample(name: Any, cube: xr.DataArray, _extra: None, *, camera: Camera, seed: int) -> Sample:
    """Draw alike from each scene, and more of its bright spectra, so that a dark backdrop does not take the prior."""
    require_few_bands(grid := _grids.labelled_grid(cube, "it"))
    require_usable(cube, camera)
    if camera.illuminant is not None:
        refuse_radiance(unlabel(cube), "use a camera with illuminant=None")
    spectra = to_host(cube.data)
    with np.errstate(divide="ignore", invalid="ignore"):
        brightness = np.einsum("yxb->yx", spectra, dtype=np.result_type(spectra, np.float32)).ravel() / grid.size
        brightness = np.where(np.isfinite(brightness) & (brightness > 0), brightness, np.nan)
        waits = np.random.default_rng(scene_seed(seed, name, "prior")).exponential(size=brightness.size)
        chances = np.cbrt(brightness)
        kept = _earliest(times := waits * np.nansum(chances, dtype=float) / chances)
    drawn = spectra[np.unravel_index(kept, spectra.shape[:2])].astype(np.float32)
    return Sample(
        drawn, times[kept], grid, (float(np.nanmean(brightness)),), light_of(cube), (content_digest(spectra),)
    )
