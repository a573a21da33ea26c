"""Each pixel's brightness and spectral angle, alone or from the same pass as the sums behind the other scores."""

from array_api_compat import array_namespace

from .._dispatch.arrays import Array, safe_sqrt
from .._dispatch.drivers import accelerated
from .error_loops import PRODUCTS, sums_and_angles_on_cpu
from .error_terms import Rules, pixel_terms, without_masks
from .errors import error_sums


@accelerated(lambda truth, estimate: sums_and_angles_on_cpu(truth, estimate, rules=PRODUCTS)[1])
def norms_and_angles(truth: Array, estimate: Array) -> Array:
    """Return in float64 (..., 2) each true spectrum's norm and its angle to the estimate, over its known bands."""
    xp = array_namespace(truth, estimate)
    t, e = (xp.astype(cube, xp.float64) for cube in without_masks(xp)(truth, estimate)[1:])
    tt, te, ee = (xp.sum(left * right, axis=-1) for left, right in ((t, t), (t, e), (e, e)))
    return xp.stack([safe_sqrt(tt), pixel_terms(xp)(tt, te, ee, tt > 0, 0.0)[1]], axis=-1)


@accelerated(sums_and_angles_on_cpu)
def sums_and_angles(truth: Array, estimate: Array, *, rules: Rules) -> tuple[Array, Array]:
    """Return `error_sums` and `norms_and_angles`, for rules that have angles and neither clip nor guard."""
    return error_sums(truth, estimate, rules=rules), norms_and_angles(truth, estimate)
