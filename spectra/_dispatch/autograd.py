"""Running compiled loops under torch's autograd. This is imported only once a tensor has been seen."""

import torch
from torch import Tensor
from torch.autograd.forward_ad import unpack_dual

from .upstream import is_in_torch_func


def is_plain(tensor: Tensor) -> bool:
    """Tell whether a loop may read a tensor's memory: no tracer, transform or subclass needs to see the work."""
    return (
        not torch.compiler.is_compiling()
        and (type(tensor) in (Tensor, torch.nn.Parameter) or not tensor.is_cpu)
        and not torch.jit.is_tracing()
        and not is_in_torch_func(torch, tensor)
        and unpack_dual(tensor).tangent is None
    )
