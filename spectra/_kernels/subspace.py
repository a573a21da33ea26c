"""The part of spectral space that a camera sees."""

from typing import NamedTuple

import numpy as np

from .._dispatch.memo import by_content

_WEAKEST = 1e-7  # singular values below this share of the largest are repeats of other channels


class Subspace(NamedTuple):
    """An orthonormal basis Q of a response's columns, in the C-contiguous float64 forms that kernels need."""

    basis: np.ndarray  # (bands, rank)
    analysis: np.ndarray  # (rank, bands): Qᵀ, from spectra to coordinates
    to_channels: np.ndarray  # (channels, rank): from coordinates to camera values


@by_content
def subspace(weights: np.ndarray) -> Subspace:
    """Return the subspace that a (bands, channels) response spans."""
    norms = np.linalg.norm(weights, axis=0)
    basis = weights[:, norms > 0] / norms[norms > 0]
    # Rows of Q stay exactly proportional to rows of the response, so a band that the camera cannot see
    # gets zeros and not round-off. The second round restores the orthogonality that this costs.
    for _ in range(2):
        _, strengths, directions = np.linalg.svd(basis, full_matrices=False)
        kept = strengths > _WEAKEST * strengths[0]
        basis = basis @ (directions[kept].T / strengths[kept])
    return Subspace(*(np.array(matrix, order="C") for matrix in (basis, basis.T, weights.T @ basis)))
