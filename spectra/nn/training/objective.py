"""What training lowers: a named loss or a user's, made safe for masks and for networks with a standard deviation."""

import inspect
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

from ..model import own_copy
from ..outputs import checked_cubes
from .losses import LOSSES, Loss
from .recipes import LossFunction, LossName

_SMALLEST_STD = 1e-6


def name_of(loss: LossName | LossFunction) -> str:
    """Return what a history calls a loss."""
    if isinstance(loss, str | Loss):
        return str(loss)
    return getattr(loss, "__name__", type(loss).__name__).strip("<>")


def _std_parameter(loss: LossFunction) -> inspect.Parameter | None:
    function = loss.forward if isinstance(loss, nn.Module) else loss
    try:
        return inspect.signature(function).parameters.get("std")
    except ValueError:  # compiled code need not have a signature
        return None


def _unmasked(truth: Tensor, outputs: list[Tensor]) -> list[Tensor]:
    """Return the truth and the outputs, with copies of known pixels in place of masked ones.

    The copies are spread evenly over the batch and have no gradient. So a mean keeps its value, and a formula meets no
    case that real pixels lack, as it would if the error were set to zero. Nothing is read back from the device.
    """
    masked = truth.isnan().any(1, keepdim=True)
    flags = masked.flatten()
    ranks, count = (flags.cumsum(0) - 1).clamp_min(0), flags.sum()
    known_first = flags.to(torch.uint8).argsort(stable=True)
    sources = known_first[ranks * (flags.numel() - count) // count.clamp_min(1)]

    def filled(cubes: Tensor) -> Tensor:
        spectra = cubes.detach().movedim(1, -1)
        return torch.where(masked, spectra.flatten(0, 2)[sources].view(spectra.shape).movedim(-1, 1), cubes)

    return [filled(truth).nan_to_num(1.0), *map(filled, outputs)]  # a batch may have no known pixel at all


def _std_term(estimate: Tensor, truth: Tensor, std: Tensor) -> Tensor:
    """Return ``mean(σ + error² / σ) / 2``, which is in the cubes' units and is least where σ is the RMS error."""
    known, std = ~truth.isnan(), std.clamp_min(_SMALLEST_STD)
    errors = torch.where(known, estimate.detach() - truth, 0)
    return torch.where(known, std + errors.square() / std, 0).sum() / (2 * known.sum().clamp_min(1))


class Objective(nn.Module):
    """``factor · loss + penalty()``, from a network's output and the true cubes, in which NaN is a mask.

    A loss with a parameter ``std`` gets the network's standard deviation. Beside any other, a term of ours trains it.
    """

    def __init__(
        self,
        loss: LossName | LossFunction,
        *,
        is_masked: bool = False,
        factor: float = 1.0,
        penalty: Callable[[], Tensor] | None = None,
    ) -> None:
        super().__init__()
        self.is_named = isinstance(loss, str)
        loss = LOSSES[loss] if isinstance(loss, str) else loss
        # Copies of this module share a closure, so that whatever any other callable holds is never copied.
        self.loss = own_copy(loss).float() if isinstance(loss, nn.Module) else lambda *a, **std: loss(*a, **std)
        self.is_ours, self.is_masked, self.factor, self.penalty = type(loss) is Loss, is_masked, factor, penalty
        std = _std_parameter(loss)
        self.takes_std, self.needs_std = std is not None, std is not None and std.default is std.empty

    def _users_loss(self, truth: Tensor, outputs: list[Tensor]) -> Tensor:
        cubes = _unmasked(truth, outputs) if self.is_masked else [truth, *outputs]
        filled, estimate, *std = cubes if self.is_named else (part.contiguous() for part in cubes)  # as in a plain loop
        if self.needs_std and not std:
            raise ValueError("the loss takes a std, but the network gives none; let it return (mean, std)")
        value = self.loss(estimate, filled, std=std[0]) if std else self.loss(estimate, filled)
        if not isinstance(value, Tensor) or value.numel() != 1:
            found = f"shape {tuple(value.shape)}" if isinstance(value, Tensor) else f"a {type(value).__name__}"
            raise ValueError(f"the loss returned {found}; it must return a tensor of one number, such as a mean")
        if torch.is_grad_enabled() and not value.requires_grad:
            raise ValueError("the loss has no gradient; compute it from the estimate with torch's operations")
        return torch.where(truth.isnan().any(1).all(), 0, value.reshape(())) if self.is_masked else value.reshape(())

    def forward(self, output: Any, truth: Tensor) -> Tensor:
        """Return the number to be lowered."""
        outputs = [part.float() for part in checked_cubes(output, truth.shape, "the network")]
        value = self.loss(outputs[0], truth) if self.is_ours else self._users_loss(truth, outputs[: 1 + self.takes_std])
        if len(outputs) > 1 and not self.takes_std:
            value = value + _std_term(outputs[0], truth, outputs[1])
        return self.factor * value + (self.penalty() if self.penalty else 0)
