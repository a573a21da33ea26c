"""Losses from the formulas of the scores, pooled over (batch, bands, y, x) cubes. NaN in the truth is a mask."""

import torch
from array_api_compat import torch as xp
from torch import Tensor

from .._dispatch.arrays import safe_sqrt
from .._kernels.errors import Rules, pixel_terms, sample_terms


def _mean(values: Tensor, counted: Tensor) -> Tensor:
    return values.sum() / counted.sum().clamp_min(1)


def _l1(truth: Tensor, estimate: Tensor) -> Tensor:
    known = truth == truth
    return _mean(torch.where(known, estimate - truth, 0).abs(), known)


def _rmse(truth: Tensor, estimate: Tensor) -> Tensor:
    known, squares, *_ = sample_terms(xp)(truth, estimate, *Rules()[:4])
    return safe_sqrt(_mean(squares, known))


def _mrae(truth: Tensor, estimate: Tensor) -> Tensor:
    _, _, counted, ratios, *_ = sample_terms(xp)(truth, estimate, *Rules()[:4])
    return _mean(ratios, counted)


def _sam(truth: Tensor, estimate: Tensor) -> Tensor:
    known, *_, truth_energy, overlap, energy = sample_terms(xp)(truth, estimate, *Rules()[:4])
    counted, angles, _ = pixel_terms(xp)(truth_energy.sum(1), overlap.sum(1), energy.sum(1), known.any(1), 0.0)
    return _mean(angles, counted).to(estimate.dtype)


LOSSES = {"l1": _l1, "mrae": _mrae, "sam": _sam, "rmse": _rmse}
