"""The private parts of other libraries for which no public one serves. Each is tested in test_upstream.py."""

from typing import Any


def is_in_torch_func(torch: Any, tensor: Any) -> bool:
    """Tell whether a transform of `torch.func` is running, or a tensor is one of a batch of gradients."""
    return torch._C._are_functorch_transforms_active() or torch._C._functorch.is_legacy_batchedtensor(tensor)
