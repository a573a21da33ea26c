"""The Muon optimiser of Jordan et al. (2024), which learns a small network in a fraction of Adam's steps."""

import itertools
from typing import Any

import torch
from torch import Tensor

from ..devices import has_bfloat16

_NARROWEST = 16
_RATE, _ADAM_RATE, _MOMENTUM, _DECAY = 1e-2, 3e-3, 0.95, 0.01
_POLYNOMIAL, _ROUNDS = (3.4445, -4.775, 2.0315), 5


def _is_matrix(weights: Tensor) -> bool:
    return weights.ndim > 2 and min(len(weights), weights[0].numel()) >= _NARROWEST


def orthogonalised(matrices: Tensor) -> Tensor:
    """Return (batch, rows, columns) matrices with their singular values near 1, by Newton and Schulz's iteration."""
    if matrices.shape[1] > matrices.shape[2]:
        return orthogonalised(matrices.mT).mT
    matrices = matrices / (torch.linalg.matrix_norm(matrices, keepdim=True) + 1e-12)
    matrices, (first, third, fifth) = matrices.bfloat16() if has_bfloat16(matrices.device) else matrices, _POLYNOMIAL
    for _ in range(_ROUNDS):
        gram = matrices @ matrices.mT
        matrices = torch.baddbmm(
            matrices, torch.baddbmm(gram, gram, gram, beta=third, alpha=fifth), matrices, beta=first
        )
    return matrices


class Muon(torch.optim.AdamW):
    """Moves each convolution along its orthogonalised momentum, and all other weights as AdamW does."""

    def __init__(self, parameters: list[Tensor]) -> None:
        groups: list[dict[str, Any]] = [
            {"params": list(filter(_is_matrix, parameters)), "lr": _RATE},
            {"params": list(itertools.filterfalse(_is_matrix, parameters)), "lr": _ADAM_RATE},
        ]
        super().__init__(groups, betas=(0.9, 0.99), weight_decay=_DECAY, foreach=True)

    @torch.no_grad()
    def step(self, closure: None = None) -> None:  # type: ignore[override]
        """Take a step, which uses up the convolutions' gradients."""
        group, by_shape = self.param_groups[0], dict[torch.Size, list[tuple[Tensor, Tensor]]]()
        for weights in (each for each in group["params"] if each.grad is not None):
            if not (state := self.state[weights]):
                state.update(momentum=torch.zeros_like(weights), step=torch.zeros(()))  # AdamW loads a step for each
            ahead = weights.grad.lerp_(state["momentum"].lerp_(weights.grad, 1 - _MOMENTUM), _MOMENTUM)
            by_shape.setdefault(weights.shape, []).append((weights, ahead))
            weights.grad = None
        for shape, pairs in by_shape.items():  # together, since each product is tiny
            steps = orthogonalised(torch.stack([ahead for _, ahead in pairs]).flatten(2))
            rate = group["lr"] * max(1, steps.shape[1] / steps.shape[2]) ** 0.5
            for (weights, _), step in zip(pairs, steps, strict=True):
                weights.mul_(1 - group["lr"] * group["weight_decay"]).sub_(step.reshape(shape), alpha=rate)
        super().step()
