"""A learned camera's capture as one torch operator, so that `torch.compile` need not trace its loops and its codec."""

import uuid
import weakref
from typing import Any

import torch
from torch import Tensor

_BY_KEY = weakref.WeakValueDictionary[str, Any]()
"""An operator takes only tensors and plain values, so it finds its `LearnedCamera` here."""
_TAGS = (torch.Tag.cudagraph_unsafe,)  # a capture reads its seed on the host


def registered(layer: Any) -> str:
    """Return a new key by which the operator finds a layer, for as long as that lives."""
    _BY_KEY[key := uuid.uuid4().hex] = layer
    return key


@torch.library.custom_op("spectra::capture", mutates_args=(), tags=_TAGS)
def capture_operator(cubes: Tensor, response: Tensor | None, psf: Tensor | None, seed: Tensor, key: str) -> Tensor:
    """Return the images of the layer with this key."""
    tables = (None if table is None else table.detach() for table in (response, psf))
    return _BY_KEY[key].capture(cubes.detach(), *tables, seed)


@capture_operator.register_fake
def _(cubes: Tensor, response: Tensor | None, psf: Tensor | None, seed: Tensor, key: str) -> Tensor:
    camera = _BY_KEY[key].camera
    channels = camera.samples_per_pixel if response is None or camera.mosaic else response.shape[1]
    return cubes.new_empty(
        (cubes.shape[0], channels, *cubes.shape[2:]), dtype=torch.promote_types(cubes.dtype, torch.float32)
    )


@torch.library.custom_op("spectra::capture_backward", mutates_args=(), tags=_TAGS)
def _capture_backward(
    gradient: Tensor, given: list[Tensor], roles: list[int], wanted: list[bool], seed: Tensor, key: str
) -> list[Tensor]:
    """Take the capture again with the same seed, this time under autograd, which an operator's caller turns off."""
    with torch.inference_mode(False), torch.enable_grad():
        inputs = {
            role: each.detach().requires_grad_(wants) for role, each, wants in zip(roles, given, wanted, strict=True)
        }
        images = _BY_KEY[key].capture(inputs[0], inputs.get(1), inputs.get(2), seed)
        found = torch.autograd.grad(images, [each for each in inputs.values() if each.requires_grad], gradient)
    return [each.contiguous() for each in found]


@_capture_backward.register_fake
def _(
    gradient: Tensor, given: list[Tensor], roles: list[int], wanted: list[bool], seed: Tensor, key: str
) -> list[Tensor]:
    return [each.new_empty(each.shape) for each, wants in zip(given, wanted, strict=True) if wants]


def _keep_inputs(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    ctx.save_for_backward(*inputs[:4])
    ctx.key = inputs[4]


def _gradients(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
    *tensors, seed = ctx.saved_tensors
    roles = [role for role, each in enumerate(tensors) if each is not None]
    given, wanted = ([each[role] for role in roles] for each in (tensors, ctx.needs_input_grad))
    found = iter(_capture_backward(gradient, given, roles, wanted, seed, ctx.key))
    return tuple(next(found) if wants else None for wants in ctx.needs_input_grad)


capture_operator.register_autograd(_gradients, setup_context=_keep_inputs)
