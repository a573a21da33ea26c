"""Fraunhofer diffraction from a pupil to pixels, on any kind of array and with gradients."""

import math

import numpy as np
import scipy.fft
from array_api_compat import array_namespace

from .._dispatch.arrays import Array

_LEAST_NODES = 8


def transform_length(samples: int) -> int:
    """Return the side of a pupil's far field. At twice the pupil's, it decides the light everywhere in between."""
    return scipy.fft.next_fast_len(2 * samples)


def far_field(phases: Array, is_open: Array) -> Array:
    """Return ``|Σ exp(i · phase) exp(−2πi (x u + y v))|²`` over the open samples of (..., y, x) pupils."""
    xp, length = array_namespace(phases), transform_length(phases.shape[-1])
    fft = scipy.fft.fft if isinstance(phases, np.ndarray) else xp.fft.fft
    pupil = xp.where(is_open, xp.cos(phases) + 1j * xp.sin(phases), 0j)
    return xp.abs(fft(fft(pupil, n=length, axis=-2), n=length, axis=-1)) ** 2


def pixel_matrix(length: int, step: float, reach: int, *, is_stepped: bool = False) -> np.ndarray:
    """Return the (pixel, sample) matrix that sums one axis of a far field into the pixels within `reach`.

    The pupil's samples are `step` cycles per pixel apart. Its autocorrelation is the transfer function, in which
    summing over a pixel is a product with a sinc. Going there, the sinc and coming back make one real matrix.

    If the pupil `is_stepped`, each sample is a flat square and no point of a smooth wave. The pattern then fades as
    that of one square does, and the rest of the light lies in its repeats.
    """
    frequencies, pixels = np.arange(length // 2 + 1) * step, np.arange(-reach, reach + 1)
    phasors = np.exp(2j * np.pi * pixels[:, None] * frequencies)
    if not is_stepped:
        return scipy.fft.irfft(phasors * np.sinc(frequencies), length)
    nodes, weights = np.polynomial.legendre.leggauss(_LEAST_NODES + math.ceil(2 * frequencies[-1]))
    fading = np.sinc(step * (pixels[:, None] + nodes / 2)) ** 2 * weights / 2
    return scipy.fft.irfft(phasors * (fading @ np.exp(1j * np.pi * nodes[:, None] * frequencies)), length)


def on_pixels(light: Array, to_pixels: Array) -> Array:
    """Sum (..., y, x) far fields into pixels, by their `pixel_matrix`."""
    xp = array_namespace(light)
    return xp.clip(to_pixels @ light @ xp.matrix_transpose(to_pixels), 0.0, None)
