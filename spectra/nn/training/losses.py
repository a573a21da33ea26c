"""Losses from the formulas of the scores, pooled over (batch, bands, y, x) cubes. NaN in the truth is a mask."""

import torch
from array_api_compat import torch as xp
from torch import Tensor

from ..._dispatch.arrays import WITHOUT_FLOAT64, safe_sqrt
from ..._kernels.errors import pixel_terms, relative_terms, without_masks

_known_samples, _relative, _angles = without_masks(xp), relative_terms(xp), pixel_terms(xp)


def _mean(values: Tensor, counted: Tensor) -> Tensor:
    return values.sum() / counted.sum().clamp_min(1)


def _l1(truth: Tensor, estimate: Tensor) -> Tensor:
    known = truth == truth
    return _mean(torch.where(known, estimate - truth, 0).abs(), known)


def _rmse(truth: Tensor, estimate: Tensor) -> Tensor:
    known = truth == truth
    return safe_sqrt(_mean(torch.where(known, estimate - truth, 0).square(), known), xp)


def _mrae(truth: Tensor, estimate: Tensor) -> Tensor:
    known, truth, estimate = _known_samples(truth, estimate)
    counted, ratios = _relative(known, truth, estimate - truth, False, 0.0, 0.0)
    return _mean(ratios, counted)


def _sam(truth: Tensor, estimate: Tensor) -> Tensor:
    known, *cubes = _known_samples(truth, estimate)
    widest = torch.float32 if truth.device.type in WITHOUT_FLOAT64 else torch.float64  # for small angles
    t, e = (cube.to(widest) for cube in cubes)
    counted, angles, _ = _angles((t * t).sum(1), (t * e).sum(1), (e * e).sum(1), known.any(1), 0.0)
    return _mean(angles, counted).to(estimate.dtype)


LOSSES = {"l1": _l1, "mrae": _mrae, "sam": _sam, "rmse": _rmse}
