"""The sums behind the scores and the losses, from one pass over two cubes."""

import functools
from typing import Any

from array_api_compat import array_namespace

from .._dispatch.arrays import Array, Namespace
from .._dispatch.drivers import accelerated
from . import cuda_loop
from . import error_terms as slots
from .error_gradients import gradient_on_cpu
from .error_loops import sums_on_cpu
from .error_terms import TOTALS, Rules, pixel_terms, relative_terms, with_bands_as_asked, without_masks


def error_sums_in(xp: Namespace, truth: Array, estimate: Array, rules: Rules, wide: Any) -> Array:
    """Do what `error_sums` does with array functions alone, which torch.compile can trace. The sums are `wide`."""
    if rules.clip:
        truth, estimate = xp.clip(truth, 0.0, 1.0), xp.clip(estimate, 0.0, 1.0)
    known, truth, estimate = without_masks(xp)(truth, estimate)
    difference, terms = estimate - truth, {}
    if rules.absolute:
        terms[slots.ABSOLUTE] = xp.abs(difference)
    if rules.relative:
        relative = relative_terms(xp)(known, truth, difference, rules.raw, rules.offset, rules.floor)
        terms[slots.RELATIVE_COUNT], terms[slots.RELATIVE] = relative
    if rules.products:
        t, e = xp.astype(truth, wide), xp.astype(estimate, wide)
        dots = [xp.sum(left * right, axis=-1, keepdims=True) for left, right in ((t, t), (t, e), (e, e))]
        terms[slots.TRUTH_ENERGY], terms[slots.OVERLAP], terms[slots.ESTIMATE_ENERGY] = dots
        if rules.angles:
            angles = pixel_terms(xp)(*dots, xp.any(known, axis=-1, keepdims=True), rules.guard)
            terms[slots.ANGLE_COUNT], terms[slots.ANGLE], terms[slots.COSINE] = angles

    def by_band(values: Array) -> Array:
        """Sum each row in the cubes' own type, so that no whole cube is widened."""
        rows = xp.sum(xp.astype(values, truth.dtype) if values.dtype == xp.bool else values, axis=-2)
        return xp.sum(xp.astype(rows, wide), axis=-2)

    samples = by_band(known)
    zeros = xp.zeros_like(samples)
    totals = [xp.sum(by_band(terms[at]) if at in terms else zeros, axis=-1, keepdims=True) for at in range(TOTALS)]
    squares = by_band(difference * difference) if rules.squares else zeros
    return with_bands_as_asked(xp, xp.concat([*totals, squares, samples], axis=-1), rules)


@accelerated(
    sums_on_cpu,
    cuda_loop("errors", "error_sums"),
    truth=functools.partial(gradient_on_cpu, of_truth=True),
    estimate=gradient_on_cpu,
)
def error_sums(truth: Array, estimate: Array, *, rules: Rules) -> Array:
    """Return the float64 sums (..., totals) over each image of two (..., y, x, bands) cubes of one type."""
    xp = array_namespace(truth, estimate)
    return error_sums_in(xp, truth, estimate, rules, xp.float64)
