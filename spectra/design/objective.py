"""The error of the Wiener estimate as a function of a camera's response, in closed form.

With ``A`` the (bands, channels) weights of a camera, ``μ`` the scenes' mean and ``K`` their second moments, captures
have the second moments ``G = AᵀKA + diag(slope · Aᵀμ + offset)``. The best linear decoder is ``G⁻¹AᵀK``, and its error
``e`` has ``E[eᵀMe] = tr(MK) − tr(G⁻¹AᵀKMKA)`` for any metric ``M``.
"""

import dataclasses
from typing import Self

import numpy as np
import xarray as xr

from .._scenes.moments import gram_inverse
from ..camera.camera import Camera, require_camera
from ..cubes import _grids
from ..cubes.colorimetry import xyz_weights
from .statistics import SceneStatistics

RESPONSE_DIMS = ("wavelength", "channel")

_LAB_NEAR_GREY = np.array([[0, 116, 0], [500, -500, 0], [0, 200, -200]])  # from X, Y, Z over white's, up to a factor
_ROUND_OFF = 1e-14  # of the scenes' power
_REPEATS = 1e-10  # a channel with a smaller share of new signal only repeats others


def _variance(signal: np.ndarray, slope: float, offset: float) -> np.ndarray:
    return slope * signal.clip(0) + offset


def _with_noise(gram: np.ndarray, signal: np.ndarray, slope: float, offset: float) -> np.ndarray:
    return gram + _variance(signal, slope, offset)[..., None] * np.eye(gram.shape[-1])


def _require_unlit(statistics: SceneStatistics, camera: Camera) -> None:
    if camera.illuminant is not None and statistics.any_radiance:
        raise ValueError("scenes holds radiance, which the illuminant would light twice; pass illuminant=None")


def wiener_decoder(statistics: SceneStatistics, camera: Camera) -> np.ndarray:
    """Return the (channels, bands) matrix ``D`` with ``spectra ≈ capture @ D``: what ``fit("wiener", …)`` finds."""
    for setting in ("psf", "exposure", "mosaic"):
        if getattr(require_camera(camera), setting) is not None:
            raise ValueError(
                f"camera has {setting} set, whose effect cannot be predicted from the statistics of single pixels; "
                f"pass camera.replace({setting}=None), or use spectra.fit"
            )
    _require_unlit(statistics, camera)
    statistics.require_enough_for(1)
    weights = camera.weights(statistics.grid)
    cross = weights.T @ statistics.second_moments
    gram = _with_noise(cross @ weights, statistics.mean @ weights, *camera.noise_terms(statistics.grid))
    return gram_inverse(gram) @ cross


def _metric(statistics: SceneStatistics, colour_weight: float, widths: np.ndarray) -> np.ndarray:
    """Return the matrix of a squared error: the spectral one, blended with CIELAB's near grey at the same scale."""
    spectral = np.diag(widths) / widths.size
    if not colour_weight:
        return spectral
    try:
        to_xyz, white = xyz_weights(statistics.grid, statistics.light)
    except ValueError as error:
        raise ValueError(f"colour_weight is {colour_weight:g} but {error}, or colour_weight=0") from None
    to_lab = to_xyz / white @ _LAB_NEAR_GREY.T
    return (1 - colour_weight) * spectral + colour_weight * to_lab @ to_lab.T / (np.square(to_lab).T / widths).sum()


@dataclasses.dataclass(frozen=True, eq=False)
class WienerError:
    """The mean squared error of any (bands, channels) response on the scenes' grid.

    Light and band widths are folded into the moments, so that the response itself plays the part of ``A``.
    """

    mean: np.ndarray
    moments: np.ndarray
    """``K``"""
    weighted_moments: np.ndarray
    """``KMK``"""
    power: float
    """``tr(MK)``, the error of a camera that sees nothing."""
    slope: float
    offset: float
    band_weights: np.ndarray
    """What has been folded into the moments, for each band."""
    metric: np.ndarray
    """``M``"""

    @classmethod
    def of(
        cls, statistics: SceneStatistics, camera: Camera, colour_weight: float = 0.0, *, by_width: bool = True
    ) -> Self:
        """Return the error under the light and noise of `camera`, whose response is set aside.

        Each band counts by its width, so that filters do not depend on where the grid is dense. Scores count all alike.
        """
        _require_unlit(statistics, camera)
        grid = statistics.grid
        clear = camera.replace(response=xr.DataArray(np.ones((grid.size, 1)), {"wavelength": grid}, RESPONSE_DIMS))
        widths = _grids.relative_widths(grid) if by_width else np.ones(grid.size)
        seen, metric = clear.weights(), _metric(statistics, colour_weight, widths)
        cross = seen * statistics.second_moments
        power = float(np.vdot(metric, statistics.second_moments))
        moments = seen[:, 0] * statistics.mean, cross * seen.T, cross @ metric @ cross.T
        return cls(*moments, power, *clear.noise_terms(grid), seen[:, 0], metric)

    def with_at_most(self, electrons: float) -> Self:
        """Return the error with at least the shot noise of that many electrons, on average, behind a clear filter."""
        return dataclasses.replace(self, slope=max(self.slope, self.mean.sum() / electrons))

    def variances(self, response: np.ndarray) -> np.ndarray:
        """Return the mean variance of each channel's noise."""
        return _variance(self.mean @ response, self.slope, self.offset)

    def _inverse(self, gram: np.ndarray, signal: np.ndarray) -> np.ndarray:
        return gram_inverse(_with_noise(gram, signal, self.slope, self.offset))

    def _unexplained(self, inverse: np.ndarray, weighted: np.ndarray) -> np.ndarray:
        return np.maximum(self.power - (inverse * weighted).sum(axis=(-2, -1)), _ROUND_OFF * self.power)

    def __call__(self, response: np.ndarray) -> float:
        """Return the error, by way of orthonormal mixtures of the channels, so that similar ones lose no digits."""
        basis, sizes, mixtures = np.linalg.svd(response, full_matrices=False)
        distinct = sizes > _REPEATS * sizes[0]
        basis, mixtures = basis[:, distinct], mixtures[distinct] / sizes[distinct, None]
        noise = mixtures * self.variances(response) @ mixtures.T
        inverse = gram_inverse(basis.T @ self.moments @ basis + noise)
        return float(self._unexplained(inverse, basis.T @ self.weighted_moments @ basis))

    def with_gradient(self, response: np.ndarray) -> tuple[float, np.ndarray]:
        """Return the error, and its derivative by each entry of the response."""
        cross, weighted_cross = self.moments @ response, self.weighted_moments @ response
        inverse, weighted = self._inverse(response.T @ cross, self.mean @ response), response.T @ weighted_cross
        by_gram = inverse @ weighted @ inverse
        gradient = 2 * (cross @ by_gram - weighted_cross @ inverse) + self.slope * np.outer(self.mean, np.diag(by_gram))
        return float(self._unexplained(inverse, weighted)), gradient

    def among(self, candidates: np.ndarray) -> Self:
        """Return the error as a function of the amounts of some (bands, candidates) curves in each channel."""
        return dataclasses.replace(
            self,
            mean=self.mean @ candidates,
            moments=candidates.T @ self.moments @ candidates,
            weighted_moments=candidates.T @ self.weighted_moments @ candidates,
        )

    def of_subsets(self, subsets: np.ndarray) -> np.ndarray:
        """Return the errors of cameras made of whole candidates of `among`, given as (cameras, channels) indices."""
        pairs = subsets[:, :, None], subsets[:, None, :]
        return self._unexplained(self._inverse(self.moments[pairs], self.mean[subsets]), self.weighted_moments[pairs])

    def gains(self, subset: list[int]) -> np.ndarray:
        """Return how far each candidate of `among` would lower the error by joining a subset.

        Only the part of its signal that the subset cannot predict counts, so one inverse serves for all candidates.
        """
        cross, weighted_cross = self.moments[subset], self.weighted_moments[subset]
        predictors = self._inverse(cross[:, subset], self.mean[subset]) @ cross
        whole = np.diag(self.moments) + _variance(self.mean, self.slope, self.offset)
        new = whole - (predictors * cross).sum(axis=0)
        overlap = (predictors * (2 * weighted_cross - weighted_cross[:, subset] @ predictors)).sum(axis=0)
        useful = np.diag(self.weighted_moments) - overlap
        return np.divide(useful, new, where=new > _REPEATS * whole, out=np.zeros_like(new))
