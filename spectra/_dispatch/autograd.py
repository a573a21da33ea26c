"""Running compiled loops under torch's autograd. This is imported only once a tensor has been seen."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.autograd.forward_ad import unpack_dual

from .upstream import is_in_torch_func


def is_plain(tensor: Tensor) -> bool:
    """Tell whether a loop may read a tensor's memory: no tracer, transform or subclass needs to see the work."""
    return (
        (type(tensor) in (Tensor, torch.nn.Parameter) or not tensor.is_cpu)
        and not torch.jit.is_tracing()
        and not is_in_torch_func(torch, tensor)
        and unpack_dual(tensor).tangent is None
    )


@dataclass(frozen=True)
class Passes:
    """The ways to run one call of a kernel. Each takes the tensors among its arguments, in order."""

    forward: Callable[..., Any]
    backward: Callable[..., Any]
    """Takes the index of a tensor and the result's gradient first, and may return NotImplemented."""
    array_form: Callable[..., Any]


def _through_array_form(passes: Passes, tensors: Sequence[Tensor], gradient: Tensor, wanted: list[int]) -> Any:
    differentiable = torch.is_grad_enabled()
    with torch.enable_grad():
        tensors = [tensor.view_as(tensor) for tensor in tensors]  # one may have been computed from another
        result = passes.array_form(*tensors)
    result = result[0] if isinstance(result, tuple) else result
    inputs = [tensors[index] for index in wanted]
    return torch.autograd.grad(result, inputs, gradient, create_graph=differentiable, allow_unused=True)


class Looped(torch.autograd.Function):
    """A kernel whose first derivatives come from loops, and all others from its array form."""

    @staticmethod
    def forward(ctx: Any, passes: Passes, *tensors: Tensor) -> Any:
        """Return the kernel's result: a tensor, or a tuple of one tensor and plain values."""
        ctx.passes = passes
        ctx.save_for_backward(*tensors)
        return passes.forward(*tensors)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor, *_: None) -> Any:
        """Return the gradient of each tensor that needs one."""
        tensors, found = ctx.saved_tensors, [NotImplemented]
        wanted = [index for index, needed in enumerate(ctx.needs_input_grad[1:]) if needed]
        if is_plain(gradient) and not torch.is_grad_enabled():
            found = [ctx.passes.backward(index, gradient, *tensors) for index in wanted]
        if any(each is NotImplemented for each in found):
            found = _through_array_form(ctx.passes, tensors, gradient, wanted)
        return None, *map(dict(zip(wanted, found, strict=True)).get, range(len(tensors)))
