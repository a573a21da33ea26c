"""Telling from a whole image what gain automatic exposure gave it, which no small patch can show."""

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from .precision import precise

_OF_MEAN, _OF_PEAK = (0.25, 0.5, 1, 2, 4, 8, 16), (1, 4, 16, 64)
"""The powers that are taken of each pixel's mean channel, and of its strongest."""
_POWERS = _OF_MEAN + _OF_PEAK
_DARK = 0.002  # of full scale
_LARGEST_EXPONENT = 60  # which keeps float32 clear of overflow and of slow, subnormal numbers
_RIDGES = 0.03, 0.1, 0.3, 1, 3, 1e3
"""For each scene, on standardised features. With a few dozen scenes, weaker ones win by luck."""
_FEWEST_SCENES, _USUAL_SPREAD = 4, 0.5


class Gauge(nn.Module):
    """A regression from the power means of an image's brightness to its gain. Until it is fitted, each gain is 1."""

    powers: Tensor
    weights: Tensor
    offset: Tensor
    limits: Tensor
    spread: Tensor
    """The error of the gain's logarithm, on scenes that were left out."""
    unit: Tensor
    """The inverse of the typical gain: the cubes' value at the full scale of a typical image."""

    def __init__(self) -> None:
        super().__init__()
        first = {"weights": [0.0] * len(_POWERS), "offset": 0.0, "limits": [0.0, 0.0], "spread": 0.0, "unit": 1.0}
        for name, values in (first | {"powers": _POWERS}).items():
            self.register_buffer(name, torch.tensor(values))

    def terms(self, images: Tensor) -> Tensor:
        """Return (batch, terms, y, x) numbers, whose sums over an image are all that the gauge needs of it."""
        planes = precise(images).abs().contiguous() + _DARK
        mean, peak = planes.mean(1, keepdim=True).log(), planes.amax(1, keepdim=True).log()
        logs = torch.cat([*[mean] * len(_OF_MEAN), *[peak] * len(_OF_PEAK), mean], 1)
        powers = F.pad(self.powers, (0, 1))  # the last term counts the pixels
        return (logs * powers[:, None, None]).clamp(-_LARGEST_EXPONENT, _LARGEST_EXPONENT).exp()

    def _log_means(self, sums: Tensor) -> Tensor:
        return (sums[:, :-1] / sums[:, -1:]).log() / self.powers

    def forward(self, sums: Tensor) -> Tensor:
        """Return the (batch, 1, 1, 1) gains, from (batch, terms) sums."""
        logs = (self._log_means(sums) * self.weights).sum(1) + self.offset
        return logs.clamp(self.limits[0], self.limits[1]).exp()[:, None, None, None]

    def fit(self, sums: Tensor, gains: np.ndarray) -> None:
        """Fit to some scenes' sums and true gains, with the ridge that does best on each scene when it is left out.

        An earlier fit is kept if these scenes agree with it, since a model is often trained further on only a few.
        """
        errors = np.log(self(sums.to(self.powers.device)).numpy(force=True).ravel() / gains)
        if np.sqrt(np.mean(errors**2)) < 2 * self.spread.item():
            return
        features, logs = self._log_means(sums.to(self.powers.device)).numpy(force=True).astype(float), np.log(gains)
        centre, sizes, count = features.mean(0), features.std(0) + 1e-2, len(logs)
        features, level = (features - centre) / sizes, logs.mean()
        weights, centred = np.zeros(len(_POWERS)), logs - level
        spread = min(_USUAL_SPREAD, 3 * logs.std()) if count > 1 else _USUAL_SPREAD  # a few scenes may agree by luck

        def with_ridge(ridge: float) -> tuple[float, np.ndarray]:
            solver = np.linalg.solve(features.T @ features + ridge * count * np.eye(len(_POWERS)), features.T)
            leverages = (features * solver.T).sum(1) + 1 / count
            left_out = (centred - features @ (solver @ centred)) / (1 - leverages)
            return float(np.sqrt(np.mean(left_out**2))), solver @ centred / sizes

        if count >= _FEWEST_SCENES:
            spread, weights = min(map(with_ridge, _RIDGES), key=lambda found: found[0])
        fitted = {"weights": weights, "offset": level - centre @ weights, "spread": spread, "unit": np.exp(-level)}
        for name, values in (fitted | {"limits": [logs.min() - spread, logs.max() + spread]}).items():
            self.get_buffer(name).copy_(torch.as_tensor(values))
