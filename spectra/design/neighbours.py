"""How the spectra of nearby pixels go together, which decides what a mosaic loses."""

import itertools

import numpy as np
import scipy.fft
import scipy.ndimage

FARTHEST = 10
"""The rows and columns that two pixels may lie apart."""
_MOST_WAVES = 64
_BINS = 24  # of frequency, along each axis


def spectral_basis(bands: int) -> np.ndarray:
    """Return orthonormal (bands, waves) cosines: all of them, or for many bands those that smooth filters can see."""
    return scipy.fft.idct(np.eye(bands, min(bands, _MOST_WAVES)), axis=0, norm="ortho")


def _bins(size: int) -> tuple[list[slice], np.ndarray]:
    """Return ranges of a cosine transform's terms, the lowest narrowest, and their (range, shift) mean correlations."""
    edges = np.unique(np.ceil(size * np.linspace(0, 1, _BINS + 1) ** 2).astype(int))
    cosines = np.cos(np.pi / size * np.outer(np.arange(size), np.arange(FARTHEST + 1)))
    ranges = list(itertools.starmap(slice, itertools.pairwise(edges)))
    return ranges, np.array([cosines[each].mean(axis=0) for each in ranges])


def neighbour_products(cube: np.ndarray) -> np.ndarray:
    """Return the sums of ``s[p] s[p + d]ᵀ`` in the `spectral_basis`, as (rows of d, columns of d, waves, waves).

    The scene is mirrored at its borders, so the signs of ``d`` do not matter. The sums come from its cosine transform,
    with like frequencies pooled. A masked pixel takes the spectrum of the nearest known one.
    """
    known = np.isfinite(cube).all(axis=-1)
    if not known.all():
        cube = cube[tuple(scipy.ndimage.distance_transform_edt(~known, return_distances=False, return_indices=True))]
    waves = cube.clip(0) @ spectral_basis(cube.shape[-1]).astype(np.result_type(cube, np.float32))
    waves = scipy.fft.dctn(waves, axes=(0, 1), norm="ortho", overwrite_x=True)
    (row_ranges, down), (column_ranges, across) = map(_bins, known.shape)
    parts = (
        waves[at].reshape(-1, waves.shape[-1]).astype(float) for at in itertools.product(row_ranges, column_ranges)
    )
    powers = np.reshape([part.T @ part for part in parts], (len(down), len(across), *[waves.shape[-1]] * 2))
    return np.einsum("ry,cx,rcij->yxij", down, across, powers, optimize=True) * known.mean()
