"""The regions of scenes as a camera sees them, for arrays of any kind and size."""

import functools
import itertools
import math

import numpy as np
from array_api_compat import is_dask_array

from .._dispatch.arrays import Array, asarray_like, detached, to_host, widened
from .._dispatch.blocks import clone_graph, map_pixels, rechunked
from .._kernels.linear import mix
from .._kernels.regions import nearest_regions, regions_of

_MOST_SAMPLES = 1 << 22  # pixels times channels, of an image that is divided as a whole


def _with_regions(images: Array) -> Array:
    """Return whole images with the numbers of their regions as one more channel."""
    values = to_host(images)
    numbers = np.empty_like(values[..., :1])
    for index in itertools.product(*map(range, values.shape[:-3])):
        numbers[index] = regions_of(values[index])[..., None]
    return asarray_like(np.concatenate([values, numbers], axis=-1), images)


def _between_samples(images: Array, samples: Array, *, step: int, origin: tuple[int, ...]) -> Array:
    return asarray_like(nearest_regions(to_host(images), to_host(samples), step, origin[-3:-1]), images)


def region_numbers(spectra: Array, weights: np.ndarray) -> Array:
    """Return, as (..., y, x, 1) floats, each pixel's region in the images that (bands, channels) weights give.

    A large image is divided on a regular sample of its pixels, so that memory is bounded and chunks do not matter.
    """
    whites = np.abs(weights).sum(axis=0)
    balanced, channels = weights[:, whites > 0] / whites[whites > 0], int(np.count_nonzero(whites))
    photograph = functools.partial(mix, matrix=balanced, non_negative=True)
    spectra = widened(detached(spectra))
    step = math.ceil(math.sqrt(math.prod(spectra.shape[-3:-1]) * channels / _MOST_SAMPLES))
    samples = map_pixels(photograph, clone_graph(spectra)[..., ::step, ::step, :], bands=channels)
    if is_dask_array(samples):
        singly = [(1,) * size for size in samples.shape[:-3]]
        samples = rechunked(samples, (*singly, *((size,) for size in samples.shape[-3:])))
    samples = map_pixels(_with_regions, samples, bands=channels + 1)
    if step == 1:
        return samples[..., -1:]
    images = map_pixels(photograph, spectra, bands=channels)
    return map_pixels(functools.partial(_between_samples, step=step), images, samples, bands=1, placed=True)
