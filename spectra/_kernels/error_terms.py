"""What a sample and a pixel add to the sums behind the scores and the losses."""

from collections.abc import Callable
from typing import Any, NamedTuple

from .._dispatch.arrays import Array, Namespace


class Rules(NamedTuple):
    """How to make the sums. The defaults are the library's own definitions, from which protocols differ."""

    clip: bool = False  # both cubes to [0, 1]
    raw: bool = False  # MRAE divides by the truth as it is, and leaves nothing out
    offset: float = 0.0  # added to MRAE's divisor
    floor: float = 0.0  # MRAE leaves out truths up to this size
    guard: float = 0.0  # added to SAM's divisor, which then leaves out masked pixels only
    # What may be left undone for speed. The sums concerned then mean nothing.
    squares: bool = True  # the squared errors
    absolute: bool = True  # the total of absolute errors
    relative: bool = True  # the totals of MRAE
    products: bool = True  # the dot products of the cubes, which the angles need
    angles: bool = True  # the totals of angles and cosines
    by_band: bool = True  # keeping the bands apart; otherwise they are pooled into one


# The last axis of the sums: these totals, then each band's squared error, then each band's sample count.
ABSOLUTE, RELATIVE, RELATIVE_COUNT, ANGLE, COSINE, ANGLE_COUNT, TRUTH_ENERGY, OVERLAP, ESTIMATE_ENERGY = range(9)
TOTALS = 9


def sum_count(bands: int, rules: Rules) -> int:
    """Return the length of the last axis of `error_sums`."""
    return TOTALS + 2 * (bands if rules.by_band else 1)


def with_bands_as_asked(xp: Namespace, sums: Array, rules: Rules) -> Array:
    """Return sums with their bands pooled, unless the rules keep them apart."""
    if rules.by_band:
        return sums
    pooled = xp.sum(xp.reshape(sums[..., TOTALS:], (*sums.shape[:-1], 2, -1)), axis=-1)
    return xp.concat([sums[..., :TOTALS], pooled], axis=-1)


def squares_after_gain(xp: Namespace, sums: Array) -> Array:
    """Return each image's sum of squared errors, once the estimate has the gain of at least 0 that makes it least."""
    overlap, energy = sums[..., OVERLAP], sums[..., ESTIMATE_ENERGY]
    explained = xp.where(overlap < 0, 0.0, overlap) ** 2 / xp.where(energy == 0, 1.0, energy)
    return xp.abs(sums[..., TRUTH_ENERGY] - explained)


def without_masks(xp: Namespace) -> Callable[..., Any]:
    """Return the formula for which samples are known, and for the truth and the estimate with zeros elsewhere."""

    def known_samples(truth: Any, estimate: Any) -> Any:
        known = truth == truth
        return known, xp.where(known, truth, 0.0), xp.where(known, estimate, 0.0)

    return known_samples


def relative_terms(xp: Namespace) -> Callable[..., Any]:
    """Return the formula for whether a sample counts in MRAE, and for what it adds."""

    def relative(known: Any, truth: Any, difference: Any, raw: bool, offset: float, floor: float) -> Any:
        size = truth if raw else xp.abs(truth)
        counted = known if raw else size > floor
        # Dividing by infinity leaves a sample out, yet lets a NaN estimate through.
        return counted, xp.abs(difference) / xp.where(counted, size + offset, xp.inf)

    return relative


def sample_terms(xp: Namespace, vectorize: Callable[..., Any]) -> Callable[..., Any]:
    """Return the formula for all that one sample adds to the sums. `vectorize` compiles it."""
    known_samples, relative = vectorize(without_masks(xp)), vectorize(relative_terms(xp))

    @vectorize
    def terms(truth: Any, estimate: Any, clip: bool, raw: bool, offset: float, floor: float) -> Any:
        if clip:
            truth, estimate = xp.clip(truth, 0.0, 1.0), xp.clip(estimate, 0.0, 1.0)
        known, truth, estimate = known_samples(truth, estimate)
        difference = estimate - truth
        counted, ratio = relative(known, truth, difference, raw, offset, floor)
        # In float32, dark spectra would underflow and small angles drown in round-off.
        t, e = xp.astype(truth, xp.float64), xp.astype(estimate, xp.float64)
        return known, difference, counted, ratio, t * t, t * e, e * e

    return terms


def pixel_terms(xp: Namespace) -> Callable[..., Any]:
    """Return the formula for what one pixel adds to the sums, from its dot products."""

    def terms(truth_energy: Any, overlap: Any, estimate_energy: Any, known: Any, guard: float) -> Any:
        counted = known if guard > 0 else truth_energy > 0
        product = truth_energy * estimate_energy
        # The inner `where`s keep gradients finite for black and for parallel spectra.
        cosine = overlap / (xp.sqrt(xp.where(product == 0, 1.0, product)) + guard)
        parallel = xp.abs(cosine) >= 1
        angle = xp.acos(xp.where(parallel, 0.0, cosine))
        angle = xp.where(parallel, xp.where(cosine > 0, 0.0, 2 * angle), angle)
        return counted, xp.where(counted, angle, 0 * cosine), xp.where(parallel, 1.0, xp.abs(cosine))

    return terms
