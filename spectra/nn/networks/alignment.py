"""Layers stored with spare channels, as matrix and vector units are slow on widths such as 31.

The spare weights are zero. So a spare channel holds zeros and nothing reads it, which makes the gradients of the
weights into and out of it exactly zero: training leaves them alone. Only an operation across channels, such as a
norm or a softmax, has to leave the spare ones out itself.
"""

from typing import NamedTuple, TypeVar

import torch
from torch import Tensor, nn

_LayerT = TypeVar("_LayerT", bound=nn.Conv2d | nn.ConvTranspose2d | nn.Linear)


def aligned_width(width: int) -> int:
    """Return the number of channels that are stored for `width` true ones."""
    return width + -width % 16


class Padding(NamedTuple):
    """How a parameter gets from its true shape to the stored one."""

    shape: tuple[int, ...]
    runs: tuple[int, ...]
    """For each leading axis, the number of equal runs of channels that are widened one by one; 0 leaves it alone."""

    def widen(self, values: Tensor) -> Tensor:
        """Return values of the true shape with the zeros put in."""
        for axis, runs in enumerate(self.runs):
            if runs:
                parts = values.unflatten(axis, (runs, -1))
                spare = list(parts.shape)
                spare[axis + 1] = aligned_width(spare[axis + 1]) - spare[axis + 1]
                values = torch.cat([parts, parts.new_zeros(spare)], axis + 1).flatten(axis, axis + 1)
        return values

    def true_part(self, stored: Tensor) -> Tensor:
        """Return a view of stored values without the zeros, in which each widened axis is split into its runs."""
        for axis, runs in reversed(list(enumerate(self.runs))):
            if runs:
                stored = stored.unflatten(axis, (runs, -1)).narrow(axis + 1, 0, self.shape[axis] // runs)
        return stored


def paddings_of(layer: nn.Module) -> dict[str, Padding]:
    """Return the padding of each of a layer's own parameters that has one."""
    return getattr(layer, "paddings", {})


def aligned(layer: _LayerT, *, inputs: int = 1, outputs: int = 1) -> _LayerT:
    """Widen an initialised convolution or linear layer, and note its true shapes for `paddings_of`.

    `inputs` and `outputs` count the runs of channels on either side: 2 for a concatenation, 0 to add no channels.
    """
    is_depthwise = getattr(layer, "groups", 1) > 1
    is_transposed = isinstance(layer, nn.ConvTranspose2d)
    weight_runs = (outputs,) if is_depthwise else (inputs, outputs) if is_transposed else (outputs, inputs)
    paddings = vars(layer)["paddings"] = {}
    for name, parameter in list(layer.named_parameters()):
        paddings[name] = Padding(tuple(parameter.shape), weight_runs if name == "weight" else (outputs,))
        setattr(layer, name, nn.Parameter(paddings[name].widen(parameter.detach())))

    stored = layer.weight.shape
    if isinstance(layer, nn.Linear):
        layer.out_features, layer.in_features = stored
    elif is_depthwise:
        layer.groups = layer.in_channels = layer.out_channels = stored[0]
    else:
        layer.out_channels, layer.in_channels = stored[1::-1] if is_transposed else stored[:2]
    return layer
