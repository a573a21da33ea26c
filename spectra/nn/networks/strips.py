"""Local layers run in strips: on a CPU, wide features of a whole image cost as much to allocate as to compute."""

from collections.abc import Callable

import torch
from torch import Tensor

STRIP_VALUES = 1 << 20
"""About how many input values a strip has: few enough for the allocator to reuse the memory of the strip before."""


def in_strips(layers: Callable[[Tensor], Tensor], features: Tensor, *, reach: int) -> Tensor:
    """Return ``layers(features)``, for layers that keep the shape and see no further than `reach` rows.

    Strips start at multiples of `reach`, so the layers may pool cells whose side divides it.
    """
    if features.device.type != "cpu" or torch.is_grad_enabled() or torch.compiler.is_compiling():
        return layers(features)
    height = features.shape[2]
    rows = reach * max(STRIP_VALUES // max(reach * features[:, :, 0].numel(), 1), 8)
    if rows >= height:
        return layers(features)
    result = torch.empty_like(features)
    for top in range(0, height, rows):
        above = min(top, reach)
        strip = layers(features[:, :, top - above : top + rows + reach])
        result[:, :, top : top + rows] = strip[:, :, above : above + rows]
    return result
