"""Counting a network's parameters and multiply-adds."""

import math
from typing import Any

import numpy as np
import torch
from torch.utils.flop_counter import FlopCounterMode

from .model import Network
from .networks.alignment import paddings_of

PROBED_SIDE = 64


def parameter_count(module: torch.nn.Module) -> int:
    """Return the number of weights that are learned, without the zeros that some layers are padded with."""
    sizes = {weights: weights.numel() for weights in module.parameters()}
    for layer in module.modules():
        sizes |= {getattr(layer, name): math.prod(padding.shape) for name, padding in paddings_of(layer).items()}
    return sum(sizes.values())


def _attention(query: torch.Size, key: torch.Size, value: torch.Size, *_: Any, **__: Any) -> int:
    return 2 * math.prod(query[:-1]) * key[-2] * (query[-1] + value[-1])


def multiply_adds(model: Network, channels: int) -> float:
    """Return those of convolutions, matrix products and attention for each pixel of a 64×64 image."""
    image = np.full((PROBED_SIDE, PROBED_SIDE, channels), 0.5, np.float32)
    uncounted = {torch.ops.aten._scaled_dot_product_flash_attention_for_cpu: _attention}
    with FlopCounterMode(display=False, custom_mapping=uncounted) as counter:
        model.replace(device="cpu", precision="float32", compile=False, tile=None)(image)
    return counter.get_total_flops() / 2 / PROBED_SIDE**2
