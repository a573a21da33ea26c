"""Shaping smooth transmittances: cubic B-splines, moved downhill by L-BFGS-B."""

import dataclasses
from collections.abc import Callable, Iterator

import numpy as np
from scipy.interpolate import BSpline
from scipy.optimize import Bounds, minimize

from ..cubes import _grids
from .catalogue import Choice
from .mosaic_objective import MosaicError
from .objective import WienerError

_KNOT_SPACING = 10.0  # nm
_FEWEST_INTERVALS, _MOST_INTERVALS = 30, 120
_ROUGHNESS_PRICE = 0.5
"""What a unit of roughness adds to the log of the error, at a smoothness of 1."""
_MOST_ELECTRONS = 1e5
"""Without noise, all mixtures of the best filters tie, and the smoothest are nearly flat. A little parts them."""
_RELAXATIONS = 4.0 ** -np.arange(10)
_GAUSSIAN_WIDTHS = np.geomspace(0.1, 1.6, 13)  # standard deviations, over the spacing of the centres
_MOST_STEPS, _MOST_STEPS_FOR_A_MOSAIC = 400, 60
_TINY = 1e-12

Loss = Callable[[np.ndarray], tuple[float, np.ndarray]]


def _lowest(loss: Loss, starts: list[np.ndarray], steps: int = _MOST_STEPS) -> np.ndarray:
    """Minimise within [0, 1] from each start, and return the best result."""
    options = {"maxiter": steps, "ftol": 1e-8}
    runs = (
        minimize(loss, start, jac=True, method="L-BFGS-B", bounds=Bounds(0, 1), options=options) for start in starts
    )
    return min(runs, key=lambda run: run.fun).x


def _gaussians(wavelengths: np.ndarray, centres: np.ndarray, width: float) -> np.ndarray:
    return _with_peak_one(np.exp(-0.5 * ((wavelengths[:, None] - centres) / width) ** 2))


def _with_peak_one(filters: np.ndarray) -> np.ndarray:
    """Scale each filter to a peak of 1, since more light never raises the error. A black filter becomes clear."""
    peaks = filters.max(axis=0)
    return np.divide(filters, peaks, where=peaks > 0, out=np.ones_like(filters))


def roughness(coefficients: np.ndarray) -> tuple[float, np.ndarray]:
    """Return the mean over filters of ``‖Δ²c‖² / ‖c‖²``, which dimming does not lower, and its gradient."""
    bends = np.diff(coefficients, 2, axis=0)
    energy = np.square(coefficients).sum(axis=0) + _TINY
    each = np.square(bends).sum(axis=0) / energy
    spread_back = np.diff(np.pad(bends, ((2, 2), (0, 0))), 2, axis=0)
    return each.mean(), 2 * (spread_back - each * coefficients) / energy / each.size


@dataclasses.dataclass(frozen=True, eq=False)
class Splines:
    """Cubic B-splines on even knots. They sum to 1, so coefficients in [0, 1] give transmittances in [0, 1]."""

    centres: np.ndarray
    basis: np.ndarray
    """(bands, splines)"""

    @classmethod
    def on(cls, grid: np.ndarray, filters: int) -> "Splines":
        """Return splines that span a grid, and are fine enough for so many filters to differ."""
        begin, end = _grids.edges(grid)
        span = end.max() - begin.min()
        intervals = max(np.clip(round(span / _KNOT_SPACING), _FEWEST_INTERVALS, _MOST_INTERVALS), 2 * filters)
        knots = begin.min() + span / intervals * np.arange(-3, intervals + 4)
        return cls(knots[2:-2], BSpline.design_matrix(np.array(grid), knots, 3).toarray())


@dataclasses.dataclass(frozen=True, eq=False)
class Shaping:
    """The task of putting `count` new filters over a sensor, beside the channels that are kept."""

    error: WienerError
    grid: np.ndarray
    kept: np.ndarray
    """(bands, kept channels)"""
    efficiency: np.ndarray
    """(bands, 1)"""
    count: int

    def error_of(self, filters: np.ndarray) -> float:
        """Return the error with these (bands, count) transmittances."""
        return self.error(np.hstack([self.kept, self.efficiency * filters]))

    def _even_gaussians(self) -> Iterator[tuple[np.ndarray, float]]:
        """Yield the centres and width of evenly spaced filters, with the outer ones at and inside the grid's ends."""
        spacing = _grids.widths(self.grid).sum() / self.count
        for margin in (0, 0.5, 1) if self.count > 1 else (1,):
            shares = (np.arange(self.count) + margin) / (self.count - 1 + 2 * margin)
            yield from ((self.grid.min() + np.ptp(self.grid) * shares, width * spacing) for width in _GAUSSIAN_WIDTHS)

    def _best_even_gaussians(self) -> tuple[np.ndarray, float]:
        return min(self._even_gaussians(), key=lambda shape: self.error_of(_gaussians(self.grid, *shape)))

    def _placed_gaussians(self) -> tuple[np.ndarray, float]:
        """Return centres that are chosen for the scenes, the sensor and the kept channels, and not evenly spaced."""
        centres = np.linspace(self.grid.min(), self.grid.max(), max(_FEWEST_INTERVALS, 2 * self.count))
        width = _grids.widths(self.grid).sum() / (self.count + self.kept.shape[1]) / 3
        candidates = self.efficiency * _gaussians(self.grid, centres, width)
        return centres[Choice.among(candidates, self.kept, self.error).by_exchanges(self.count, restarts=1)], width

    def loss(self, splines: Splines, smoothness: float, behind: MosaicError | None = None) -> Loss:
        """Return what is minimised over the flattened (splines, count) coefficients, with its gradient."""
        curves, kept = self.efficiency * splines.basis, self.kept.shape[1]
        # In terms of the splines and the kept channels, a step costs the same for any number of bands.
        error = (behind or self.error).among(np.hstack([self.kept, curves]))
        price = _ROUGHNESS_PRICE * smoothness

        def with_gradient(flat: np.ndarray) -> tuple[float, np.ndarray]:
            coefficients = flat.reshape(-1, self.count)
            amounts = np.eye(kept + len(coefficients), kept + self.count)
            amounts[kept:, kept:] = coefficients
            value, gradient = error.with_gradient(amounts)
            rough, rough_gradient = roughness(coefficients)
            return np.log(value) + price * rough, (gradient[kept:, kept:] / value + price * rough_gradient).ravel()

        return with_gradient

    def best_filters(self, smoothness: float) -> tuple[np.ndarray, float]:
        """Return (bands, count) transmittances no worse than even Gaussians, and the smoothness that allowed it."""
        splines, baseline = Splines.on(self.grid, self.count), _gaussians(self.grid, *self._best_even_gaussians())
        for relaxation in _RELAXATIONS:
            noisy = dataclasses.replace(self, error=self.error.with_at_most(_MOST_ELECTRONS / relaxation))
            even = noisy._best_even_gaussians()
            starts = [_gaussians(splines.centres, *shape).ravel() for shape in (even, noisy._placed_gaussians())]
            best = _lowest(noisy.loss(splines, smoothness * relaxation), starts)
            filters = _with_peak_one(splines.basis @ best.reshape(-1, self.count))
            # Without noise, filters that hardly differ could win, by margins that no camera would resolve.
            rivals = (self, baseline), (noisy, _gaussians(self.grid, *even))
            if all(task.error_of(filters) <= task.error_of(rival) for task, rival in rivals):
                return filters, smoothness * relaxation
        return baseline, 0.0

    def for_mosaic(self, error: MosaicError, filters: np.ndarray, smoothness: float) -> np.ndarray:
        """Return transmittances that are moved downhill from some others, and are no worse behind a mosaic."""
        splines = Splines.on(self.grid, self.count)
        start = splines.basis.T @ filters / splines.basis.sum(axis=0)[:, None].clip(_TINY)
        loss = self.loss(splines, smoothness, error.with_at_most(_MOST_ELECTRONS))
        best = _lowest(loss, [start.ravel()], _MOST_STEPS_FOR_A_MOSAIC)
        shaped = _with_peak_one(splines.basis @ best.reshape(-1, self.count))
        return min(filters, shaped, key=lambda each: error(np.hstack([self.kept, self.efficiency * each])))
