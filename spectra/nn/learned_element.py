"""A diffractive element as a torch module."""

import numpy as np
import torch
from torch import Tensor, nn

from .._dispatch.arrays import to_host, with_gradient_of
from ..optics.elements import DiffractiveElement, Propagation

_UNIT = 1.5
"""In µm, for a change of 1 in a weight. An element that moves much faster leaves its network behind."""


class LearnedElement(nn.Module):
    """Gives the (band, y, x) share of the light in each pixel, always for heights that can be made.

    Gradients pass the rounding to levels unchanged.
    """

    first: Tensor
    heights: Tensor
    """In µm, as they were last used."""

    def __init__(self, element: DiffractiveElement, grid: np.ndarray) -> None:
        super().__init__()
        self.element, self.propagation = element, Propagation(element, grid)
        for name in ("first", "heights"):
            self.register_buffer(name, torch.tensor(element.heights, dtype=torch.float32))
        # The change is what is learned, so that an optimiser's weight decay does not flatten the plate.
        self.change = nn.Parameter(torch.zeros_like(self.first))

    def forward(self, *, is_fixed: bool = False) -> Tensor:
        """Return the shares after the optimiser's last step, or if the element `is_fixed`, as they were before."""
        if is_fixed:
            return self.propagation.shares(self.heights)
        level, top = self.element.level_height, self.element.greatest_height
        self.change.data.clamp_(-self.first / _UNIT, (top - self.first) / _UNIT)
        smooth = self.first + _UNIT * self.change
        self.heights.copy_((smooth.detach() / level).round() * level)
        return self.propagation.shares(with_gradient_of(smooth, self.heights))

    def export(self) -> DiffractiveElement:
        """Return the element as it was last used."""
        return self.element.replace(heights=to_host(self.heights))
