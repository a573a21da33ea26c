"""Sums over whole images, which 16-bit numbers would overflow or round away."""

import math

import torch
from torch import Tensor

SMALLEST_NORM = 1e-12
"""Cosines divide by no less."""


def precise(values: Tensor) -> Tensor:
    """Return values in float32, unless they are in float64."""
    return values.to(torch.promote_types(values.dtype, torch.float32))


def without_autocast(values: Tensor) -> torch.autocast:
    """Return a context in which matrix products on the values' device keep the precision of their factors."""
    return torch.autocast(values.device.type, enabled=False)


def norms(values: Tensor, axis: int) -> Tensor:
    """Return the lengths along an axis by which cosines divide."""
    return values.square().sum(axis, keepdim=True).clamp_min(SMALLEST_NORM**2).sqrt()


def gram_matrix(rows: Tensor, most_parts: int, others: Tensor | None = None) -> Tensor:
    """Return ``rowsᵀ rows``, or ``rowsᵀ others``, for (batch, pixels, width) rows, as a sum over parts of the pixels.

    The result is so small that a single product for each image would keep only a few of a GPU's processors busy.
    """
    parts = rows.unflatten(1, (math.gcd(rows.shape[1], most_parts), -1))
    return (parts.mT @ (parts if others is None else others.unflatten(1, parts.shape[1:3]))).sum(1)


def pixel_softmax(scores: Tensor) -> Tensor:
    """Return precise weights that sum to one over the pixels of each channel."""
    return precise(scores).flatten(2).softmax(-1).reshape(scores.shape)


def softmax_average(features: Tensor, scores: Tensor) -> Tensor:
    """Return each channel's mean, weighted by the softmax of one score for each pixel, as an image of one pixel."""
    return (features * pixel_softmax(scores)).sum((2, 3), keepdim=True).to(features.dtype)
