"""Scenes to try things on: generated, or downloaded."""

from typing import Any

import numpy as np
import xarray as xr

from ._base import _checks
from .cubes import _grids, _tables
from .cubes.cube import as_cube
from .io.downloads import fetch

__all__ = ["fetch", "generated_scenes"]

_SHAPES = 24


def _paint(generator: np.random.Generator, palette: np.ndarray, height: int, width: int) -> np.ndarray:
    """Return spheres and boxes that hide and shade one another, before a wall."""
    y, x = np.mgrid[:height, :width].astype(np.float32) / max(height, width)
    light = generator.uniform(-0.6, 0.6, 2)
    paint = np.full((height, width), generator.integers(len(palette)))
    shading = 0.45 + 0.3 * (light[0] * (y - 0.5) + light[1] * (x - 0.5))
    for size in np.sort(generator.uniform(0.05, 0.2, _SHAPES))[::-1]:
        down, across = (y - generator.uniform(0, y.max())) / size, (x - generator.uniform(0, x.max())) / size
        facing = light[0] * down + light[1] * across
        if generator.random() < 0.5:
            distance = np.hypot(down, across)
            surface = 0.3 + 0.55 * np.clip(np.sqrt(np.clip(1 - distance**2, 0, 1)) + facing, 0, None)
        else:
            turn, aspect = generator.uniform(0, np.pi), generator.uniform(1, 2)
            along, sideways = (
                np.cos(turn) * down + np.sin(turn) * across,
                np.cos(turn) * across - np.sin(turn) * down,
            )
            distance = np.maximum(np.abs(along), aspect * np.abs(sideways))
            surface = generator.uniform(0.6, 0.85) + 0.15 * facing
        shading = np.where(distance <= 1, surface, shading * np.clip(0.6 + 2 * (distance - 1), 0.6, 1))
        paint[distance <= 1] = generator.integers(len(palette))
    return palette[paint] * np.clip(shading, 0.05, 1).astype(np.float32)[..., None]


def generated_scenes(
    count: int = 8,
    *,
    split: str = "valid",
    shape: tuple[int, int] = (160, 192),
    wavelengths: Any = "400:10:700",
    seed: int = 0,
) -> dict[str, xr.DataArray]:
    """Generate scenes of shaded shapes, painted with the measured reflectances that colour-science ships.

    They are for trying the library offline. They have no texture, gloss or noise, so do not rank methods on them.

    Parameters
    ----------
    count : int
    split : {"train", "valid"}
        The two share no reflectance.
    shape : (int, int)
        Rows and columns.
    wavelengths : sequence of float or str
        Band centres in nm, between 380 and 780.
    seed : int

    Returns
    -------
    dict of str to DataArray
        Float32 reflectances.

    Examples
    --------
    >>> import spectra
    >>> scenes = spectra.datasets.generated_scenes(2, shape=(20, 30))
    >>> list(scenes), scenes["generated_valid_0"].shape
    (['generated_valid_0', 'generated_valid_1'], (20, 30, 31))
    """
    _checks.number(count, "count", 1, whole=True)
    _checks.number(seed, "seed", 0, whole=True)
    if np.shape(shape) != (2,):
        raise ValueError(f"shape is {shape!r}; pass (rows, columns)")
    for side in shape:
        _checks.number(side, "a side of shape", 1, whole=True)
    _checks.one_of(split, ("train", "valid"), "split")
    grid, (source, samples) = _grids.as_grid(wavelengths), _tables.reflectances()
    _grids.require_cover(source, "the table of reflectances", grid)
    half = int(split == "valid")
    palette = _grids.interpolated(samples[:, half::2], source, grid).T.clip(0, 1).astype(np.float32)
    cubes = (
        as_cube(_paint(np.random.default_rng([seed, half, index]), palette, *shape), grid) for index in range(count)
    )
    attrs = {"quantity": "reflectance", "origin": "generated"}
    return {f"generated_{split}_{index}": cube.assign_attrs(attrs) for index, cube in enumerate(cubes)}
