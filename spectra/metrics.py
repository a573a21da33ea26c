"""Each score by itself. `spectra.score` gives several from one pass over the cubes.

Every function takes ``(truth, estimate)`` and the keywords of `spectra.score`, and returns one value for each
image. In the equations ``t`` is the truth and ``e`` the estimate.
"""

from typing import Any, Unpack

from ._dispatch.arrays import ArrayT
from .scoring.scores import ScoreOptions, score


def mrae(truth: Any, estimate: ArrayT, **options: Unpack[ScoreOptions]) -> ArrayT:
    """Return the mean relative absolute error, ``mean(|e − t| / |t|)``, as a fraction.

    Here ``e`` is the estimate and ``t`` the truth. Samples whose truth is zero are left out. True values near zero can
    still dominate it.

    Examples
    --------
    >>> import spectra
    >>> round(float(spectra.metrics.mrae([0.5, 0.25], [0.4, 0.35])), 4)
    0.3
    """
    return score(truth, estimate, metrics="mrae", **options)["mrae"]


def rmse(truth: Any, estimate: ArrayT, **options: Unpack[ScoreOptions]) -> ArrayT:
    """Return the root mean square error, ``sqrt(mean((e − t)²))``, in the cubes' units.

    Examples
    --------
    >>> import spectra
    >>> round(float(spectra.metrics.rmse([0.5, 0.25], [0.4, 0.35])), 4)
    0.1
    """
    return score(truth, estimate, metrics="rmse", **options)["rmse"]


def psnr(truth: Any, estimate: ArrayT, **options: Unpack[ScoreOptions]) -> ArrayT:
    """Return the peak signal-to-noise ratio in dB: ``−10 log10(mean((e − t)²))`` for each band, averaged.

    The peak is 1. A band without error gives infinity.

    Examples
    --------
    >>> import spectra
    >>> round(float(spectra.metrics.psnr([0.5, 0.5], [0.6, 0.51])), 4)
    30.0
    """
    return score(truth, estimate, metrics="psnr", **options)["psnr"]


def sam(truth: Any, estimate: ArrayT, **options: Unpack[ScoreOptions]) -> ArrayT:
    """Return the spectral angle mapper (SAM): the mean of ``arccos(t·e / (‖t‖ ‖e‖))`` over the pixels, in radians.

    It is the angle between the true spectrum ``t`` and the estimate ``e``, so it measures shape and ignores brightness.
    Pixels whose truth is all zero are left out. At any other pixel, an all-zero estimate counts as 90°.

    Examples
    --------
    >>> import spectra
    >>> round(float(spectra.metrics.sam([1.0, 0.0], [2.0, 2.0])), 4)
    0.7854
    """
    return score(truth, estimate, metrics="sam", **options)["sam"]


def sam_lit(truth: Any, estimate: ArrayT, **options: Unpack[ScoreOptions]) -> ArrayT:
    """Return the mean spectral angle over the lit pixels, in radians.

    A pixel is lit if ``‖t‖ > 0.2 · mean(‖t‖)``, where the mean is over the image's pixels that are neither masked nor
    all zero. So the score does not depend on the cubes' unit, and nearly black pixels, which dominate `sam`, do not
    count.

    Examples
    --------
    >>> import numpy as np, spectra
    >>> truth, estimate = np.array([[[1, 0], [0.01, 0]]]), np.array([[[2, 2], [0, 0.01]]])
    >>> round(float(spectra.metrics.sam_lit(truth, estimate, axis=-1)), 4)
    0.7854
    """
    return score(truth, estimate, metrics="sam_lit", **options)["sam_lit"]


def gfc(truth: Any, estimate: ArrayT, **options: Unpack[ScoreOptions]) -> ArrayT:
    """Return the goodness-of-fit coefficient, the mean of ``|t·e| / (‖t‖ ‖e‖)``; 1 is perfect.

    Pixels whose truth is all zero are left out.

    Examples
    --------
    >>> import spectra
    >>> round(float(spectra.metrics.gfc([1.0, 0.0], [3.0, 4.0])), 4)
    0.6
    """
    return score(truth, estimate, metrics="gfc", **options)["gfc"]


def delta_e(truth: Any, estimate: ArrayT, **options: Unpack[ScoreOptions]) -> ArrayT:
    """Return the mean CIEDE2000 colour difference, for the CIE 1931 observer.

    Reflectances are seen under D65, with the flat spectrum 1 for white. If the truth is a lit cube, neither is lit
    again, and its illuminant is the white. Plain arrays need ``wavelengths=``.

    Examples
    --------
    >>> import spectra
    >>> round(float(spectra.metrics.delta_e([1.0] * 31, [0.0] * 31, wavelengths="400:10:700")), 4)
    100.0
    """
    return score(truth, estimate, metrics="delta_e", **options)["delta_e"]


def si_rmse(truth: Any, estimate: ArrayT, **options: Unpack[ScoreOptions]) -> ArrayT:
    """Return the scale-invariant RMSE: the least ``sqrt(mean((g e − t)²))`` over one gain ``g ≥ 0`` for each image.

    It is the fair RMSE where automatic exposure has lost absolute brightness.

    Examples
    --------
    >>> import spectra
    >>> round(float(spectra.metrics.si_rmse([0.5, 0.25], [2.0, 1.0])), 4)
    0.0
    """
    return score(truth, estimate, metrics="si_rmse", **options)["si_rmse"]


def ssim(truth: Any, estimate: ArrayT, **options: Unpack[ScoreOptions]) -> ArrayT:
    """Return the structural similarity of Wang et al., averaged over windows and bands; 1 is perfect.

    In each 11×11 Gaussian window, with σ = 1.5 pixels, it is
    ``(2 μt μe + C₁)(2 σte + C₂) / ((μt² + μe² + C₁)(σt² + σe² + C₂))``. The peak is 1, so C₁ is 0.01² and C₂ is 0.03².
    Windows that reach over the border, or that hold a mask, are left out.

    Examples
    --------
    >>> import numpy as np, spectra
    >>> truth = np.full((16, 16, 3), 0.4)
    >>> round(float(spectra.metrics.ssim(truth, truth / 2, axis=-1)), 4)
    0.8001
    """
    return score(truth, estimate, metrics="ssim", **options)["ssim"]


def ergas(truth: Any, estimate: ArrayT, **options: Unpack[ScoreOptions]) -> ArrayT:
    """Return Wald's relative global error, ``100 · sqrt(mean((RMSE of a band / mean of its truth)²))``, in percent.

    The ratio of resolutions is 1, since the image has the cube's pixels. Bands whose mean is zero are left out.

    Examples
    --------
    >>> import spectra
    >>> round(float(spectra.metrics.ergas([0.5, 0.25], [0.55, 0.225])), 4)
    10.0
    """
    return score(truth, estimate, metrics="ergas", **options)["ergas"]
