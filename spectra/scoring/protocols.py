"""The published ways of scoring, and how each turns sums into scores."""

from dataclasses import dataclass
from typing import Literal, get_args

import numpy as np
from array_api_compat import array_namespace

from .._base import _checks
from .._dispatch.arrays import Array, safe_sqrt
from .._kernels import error_terms
from .._kernels.decibels import decibel_sums
from .._kernels.error_terms import TOTALS, Rules


@dataclass(frozen=True)
class Protocol:
    """The definitions of one published table."""

    border: int = 0
    """Pixels left out on each side."""
    pooled: bool = False
    """Whether PSNR comes from the error of all bands together."""
    rules: Rules = Rules()  # noqa: RUF009 - a tuple
    clipped: tuple[str, ...] = ()
    """The metrics for which both cubes are clipped to [0, 1]."""

    def rules_for(self, name: str, among: list[str]) -> Rules:
        """Return the rules of the pass over the cubes that gives one result, and that the others may share."""
        metrics = {other.removesuffix("_left_out") for other in among}
        rules = self.rules._replace(
            squares=bool(metrics & {"rmse", "psnr"}),
            absolute=False,
            relative="mrae" in metrics,
            products=bool(metrics & {"sam", "gfc", "si_rmse"}),
            angles=bool(metrics & {"sam", "gfc"}),
            by_band="psnr" in metrics and not self.pooled,
        )
        return (
            rules._replace(clip=True) if name.removesuffix("_left_out") in self.clipped else rules._replace(guard=0.0)
        )


ProtocolName = Literal["ntire2022", "mst++", "fu2024"]
PROTOCOLS: dict[ProtocolName | None, Protocol] = {
    None: Protocol(),
    "ntire2022": Protocol(border=128, pooled=True, rules=Rules(raw=True)),
    "mst++": Protocol(border=128, pooled=True, rules=Rules(raw=True), clipped=("psnr",)),
    "fu2024": Protocol(rules=Rules(raw=True, offset=1e-6, guard=1e-6), clipped=("psnr", "sam")),
}


def protocol_named(name: ProtocolName | None) -> Protocol:
    """Return a protocol, or refuse its name."""
    _checks.one_of(name, (None, *get_args(ProtocolName)), "protocol")
    return PROTOCOLS[name]


def mean_or_nan(total: Array, count: Array) -> Array:
    """Return NaN where there is nothing to average, without spoiling the gradients of other scores."""
    xp = array_namespace(total)
    return xp.where(count > 0, total / xp.where(count > 0, count, 1.0), xp.nan)


def _total(by_band: Array) -> Array:
    return by_band[..., 0] if by_band.shape[-1] == 1 else array_namespace(by_band).sum(by_band, axis=-1)


@np.errstate(invalid="ignore")  # infinite estimates
def from_sums(name: str, sums: Array, *, pixels: int, bands: int) -> Array:
    """Return one result from the sums of `error_sums`, or else from a pair of a total and its count."""
    xp, middle, is_pair = array_namespace(sums), (TOTALS + sums.shape[-1]) // 2, sums.shape[-1] == 2

    def samples() -> Array:
        return sums[..., 1] if is_pair else _total(sums[..., middle:])

    match name:
        case "mrae":
            return mean_or_nan(sums[..., error_terms.RELATIVE], sums[..., error_terms.RELATIVE_COUNT])
        case "rmse":
            return safe_sqrt(mean_or_nan(_total(sums[..., TOTALS:middle]), samples()))
        case "psnr":
            return mean_or_nan(*((sums[..., 0], sums[..., 1]) if is_pair else decibel_sums(sums)))
        case "sam":
            return mean_or_nan(sums[..., error_terms.ANGLE], sums[..., error_terms.ANGLE_COUNT])
        case "gfc":
            return mean_or_nan(sums[..., error_terms.COSINE], sums[..., error_terms.ANGLE_COUNT])
        case "si_rmse":
            return safe_sqrt(mean_or_nan(error_terms.squares_after_gain(xp, sums), samples()))
        case "delta_e" | "sam_lit":
            return mean_or_nan(sums[..., 0], sums[..., 1])
        case "masked":
            return 1 - samples() / (pixels * bands)
        case "mrae_left_out":
            return 1 - sums[..., error_terms.RELATIVE_COUNT] / (pixels * bands)
        case "sam_left_out" | "gfc_left_out":
            return 1 - sums[..., error_terms.ANGLE_COUNT] / pixels
        case "delta_e_left_out" | "sam_lit_left_out":
            return 1 - sums[..., 1] / pixels
    raise KeyError(name)
