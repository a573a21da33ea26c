"""A prior over spectra, which knows nothing of any camera, and its fit by expectation maximisation."""

import dataclasses
from typing import Self

import numpy as np

from ..cubes import _grids

MOST_COMPONENTS, MOST_BANDS = 1024, 1024

_COMPONENTS_PER_FIT, _SPECTRA_PER_FIT, _SPECTRA_PER_COMPONENT = 32, 10_000, 12
_ROUNDS, _SEEDING_SPECTRA = 2, 4000  # more rounds did no better on held-out scenes
_MOST_DIRECTIONS = 40  # in which spectra are told apart; more bands than that add time and nothing else
_BRIGHTNESS_WEIGHT = 0.25
_ROUGH, _FLOOR = 1e-4, 2e-5  # variances in every band, over the squared mean of the component and of all spectra


@dataclasses.dataclass(frozen=True)
class Broadening:
    """How unseen materials differ from a component's members. The defaults were chosen on folds of training scenes."""

    bumps: float = 0.008
    """The variance of smooth bumps, over the component's squared mean."""
    width: float = 50
    """Their width in nm."""
    brightness: float = 0.1
    """The relative variance of the brightness."""
    scale: float = 0.85
    """A component's scale matrix over its covariance. Its heavy tails bring the spread back."""


FOR_SCENES = Broadening()


@dataclasses.dataclass(frozen=True, eq=False)
class Prior:
    """A mixture of Student's t distributions over spectra."""

    wavelengths: np.ndarray
    weights: np.ndarray
    """(components,), which sum to 1"""
    means: np.ndarray
    """(components, bands)"""
    scales: np.ndarray
    """(components, bands, bands)"""
    level: float
    """The mean value of a typical scene, from which an unknown exposure is guessed."""

    def on_bands(self, grid: np.ndarray) -> Self:
        """Return the prior on other bands within its range."""
        if _grids.same(grid, self.wavelengths):
            return self
        _grids.require_cover(self.wavelengths, "the prior", grid)
        require_few_bands(grid)
        matrix = _grids.resampling_matrix(self.wavelengths, grid, "linear")
        scales = matrix.T @ self.scales @ matrix
        return dataclasses.replace(self, wavelengths=grid, means=self.means @ matrix, scales=scales)


def require_few_bands(grid: np.ndarray) -> None:
    """Refuse bands whose covariances would fill the memory."""
    if grid.size > MOST_BANDS:
        raise ValueError(f"a mixture has at most {MOST_BANDS} bands, not {grid.size}; use spectra.resample first")


def _clusters(spectra: np.ndarray, count: int) -> np.ndarray:
    """Return a cluster for each of some shuffled spectra, by k-means on its shape and its brightness."""
    from scipy.cluster.vq import kmeans, vq

    sizes = np.linalg.norm(spectra, axis=1, keepdims=True)
    sizes = sizes.clip(1e-3 * sizes.mean())
    features = np.hstack([spectra / sizes, _BRIGHTNESS_WEIGHT * np.log(sizes)])
    seeding = features[:_SEEDING_SPECTRA]
    return vq(features, kmeans(seeding, seeding[:count], thresh=1e-4)[0])[0]


def _maximised(
    spectra: np.ndarray, shares: np.ndarray, grid: np.ndarray, broadening: Broadening
) -> tuple[np.ndarray, ...]:
    """Return weights, means and broadened covariances, from the (components, spectra) shares."""
    kernel = broadening.bumps * np.exp(-0.5 * ((grid[:, None] - grid) / broadening.width) ** 2)
    floor, found = _FLOOR * np.abs(spectra).mean() ** 2, []
    for share in shares:
        if not (members := np.flatnonzero(share > 1e-3)).size:
            continue
        share, rows = share[members].astype(float), spectra[members]
        mean = share @ rows / share.sum()
        rows -= mean
        level = np.abs(mean).mean()
        bumps = np.abs(mean) + 0.1 * level
        covariance = (rows.T * share) @ rows / share.sum() + (floor + _ROUGH * level**2) * np.eye(grid.size)
        covariance += np.outer(bumps, bumps) * kernel + broadening.brightness * np.outer(mean, mean)
        found.append((share.sum(), mean, covariance))
    sizes, means, covariances = map(np.array, zip(*found, strict=True))
    return sizes / sizes.sum(), means, covariances


def _shares(spectra: np.ndarray, weights: np.ndarray, means: np.ndarray, covariances: np.ndarray) -> np.ndarray:
    """Return how far each Gaussian explains each spectrum."""
    roots = np.linalg.cholesky(covariances)
    log_heights = np.log(weights) - np.log(np.einsum("kii->ki", roots)).sum(axis=1)
    shares, spectra = np.empty((len(weights), len(spectra)), np.float32), spectra.astype(np.float32)
    for share, height, mean, inverse in zip(shares, log_heights, means, np.linalg.inv(roots), strict=True):
        whitened = spectra @ inverse.T.astype(np.float32)
        whitened -= (inverse @ mean).astype(np.float32)
        share[:] = height - 0.5 * np.einsum("nb,nb->n", whitened, whitened)
    np.exp((shares - shares.max(axis=0)).clip(-30), out=shares)
    return shares / shares.sum(axis=0)


def _one_fit(spectra: np.ndarray, grid: np.ndarray, count: int, broadening: Broadening) -> tuple[np.ndarray, ...]:
    """Return the weights, means and covariances of at most `count` Gaussians."""
    directions = np.linalg.eigh(spectra.T @ spectra)[1][:, -_MOST_DIRECTIONS:]
    reduced, count = spectra @ directions, max(1, min(count, len(spectra) // _SPECTRA_PER_COMPONENT))
    shares = _clusters(reduced, count) == np.arange(count)[:, None]
    for _ in range(_ROUNDS):
        weights, means, covariances = _maximised(spectra, shares, grid, broadening)
        shares = _shares(reduced, weights, means @ directions, directions.T @ covariances @ directions)
    return _maximised(spectra, shares, grid, broadening)


def fit_prior(
    spectra: np.ndarray,
    grid: np.ndarray,
    *,
    components: int,
    level: float,
    seed: int,
    broadening: Broadening = FOR_SCENES,
) -> Prior:
    """Return a prior for some (count, bands) spectra. It has fewer components if they are few or much alike.

    It is the average of several small fits, which does better on unseen scenes than one large fit.
    """
    generator, fits = np.random.default_rng(seed), []
    for part in np.array_split(range(components), -(-components // _COMPONENTS_PER_FIT)):
        some = spectra[generator.permutation(len(spectra))[:_SPECTRA_PER_FIT]].astype(float)
        fits.append(_one_fit(some, grid, len(part), broadening))
    weights, means, covariances = map(np.concatenate, zip(*fits, strict=True))
    return Prior(grid, weights / len(fits), means, broadening.scale * covariances, level)
