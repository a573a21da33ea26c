"""A sensor's shot and read noise."""

import dataclasses
import functools
from typing import Any

import numpy as np
from array_api_compat import array_namespace

from ..._dispatch.arrays import Array, detached, with_gradient_of
from ..._dispatch.blocks import map_pixels
from ..._kernels.noise import add_noise
from .stage import Frame, Stage

MOST_ELECTRONS = 1e15

_LEAST_VARIANCE = 1e-3  # in electrons², so that the noise of a black pixel has a finite gradient


def random_generator(seed: Any) -> np.random.Generator:
    """Return NumPy's generator for a seed that the user gave."""
    try:
        return np.random.default_rng(seed)
    except (TypeError, ValueError):
        raise ValueError(f"seed is {seed!r}; pass a whole number of at least 0, or None") from None


def _noisy_block(image: Array, **settings: Any) -> Array:
    return with_gradient_of(image, add_noise(detached(image), **settings))


@dataclasses.dataclass(frozen=True)
class Noise(Stage):
    """Adds noise to an image in which 1 stands for so many `electrons`. Gradients pass as if there were none."""

    electrons: Any
    read_noise: float

    is_random = True

    def __call__(self, frame: Frame) -> Frame:
        """Return the noisy frame."""
        key = int(random_generator(frame.seed).integers(1 << 63))
        kernel = functools.partial(_noisy_block, key=key, npe=float(self.electrons), read_noise=float(self.read_noise))
        return frame.holding(map_pixels(kernel, frame.data, placed=True))

    def variance(self, gain: Any) -> tuple[Any, Any]:
        """The slope is shot noise, and the offset read noise."""
        one_electron = gain / self.electrons
        return one_electron, (one_electron * self.read_noise) ** 2


class LearnedNoise(Noise):
    """The same noise for a camera that is being learned, whose `electrons` may be a tensor.

    Its size follows the signal in the backward pass too, so that the filters feel what light is worth.
    """

    def __call__(self, frame: Frame) -> Frame:
        """Return the noisy frame."""
        image, xp, electrons = frame.data, array_namespace(frame.data), detached(self.electrons)
        counts = detached(image) * electrons
        noise = (Noise(1, self.read_noise)(frame.holding(counts)).data - counts) / electrons
        known = xp.isfinite(counts)  # or NaN would reach the gradient of the electrons
        slope, offset = Noise(self.electrons, max(self.read_noise, _LEAST_VARIANCE**0.5)).variance(1)
        size = xp.sqrt(slope * xp.where(known & (counts > 0), image, 0.0) + offset)
        return frame.holding(image + xp.where(known, noise, 0.0) * (size / detached(size)))
