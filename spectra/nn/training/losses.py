"""Losses from the same sums as the scores."""

from collections.abc import Callable

import torch
from array_api_compat import torch as xp
from torch import Tensor

from ..._base import _checks
from ..._dispatch.arrays import WITHOUT_FLOAT64, safe_sqrt
from ..._kernels import error_terms
from ..._kernels.error_terms import TOTALS, Rules
from ..._kernels.errors import error_sums, error_sums_in


def _term(name: str, sums: Tensor) -> Tensor:
    """Return one term from the (batch, totals) sums. With nothing to average it is zero."""
    totals = sums.sum(0)
    squares, samples = totals[TOTALS:]
    if name == "mrae":
        total, count = totals[error_terms.RELATIVE], totals[error_terms.RELATIVE_COUNT]
    elif name == "sam":
        total, count = totals[error_terms.ANGLE], totals[error_terms.ANGLE_COUNT]
    elif name == "si_rmse":
        total, count = error_terms.squares_after_gain(xp, sums).sum(), samples
    else:
        total, count = totals[error_terms.ABSOLUTE] if name == "l1" else squares, samples
    mean = total / count.clamp_min(1)
    return safe_sqrt(mean) if name.endswith("rmse") else mean


class Loss(torch.nn.Module):
    """A weighted sum of errors, to call as ``loss(estimate, truth)`` on two (batch, bands, y, x) tensors.

    Each term is pooled over the whole batch. NaN in the truth is a mask. A term with nothing to average, such as the
    angle of an all-black patch, is zero. Half precision is computed and returned in float32.

    Parameters
    ----------
    l1, mse : float
        The weights of ``mean(|e − t|)`` and ``mean((e − t)²)``, where ``t`` is the truth and ``e`` the estimate.
    mrae, rmse, sam, si_rmse : float
        The weights of those scores, as `spectra.metrics` defines them. The angle is in radians.

    Examples
    --------
    >>> import torch, spectra
    >>> loss = spectra.nn.Loss(l1=1, sam=0.5)
    >>> estimate, truth = torch.tensor([[1.0, 1.0], [1.0, 0.0]]).reshape(2, 1, 2, 1, 1)
    >>> round(loss(estimate, truth).item(), 4)  # 1/2 + 0.5 · π/4
    0.8927
    """

    def __init__(
        self, *, l1: float = 0, mse: float = 0, mrae: float = 0, rmse: float = 0, sam: float = 0, si_rmse: float = 0
    ) -> None:
        super().__init__()
        weights = {"l1": l1, "mse": mse, "mrae": mrae, "rmse": rmse, "sam": sam, "si_rmse": si_rmse}
        for name, weight in weights.items():
            _checks.number(weight, name, 0)
        self.weights = {name: float(weight) for name, weight in weights.items() if weight}
        if not self.weights:
            raise ValueError(f"no term has a weight; give one to any of {', '.join(weights)}, as in Loss(l1=1)")

    def extra_repr(self) -> str:
        """Return the weights, as they would be typed."""
        return ", ".join(f"{name}={weight!r}" for name, weight in self.weights.items())

    def forward(self, estimate: Tensor, truth: Tensor) -> Tensor:
        """Return the loss, as a tensor with no dimensions."""
        if estimate.ndim != 4 or estimate.shape != truth.shape or not estimate.numel():
            raise ValueError(
                f"estimate has shape {tuple(estimate.shape)} and truth {tuple(truth.shape)}; "
                "pass two (batch, bands, y, x) tensors of one shape that are not empty"
            )
        real = torch.float64 if torch.float64 in (estimate.dtype, truth.dtype) else torch.float32
        cubes, asked = [cube.to(real).movedim(1, -1) for cube in (truth, estimate)], self.weights
        rules = Rules(
            squares="mse" in asked or "rmse" in asked,
            absolute="l1" in asked,
            relative="mrae" in asked,
            products="sam" in asked or "si_rmse" in asked,
            angles="sam" in asked,
            by_band=False,
        )
        if estimate.is_cpu and not torch.compiler.is_compiling():
            sums = error_sums(*cubes, rules=rules)
        else:
            wide = torch.float32 if estimate.device.type in WITHOUT_FLOAT64 else torch.float64
            sums = error_sums_in(xp, cubes[0], cubes[1], rules, wide)
        return torch.stack([weight * _term(name, sums) for name, weight in asked.items()]).sum().to(real)


def balanced(estimate: Tensor, truth: Tensor, std: Tensor | None = None) -> Tensor:
    """Return L1 over the root of brightness, plus the spectral angle, for cubes in any units.

    A `std` gets the gradient of its Gaussian likelihood, which leaves the value and the estimate's gradient alone.
    """
    brightness, errors = truth.mean(1).abs(), estimate - truth
    lit = (brightness > 0).sum()  # a backdrop of zeros must not make the errors beside it look huge
    level = torch.where(lit > 0, brightness.sum() / lit.clamp_min(1), 1.0)
    weights = (brightness / level + 0.2).rsqrt() * ((lit > 0) / (level * truth.numel()))
    value = (errors.abs().sum(1) * weights).sum() + LOSSES["sam"](estimate, truth)
    if std is None:
        return value
    std = std[..., ::2, ::2] + 1e-5 * level  # a quarter of the pixels is plenty
    surprise = (std.log() + (errors.detach()[..., ::2, ::2] / std).square() / 2).mean()
    return value + (lit > 0) * (surprise - surprise.detach())


LOSSES: dict[str, Callable[..., Tensor]] = {name: Loss(**{name: 1}) for name in ("l1", "mrae", "sam", "rmse")}
LOSSES["balanced"] = balanced
"""The losses that a recipe can name."""
