"""The part of spectral space that a camera sees."""

from typing import NamedTuple

import numpy as np

from .._dispatch.memo import by_content

_WEAKEST = 1e-7  # singular values below this share of the largest are repeats of other channels


class Subspace(NamedTuple):
    """A basis Q of a response's columns, in the C-contiguous float64 forms that kernels need.

    It is orthonormal in the inner product ``Σ w a b``, where ``w`` are the widths of the bands.
    """

    basis: np.ndarray  # (bands, rank)
    analysis: np.ndarray  # (rank, bands): Qᵀ diag(w), from spectra to coordinates
    to_channels: np.ndarray  # (channels, rank): from coordinates to camera values
    widths: np.ndarray  # (bands,), with a mean of 1


@by_content
def subspace(weights: np.ndarray, widths: np.ndarray) -> Subspace:
    """Return the subspace of a response, from its (bands, channels) weights: the response times the band widths."""
    roots = np.sqrt(widths)[:, None]
    norms = np.linalg.norm(weights / roots, axis=0)
    basis = (weights / roots)[:, norms > 0] / norms[norms > 0]
    # Rows of Q stay exactly proportional to rows of the response, so a band that the camera cannot see
    # gets zeros and not round-off. The second round restores the orthogonality that this costs.
    for _ in range(2):
        _, strengths, directions = np.linalg.svd(basis, full_matrices=False)
        kept = strengths > _WEAKEST * strengths[0]
        basis = basis @ (directions[kept].T / strengths[kept])
    matrices = basis / roots, (basis * roots).T, weights.T @ (basis / roots), widths
    return Subspace(*(np.array(matrix, order="C") for matrix in matrices))
