"""The parts that a builder already has: a sensor, a camera's channels, a catalogue of filters."""

import dataclasses
import itertools
import os
from typing import Any

import numpy as np
import xarray as xr

from ..camera.camera import Camera
from ..camera.responses import band_weights, channel_labels, checked_response
from ..cubes import _grids
from ..io.files import blaming

_MEASURING_ERROR = 0.05  # how far outside [0, 1] a measured fraction may stray


@dataclasses.dataclass(frozen=True, eq=False)
class Curves:
    """An argument in the form of a response, checked before any scene is read."""

    name: str
    response: Any
    labels: list[Any]
    fractions: bool

    @classmethod
    def checked(cls, response: Any, name: str, *, fractions: bool = False, prefix: str = "") -> "Curves":
        """Take a response, or one curve. `fractions` must lie in [0, 1]. Unlabelled ones are numbered from 0."""
        if isinstance(response, os.PathLike):
            raise TypeError(f"{name} is the path {response}; pass spectra.open_response(path)")
        response = response.response if isinstance(response, Camera) else response
        if isinstance(response, xr.DataArray):
            response = response.expand_dims("channel") if response.dims == ("wavelength",) else response
        elif np.ndim(response) == 1:
            response = np.asarray(response)[:, None]
        with blaming(name):
            table = checked_response(response)[0]
        if fractions and not -_MEASURING_ERROR <= table.min() <= table.max() <= 1 + _MEASURING_ERROR:
            raise ValueError(
                f"{name} runs from {table.min():g} to {table.max():g}; give it from 0 to 1, dividing percent by 100"
            )
        labels = channel_labels(response)
        numbered = [f"{prefix}{index}" if prefix else index for index in range(table.shape[1])]
        return cls(name, response, numbered if labels is None else labels.tolist(), fractions)

    def on(self, grid: np.ndarray) -> np.ndarray:
        """Return the (bands, curves) table that a camera would use for scenes on `grid`."""
        with blaming(self.name):
            table = band_weights(self.response, grid) / _grids.relative_widths(grid)[:, None]
        return table.clip(0, 1) if self.fractions else table


def new_labels(taken: list[Any], count: int) -> list[str]:
    """Return the first of F1, F2, … that are free."""
    names = (f"F{number}" for number in itertools.count(1))
    return list(itertools.islice((name for name in names if name not in taken), count))


def joined_labels(kept: list[Any], new: list[Any]) -> list[Any]:
    """Return labels of one type, as files need: numbers become texts beside texts."""
    labels = kept + new
    return list(map(str, labels)) if any(isinstance(label, str) for label in labels) else labels
