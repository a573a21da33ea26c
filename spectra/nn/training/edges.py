"""Judging an optic without training: by how well a Wiener filter recovers the change of spectrum across edges."""

import dataclasses

import torch
from torch import Tensor

from .patches import Patches

_BATCHES, _BATCH, _SIDE = 8, 48, 32
_DARK = 0.002  # of full scale
_LEAST_VARIANCE = 1e-7
_SEEN = 0.03
"""The weight of errors in what the bare camera sees, which are mostly of brightness, beside those in what it cannot."""


def _covariances(patches: Patches, weights: Tensor, rings: Tensor) -> Tensor:
    """Return the (frequency, band, band) covariances of some patches, each in units of its own noise.

    Scenes have no favoured direction, so the frequencies of one ring share theirs.
    """
    grid, taper = patches.training_set.grid, torch.hann_window(patches.recipe.patch + 2, periodic=False)[1:-1]
    taper, (slope, offset) = taper[:, None] * taper / taper.square().sum(), patches.cameras[0].noise_terms(grid)
    sums = torch.zeros(int(rings.max()) + 1, grid.size, grid.size)
    for step in range(_BATCHES):
        cubes = patches.pairs(patches.draws(step))[1].cpu()
        means = cubes.nanmean((2, 3), keepdim=True).nan_to_num()
        variances = slope * ((means[..., 0, 0] @ weights).mean(1).abs() + _DARK) + offset + _LEAST_VARIANCE
        detail = (cubes - means).nan_to_num() * variances.rsqrt()[:, None, None, None]
        waves = torch.fft.rfft2(detail * taper).flatten(2).permute(2, 1, 0)
        sums.index_add_(0, rings, (waves @ waves.mH).real)
    return sums[rings] / (_BATCHES * _BATCH * rings.bincount()[rings, None, None])


class EdgeError:
    """The squared error of a Wiener filter at the scenes' edges, from 0 to 1 for a filter that finds nothing.

    At each spatial frequency an optic is a (channels, bands) matrix, and the patches of a run give the covariance of
    the bands, metamers included. Each frequency counts by its size, since no optic tells flat metamers apart.
    Every pixel is taken to have every channel.
    """

    def __init__(self, patches: Patches) -> None:
        side = min(_SIDE, patches.recipe.patch)
        recipe = dataclasses.replace(patches.recipe, patch=side, batch=_BATCH, twins=False)
        self.frequencies = torch.fft.fftfreq(side), torch.fft.rfftfreq(side)
        self.weights = torch.tensor(patches.cameras[0].weights(patches.training_set.grid), dtype=torch.float32)
        radii = torch.hypot(self.frequencies[0][:, None], self.frequencies[1]).flatten()
        whole = dataclasses.replace(patches, recipe=recipe, rank=0, processes=1)
        self.covariances = _covariances(whole, self.weights, (radii * side).round().long())
        self.metric = torch.eye(len(self.weights)) - (1 - _SEEN) * self.weights @ torch.linalg.pinv(self.weights)
        importance = radii * torch.where(self.frequencies[1] % 0.5 == 0, 1, 2).repeat(side)  # with their mirror images
        self.importance = importance / (importance @ (self.covariances * self.metric).sum((1, 2))).clamp_min(1e-30)

    def __call__(self, shares: Tensor) -> Tensor:
        """Return the error behind (band, y, x) kernels, each of which sums to the share of its light that arrives.

        Lost light only adds noise. It also tints the response, but a tinted camera has metamers of its own.
        """
        down, across = (
            torch.exp(-2j * torch.pi * frequencies[:, None] * torch.arange(size))
            for frequencies, size in zip(self.frequencies, shares.shape[1:], strict=True)
        )
        throughput = shares.sum((1, 2))
        transfers = (down @ shares.to(down.dtype) @ across.T).flatten(1).T / throughput
        kept = throughput @ self.weights.abs() / self.weights.abs().sum(0).clamp_min(1e-12)
        seen = transfers[:, None] * (self.weights * kept.clamp_min(1e-12).sqrt()).T
        cross = torch.complex(seen.real @ self.covariances, seen.imag @ self.covariances)
        images = cross.cdouble() @ seen.cdouble().mH + torch.eye(seen.shape[1])
        explained = torch.linalg.solve(images, (cross @ self.metric.to(cross.dtype) @ cross.mH).cdouble())
        return 1 - self.importance @ explained.diagonal(0, 1, 2).sum(1).real.float()
