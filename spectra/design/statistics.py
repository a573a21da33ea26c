"""All that filter design needs to know of a set of scenes, gathered in one pass."""

import dataclasses
import functools
from typing import Any

import numpy as np
import xarray as xr

from .._base.fingerprints import added_field
from .._dispatch.arrays import to_host
from .._scenes.moments import RunningTotal, common_light, light_of
from .._scenes.sets import Scenes, scene_names
from .._scenes.strips import strip_sums
from .._scenes.tasks import announce, for_each_scene, require_usable
from ..camera.camera import Camera
from ..cubes import _grids
from ..cubes.light import is_radiance
from .neighbours import neighbour_products
from .threads import one_blas_thread


@dataclasses.dataclass(frozen=True, eq=False)
class SceneStatistics:
    """The first and second moments of spectra, pooled over pixels. `scene_statistics` makes them; they add up."""

    sums: np.ndarray = dataclasses.field(repr=False)
    """(bands,)"""
    products: np.ndarray = dataclasses.field(repr=False)
    """(bands, bands)"""
    pixels: int
    grid: np.ndarray = dataclasses.field(repr=False)
    light: dict[str, Any] = dataclasses.field(repr=False)
    """What all the scenes say of their light."""
    any_radiance: bool
    """Whether some scene is already lit."""
    failed: dict[str, str] = dataclasses.field(default_factory=dict)
    """Why each scene that was left out could not be read."""
    neighbours: np.ndarray | None = added_field(None)  # noqa: RUF009
    """The `neighbour_products`, if they were asked for."""

    @property
    def mean(self) -> np.ndarray:
        """The mean spectrum."""
        return self.sums / self.pixels

    @property
    def second_moments(self) -> np.ndarray:
        """The mean of ``s sᵀ``, with no mean taken off."""
        return self.products / self.pixels

    def __add__(self, other: "SceneStatistics") -> "SceneStatistics":
        _grids.require_same(other.grid, "it", self.grid, "an earlier scene")
        return SceneStatistics(
            self.sums + other.sums,
            self.products + other.products,
            self.pixels + other.pixels,
            self.grid,
            common_light(self.light, other.light),
            self.any_radiance or other.any_radiance,
            self.failed | other.failed,
            None if self.neighbours is None or other.neighbours is None else self.neighbours + other.neighbours,
        )

    def require_enough_for(self, channels: int) -> None:
        """Refuse a number of channels for which the scenes have too little data."""
        _require_bands(self.grid, channels)
        if (independent := np.linalg.matrix_rank(self.products, hermitian=True)) < channels:
            raise ValueError(
                f"channels is {channels} but the scenes have {independent} independent spectra in {self.pixels} usable "
                "pixels, too little data to fit; add scenes, ask for fewer channels, or drop any band that is masked "
                "throughout"
            )


def _require_bands(grid: np.ndarray, channels: int) -> None:
    if channels > grid.size:
        raise ValueError(
            f"channels is {channels} but the scenes are on {_grids.describe(grid)}; ask for at most {grid.size}"
        )


def _of_one_strip(spectra: np.ndarray) -> tuple[np.ndarray, np.ndarray, int]:
    sums = np.ones(len(spectra)) @ spectra.clip(0, out=spectra)  # several times faster than `sum`
    return sums, spectra.T @ spectra, len(spectra)


def _of_one_scene(_name: Any, cube: xr.DataArray, _extra: None, *, channels: int, neighbours: bool) -> SceneStatistics:
    grid = _grids.labelled_grid(cube, "it")
    _require_bands(grid, channels)
    require_usable(cube, Camera(np.ones((grid.size, 1))))  # a clear filter
    sums, products, pixels = strip_sums(_of_one_strip, values := to_host(cube.data))
    nearby = neighbour_products(values) if neighbours and pixels else None
    return SceneStatistics(sums, products, pixels, grid, light_of(cube), is_radiance(cube.attrs), {}, nearby)


def scene_statistics(
    scenes: Scenes | xr.DataArray, progress: bool | None = None, *, channels: int = 1, neighbours: bool = False
) -> SceneStatistics:
    """Gather the mean ``E[s]`` and the second moments ``E[s sᵀ]`` of the spectra ``s`` in some scenes.

    Scenes are read once, one at a time, on the active Dask scheduler if one was chosen. Masked pixels are left out,
    and negative samples count as zero, as they do for a camera. Scenes that cannot be used are named in a warning,
    and those in percent or counts are refused.

    Parameters
    ----------
    scenes : Mapping of str to DataArray
        Cubes on one grid.
    progress : bool, optional
        By default, a bar shows on a terminal.
    channels : int
        The most channels that will be designed. A scene with fewer bands is refused before the rest are read.
    neighbours : bool
        Also gather how the spectra of nearby pixels go together, which a design for a mosaic needs.

    Returns
    -------
    SceneStatistics
        In the scenes' units. `design_filters` takes it in place of the scenes.

    Examples
    --------
    >>> import spectra
    >>> from spectra.design.statistics import scene_statistics
    >>> statistics = scene_statistics(spectra.datasets.generated_scenes(2, shape=(20, 30)))
    >>> statistics.pixels, statistics.second_moments.shape
    (1200, (31, 31))
    """
    scenes = {"scene": scenes} if isinstance(scenes, xr.DataArray) else scenes
    names = scene_names(scenes)
    total, work = (
        RunningTotal[SceneStatistics](names),
        functools.partial(_of_one_scene, channels=channels, neighbours=neighbours),
    )
    with one_blas_thread():
        for_each_scene(work, scenes, dict.fromkeys(names), total.add, "Reading", progress)
    announce(total.failures, len(names))
    assert total.moments is not None
    return dataclasses.replace(total.moments, failed={str(name): why.reason for name, why in total.failures.items()})
