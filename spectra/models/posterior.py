"""What a prior says of the spectrum behind a pixel, under one camera. docs/error-bars.md has the equations."""

import dataclasses
import functools
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from scipy.special import logsumexp

from .._dispatch.threads import in_spans
from .._kernels.mixture import (
    FREEDOM,
    Filters,
    blended,
    log_densities,
    normalised,
    piece_size,
    squared_distances,
    widening,
    with_ones,
)
from ..camera.camera import Camera
from .prior import Prior

_LEAST_ERROR = 1e-3  # of a pixel's value; no camera is known better, and channels that repeat others need some
_DEMOSAICKING_ERROR = 0.03  # of a value, for each pixel that lies between two samples of its channel
_PIXELS_PER_SPAN = 2048

_LOG_GAINS = np.linspace(-3, 3, 25)
_LEVEL_SPREAD = 0.7  # of the logarithm of a scene's mean, from scene to scene
_INDEPENDENT_PIXELS = 3  # the pixels of one scene share their light, so together they count for so few


def _whitening(centres: np.ndarray, spreads: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return `Filters.whitening` for colours of these centres and scale matrices, and the log of its determinant."""
    inverses = np.linalg.inv(np.linalg.cholesky(spreads)).mT
    whitening = np.concatenate([inverses, -centres[:, None] @ inverses], axis=1)
    return whitening, np.log(np.einsum("kii->ki", inverses)).sum(axis=1)


class _Belief(NamedTuple):
    """What each component makes of some pixels that have the same channels clipped."""

    places: np.ndarray
    weights: np.ndarray
    """(components, pixels)"""
    distances: np.ndarray
    """(components, pixels)"""
    estimates: np.ndarray
    """(components, pixels, bands)"""
    doubt: np.ndarray
    """(components, pixels, clipped, clipped): the covariance of the values that the clipped channels hide."""
    slopes: np.ndarray
    """(components, clipped, bands): how the estimates follow those values."""


def _tail(start: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the chance that a variable exceeds `start`, and its mean and mean square if it does.

    The variable has variance 1 and is Student's t with six degrees of freedom, for which these need only a root.
    """
    radius = np.sqrt(4 + start**2)
    sine = start / radius
    rest = np.where(start > 0, 4 / (radius * (radius + np.abs(start))), 1 - sine)  # 1 − sine, without round-off
    factor = 8 + sine * (9 + 3 * sine)
    mean = 12 / radius * (1 + sine) ** 2 / (rest * factor)
    return rest**3 * factor / 16, mean, 1 + 1.25 * start * mean


def _above(bounds: np.ndarray, mean: np.ndarray, covariance: np.ndarray) -> tuple[np.ndarray, ...]:
    """Return the log probability that random vectors exceed their bounds, and their mean and covariance if they do.

    The bounds are applied one after another, each to a t distribution with the moments so far.
    """
    log_chance = np.zeros(mean.shape[:-1])
    for channel in range(bounds.shape[-1]):
        spread = np.sqrt(covariance[..., channel, channel])
        chance, shift, square = _tail((bounds[:, channel] - mean[..., channel]) / spread)
        column = covariance[..., channel] / spread[..., None]
        along = column[..., None] * column[..., None, :]
        across, variance = ((4 + square) / 5)[..., None, None], (square - shift**2)[..., None, None]
        log_chance, mean = log_chance + np.log(chance), mean + column * shift[..., None]
        covariance = across * (covariance - along) + variance * along
    return log_chance, mean, covariance


@dataclasses.dataclass(frozen=True, eq=False)
class Posterior:
    """A prior as one camera sees it. Pixels are on the scale of fixed gain."""

    prior: Prior
    weights: np.ndarray
    """`Camera.weights` on the prior's bands."""
    centres: np.ndarray
    """(components, channels)"""
    spreads: np.ndarray
    """(components, channels, channels): the scale matrices of the colours, with noise."""

    @property
    def typical_image(self) -> float:
        """The mean of a typical scene's image."""
        return self.prior.level * float(self.weights.sum(axis=0).mean())

    @functools.cached_property
    def _gains(self) -> np.ndarray:
        """(components, channels, bands): the covariance of the whitened colour with the spectrum."""
        return _whitening(self.centres, self.spreads)[0][:, :-1].mT @ self.weights.T @ self.prior.scales

    @functools.cached_property
    def filters(self) -> Filters:
        """The tables of the kernel."""
        whitening, log_determinants = _whitening(self.centres, self.spreads)
        estimators = whitening @ self._gains
        estimators[:, -1] += self.prior.means
        residuals = (np.einsum("kbb->kb", self.prior.scales) - (self._gains**2).sum(axis=1)).clip(0)
        return Filters(np.log(self.prior.weights) + log_determinants, whitening, estimators, residuals)

    def _beliefs(self, pixels: np.ndarray, clipped: np.ndarray) -> Iterator[_Belief]:
        """Yield the beliefs about (count, channels) pixels, of whose `clipped` samples only lower bounds are known."""
        if not len(pixels):  # all were masked
            return
        kinds = np.packbits(clipped, axis=1)
        order = np.lexsort(kinds.T)
        size, filters = piece_size(self.filters, pixels), self.filters
        for alike in np.split(order, 1 + np.flatnonzero(np.diff(kinds[order], axis=0).any(axis=1))):
            hidden, seen = np.flatnonzero(clipped[alike[0]]), np.flatnonzero(~clipped[alike[0]])
            whitening, log_determinants = _whitening(self.centres[:, seen], self.spreads[:, seen][:, :, seen])
            links = whitening[:, :-1].mT @ self.spreads[:, seen][:, :, hidden]
            remaining, slopes = self.spreads[:, hidden][:, :, hidden] - links.mT @ links, filters.estimators[:, hidden]
            for places in (alike[first : first + size] for first in range(0, len(alike), size)):
                rows = with_ones(pixels[places][:, seen].astype(float))
                distances = squared_distances(rows, whitening)
                expected = rows @ (whitening @ links) + self.centres[:, None, hidden]
                covariance = widening(distances, seen.size)[..., None, None] * remaining[:, None]
                log_chance, values, doubt = _above(pixels[places][:, hidden], expected, covariance)
                log_weights = log_densities(distances, np.log(self.prior.weights) + log_determinants, seen.size)
                whole = np.repeat(with_ones(pixels[None, places]), len(values), axis=0)
                whole[..., hidden] = values
                distances = squared_distances(whole, filters.whitening)
                distances += np.einsum("knij,kij->kn", doubt, np.linalg.inv(remaining))
                estimates = whole @ filters.estimators.astype(pixels.dtype)
                yield _Belief(places, normalised(log_weights + log_chance), distances, estimates, doubt, slopes)

    def of_clipped(self, pixels: np.ndarray, clipped: np.ndarray) -> np.ndarray:
        """Do what the kernel does, with standard deviations, for pixels whose `clipped` samples are lower bounds."""
        # Blown highlights repeat a few values, and each is worked out once.
        rows = np.ascontiguousarray(np.hstack([pixels, clipped]))
        keys = rows.view(f"V{rows.shape[1] * rows.itemsize}")[:, 0]
        _, firsts, copies = np.unique(keys, return_index=True, return_inverse=True)
        pixels, clipped = pixels[firsts], clipped[firsts]
        parts = in_spans(lambda i, j: self._of_distinct(pixels[i:j], clipped[i:j]), len(pixels), _PIXELS_PER_SPAN)
        return np.concatenate(parts or [self._of_distinct(pixels, clipped)])[copies]

    def _of_distinct(self, pixels: np.ndarray, clipped: np.ndarray) -> np.ndarray:
        found = np.empty((len(pixels), 2 * self.prior.wavelengths.size), pixels.dtype)
        for belief in self._beliefs(pixels, clipped):
            mean, variance = blended(belief.weights.astype(pixels.dtype), belief.estimates)
            variance += (belief.weights * widening(belief.distances, pixels.shape[1])).T @ self.filters.residuals
            products = belief.slopes[:, :, None] * belief.slopes[:, None]
            variance += np.tensordot(belief.weights[..., None, None] * belief.doubt, products, ((0, 2, 3), (0, 1, 2)))
            found[belief.places] = np.hstack([mean.clip(0), np.sqrt(variance)])
        return found

    @functools.cached_property
    def _residual_roots(self) -> np.ndarray:
        return _roots(self.prior.scales - self._gains.mT @ self._gains)

    def draws(self, pixels: np.ndarray, clipped: np.ndarray, count: int, seed: int) -> np.ndarray:
        """Return (pixels, count, bands) spectra. All pixels share their random numbers."""
        (bands, channels), generator = self.weights.shape, np.random.default_rng(seed)
        choices, tails = generator.random(count), generator.chisquare(FREEDOM + channels, count)
        unseen = generator.normal(size=(count, bands)) @ self._residual_roots
        beyond, found = generator.normal(size=(count, channels)), np.empty((len(pixels), count, bands), pixels.dtype)
        for belief in self._beliefs(pixels, clipped):
            chosen = (belief.weights.cumsum(axis=0)[:-1, :, None] < choices).sum(axis=0)
            own = chosen, np.arange(len(chosen))[:, None]
            sizes = np.sqrt((FREEDOM + belief.distances[own]) / tails)[..., None]
            hidden = beyond[:, None, : belief.slopes.shape[1]] @ _roots(belief.doubt[own]) @ belief.slopes[chosen]
            found[belief.places] = belief.estimates[own] + sizes * unseen[chosen, np.arange(count)] + hidden[:, :, 0]
        return found

    def guessed_gain(self, pixels: np.ndarray, exposure: float) -> tuple[float, float]:
        """Return the likely gain of automatic exposure for some of an image's pixels, and its relative spread."""
        usual, channels = exposure / self.typical_image, pixels.shape[1]
        pixels = pixels[np.isfinite(pixels).all(axis=1)].astype(float)
        log_chances = -0.5 * (_LOG_GAINS / _LEVEL_SPREAD) ** 2
        for index, step in enumerate(_LOG_GAINS if len(pixels) else ()):
            distances = squared_distances(with_ones(pixels / (usual * np.exp(step))), self.filters.whitening)
            evidence = logsumexp(log_densities(distances, self.filters.log_heights, channels), axis=0)
            log_chances[index] += _INDEPENDENT_PIXELS * (evidence.mean() - channels * step)
        chances = normalised(log_chances)
        best = chances @ _LOG_GAINS
        return usual * np.exp(best), np.sqrt(chances @ (_LOG_GAINS - best) ** 2)


def _roots(matrices: np.ndarray) -> np.ndarray:
    """Return the symmetric roots of covariances, which may be singular."""
    values, vectors = np.linalg.eigh(matrices)
    return (vectors * np.sqrt(values.clip(0))[..., None, :]) @ vectors.mT


def posterior_under(prior: Prior, camera: Camera, colour_error: float) -> Posterior:
    """Return the prior under a camera, with each component's noise taken at its mean colour."""
    weights = camera.weights(prior.wavelengths)
    centres, spreads = prior.means @ weights, weights.T @ prior.scales @ weights
    noiseless = Posterior(prior, weights, centres, spreads)
    gain = 1.0 if camera.exposure is None else camera.exposure / noiseless.typical_image
    slope, offset = camera.noise_terms(prior.wavelengths, gain)
    sizes = centres**2 + np.einsum("kii->ki", spreads)
    noise = slope / gain * centres.clip(0) + offset / gain**2
    if camera.pattern is not None:
        spacing = np.sqrt(camera.pattern.size / np.bincount(camera.pattern.ravel(), minlength=camera.channels).clip(1))
        noise += (_DEMOSAICKING_ERROR * (spacing - 1)) ** 2 * sizes
    noise += colour_error**2 * sizes + _LEAST_ERROR**2 * sizes.mean(axis=1, keepdims=True)
    return dataclasses.replace(noiseless, spreads=spreads + noise[..., None] * np.eye(camera.channels))
