"""The error of the Wiener estimate from a window of a raw frame, as a function of the response, in closed form.

It is the error of `objective`, with the window's samples in place of a pixel's channels. Two samples of channels
``a`` and ``b`` that lie ``d`` apart have the second moment ``aᵀK(d)b``, where ``K(d)`` is that of such pixels' spectra.
"""

import dataclasses
from typing import Self

import numpy as np

from .neighbours import FARTHEST, spectral_basis
from .objective import WienerError
from .statistics import SceneStatistics

_ROUND_OFF = 1e-9  # the share of each sample's power that counts as noise


@dataclasses.dataclass(frozen=True, eq=False)
class MosaicError:
    """The mean squared error of any (bands, channels) response behind one mosaic."""

    ideal: WienerError
    """That of the ideal sensor, which has the same noise."""
    to_waves: np.ndarray
    """From a response to its weights in the `spectral_basis`."""
    moments: np.ndarray
    """(shift, waves, waves)"""
    metric: np.ndarray
    seen: np.ndarray
    """The (position in the pattern, sample) channels of a window."""
    apart: np.ndarray
    """The (sample, sample) shifts."""

    @classmethod
    def of(cls, ideal: WienerError, statistics: SceneStatistics, pattern: np.ndarray) -> Self:
        """Return the error behind a pattern, for a window that has each of its positions on both sides of a pixel."""
        if statistics.neighbours is None:
            raise ValueError("a mosaic needs the statistics of nearby pixels; use scene_statistics(neighbours=True)")
        side, basis = min(2 * max(pattern.shape), FARTHEST) + 1, spectral_basis(statistics.grid.size)
        rows, columns = np.indices((side, side)).reshape(2, -1) - side // 2
        seen = [
            np.roll(pattern, (-y, -x), (0, 1))[rows % len(pattern), columns % pattern.shape[1]]
            for y, x in np.ndindex(pattern.shape)
        ]
        apart = abs(rows[:, None] - rows) * side + abs(columns[:, None] - columns)
        moments = statistics.neighbours[:side, :side].reshape(side**2, *[basis.shape[1]] * 2) / statistics.pixels
        return cls(ideal, basis.T * ideal.band_weights, moments, basis.T @ ideal.metric @ basis, np.array(seen), apart)

    def with_at_most(self, electrons: float) -> Self:
        """Do what `WienerError.with_at_most` does."""
        return dataclasses.replace(self, ideal=self.ideal.with_at_most(electrons))

    def among(self, candidates: np.ndarray) -> Self:
        """Do what `WienerError.among` does."""
        return dataclasses.replace(self, ideal=self.ideal.among(candidates), to_waves=self.to_waves @ candidates)

    def __call__(self, response: np.ndarray) -> float:
        """Return the error."""
        return self.with_gradient(response)[0]

    def with_gradient(self, response: np.ndarray) -> tuple[float, np.ndarray]:
        """Return the error, and its derivative by each entry of the response."""
        (positions, samples), channels, weights = self.seen.shape, response.shape[1], self.to_waves @ response
        mixed = self.moments @ weights
        # Where each pair of samples, and each sample with the middle pixel, lies in tables by shift and channel.
        pairs = (self.apart * channels + self.seen[:, :, None]) * channels + self.seen[:, None, :]
        singles = self.apart[samples // 2] * channels + self.seen
        gram, cross = (weights.T @ mixed).take(pairs), mixed.mT.reshape(-1, len(weights))[singles]
        powers = np.einsum("pii->pi", gram)
        powers += self.ideal.variances(response)[self.seen] + _ROUND_OFF * np.where(powers > 0, powers, 1)
        decoder = np.linalg.solve(gram, cross)
        weighted = decoder @ self.metric
        error = np.vdot(self.metric, self.moments[0]) - np.vdot(weighted, cross) / positions

        by_pair = weighted @ decoder.mT
        by_table = np.bincount(pairs.ravel(), by_pair.ravel(), len(mixed) * channels**2).reshape(-1, channels, channels)
        by_single = np.zeros((len(mixed) * channels, len(weights)))
        np.add.at(by_single, singles, weighted)
        by_weights = (mixed @ by_table - self.moments @ by_single.reshape(len(mixed), channels, -1).mT).sum(axis=0)
        by_noise = self.ideal.slope * np.outer(self.ideal.mean, np.diag(by_table[0]))
        return max(float(error), _ROUND_OFF * self.ideal.power), (
            2 * self.to_waves.T @ by_weights + by_noise
        ) / positions
