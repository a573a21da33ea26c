"""Finding each scene's gain, for a network that learns to undo automatic exposure."""

import dataclasses
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from ..._dispatch.arrays import to_host
from ..._scenes.moments import gram_inverse
from ..networks.gauge import Gauge
from .patches import Patches

_MOST_PIXELS = 1 << 14
_ROUNDS = 200


class _Sums(NamedTuple):
    """Those of a whole capture, or of several along a first axis."""

    gauge: Tensor
    gram: np.ndarray
    """(bands, bands), over some pixels that are neither masked nor saturated."""
    cross: np.ndarray
    """(bands, channels), over the same."""


def _sums(gauge: Gauge, patches: Patches) -> _Sums:
    found = []
    for scene in patches.training_set.scenes.values():
        image, cube = (part.cpu() for part in patches.whole(scene))
        pixels, spectra = (part.flatten(0, 1)[:: -(-scene.kept.count // _MOST_PIXELS)] for part in (image, cube))
        is_saturated = (pixels == image.max()).any(1)
        clear = spectra.isfinite().all(1) & (~is_saturated | is_saturated.all())  # a flat image is all at its peak
        seen, true = (to_host(part[clear]).astype(float) for part in (pixels, spectra))
        found.append((gauge.terms(image.movedim(-1, 0)[None]).sum((2, 3)), true.T @ true, true.T @ seen))
    terms, grams, crosses = zip(*found, strict=True)
    return _Sums(torch.cat(terms), np.array(grams), np.array(crosses))


def _gains(sums: _Sums, weights: np.ndarray) -> np.ndarray:
    """Return the factors by which the images best match their cubes under (bands, channels) weights."""
    matched, whole = (sums.cross * weights).sum((1, 2)), (sums.gram @ weights * weights).sum((1, 2))
    return np.divide(matched, whole, out=np.ones_like(whole), where=(matched > 0) & (whole > 0))


def _fitted_weights(sums: _Sums) -> np.ndarray:
    """Return the response of measured images, by fitting it and their gains in turn."""
    gains = np.ones(len(sums.gram))
    for _ in range(_ROUNDS):
        weights = gram_inverse(np.tensordot(gains**2, sums.gram, 1)) @ np.tensordot(gains, sums.cross, 1)
        gains = _gains(sums, weights)
    return weights / (np.abs(weights.sum(0)).max() or 1)


def gauged(gauge: Gauge, patches: Patches, valid: Patches | None) -> tuple[Patches, Patches | None]:
    """Fit a gauge to the training scenes, and return the patches with their scenes' true gains."""
    if patches.keeps_brightness:
        gauge.load_state_dict(Gauge().state_dict())  # it may have been fitted to another camera
        return dataclasses.replace(patches, gains={}), valid and dataclasses.replace(valid, gains={})
    sums = _sums(gauge, patches)
    weights = patches.cameras[0].weights(patches.training_set.grid) if patches.cameras else _fitted_weights(sums)
    gauge.fit(sums.gauge, _gains(sums, weights))

    def with_gains(patches: Patches, sums: _Sums) -> Patches:
        scenes = (scene.kept for scene in patches.training_set.scenes.values())
        return dataclasses.replace(patches, gains=dict(zip(scenes, _gains(sums, weights).tolist(), strict=True)))

    return with_gains(patches, sums), valid and with_gains(valid, _sums(gauge, valid))
