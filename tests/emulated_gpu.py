"""A GPU made of the host's memory, which gives real results and counts uploads, reads back and launches.

Its CuPy arrays are real ones, whose memory is the host's. They can be allocated and viewed, and `cuda_on_cpu` runs our
loops on them; the few CuPy functions that our loops call are replaced by NumPy's, and any other fails. Its tensors
are on torch's "meta" device, like fake tensors, but each carries a CPU tensor with its values.
"""

import collections
import contextlib
import ctypes
import sys
from unittest import mock

import array_api_compat.cupy
import array_api_compat.torch
import cupy
import numpy as np
import torch
from torch.utils._python_dispatch import TorchDispatchMode, return_and_correct_aliasing
from torch.utils._pytree import tree_leaves, tree_map_only

from spectra._dispatch import arrays, cuda, drivers, resident

from . import cuda_on_cpu

DEVICE = torch.device("meta")
COUNTS = collections.Counter()
"""Of "launches", "reads", "uploads" for which the host waits, and "queued uploads" with their "queued bytes"."""

aten = torch.ops.aten
_FREE = aten.empty, aten.empty_like, aten.empty_strided, aten.new_empty, aten._unsafe_view, aten.unsafe_split
_READS = (
    aten._local_scalar_dense,
    aten.nonzero,
    aten.masked_select,
    aten.is_nonzero,
    aten.equal,
    aten._linalg_check_errors,
)


def _memory(address, size, owner):
    return cupy.cuda.MemoryPointer(cupy.cuda.UnownedMemory(address, size, owner, 0), 0)


def _allocate(size):
    junk = np.full(size + 1, 0xFF, np.uint8)  # NaN, so that what is read before it is written shows
    return _memory(junk.ctypes.data, junk.size, junk)


def as_cupy(values):
    """Return a CuPy array that shares a NumPy array's memory."""
    low, high = np.lib.array_utils.byte_bounds(values)
    return cupy.ndarray(values.shape, values.dtype, _memory(values.ctypes.data, high - low, values), values.strides)


def as_numpy(array):
    """Return a NumPy array that shares the memory of one of our CuPy arrays."""
    span = array.itemsize + sum((size - 1) * step for size, step in zip(array.shape, array.strides, strict=True))
    memory = (ctypes.c_char * span).from_address(array.data.ptr)
    memory.owner = array
    return np.ndarray(array.shape, array.dtype, memory, strides=array.strides)


def _counted(kind, function):
    def call(*arguments, device=None, **options):
        COUNTS[kind] += 1
        plain = (as_numpy(value) if isinstance(value, cupy.ndarray) else value for value in arguments)
        return as_cupy(np.array(function(*plain, **options), order="C"))

    return call


def _launch(*arguments):
    COUNTS["launches"] += 1
    cuda_on_cpu.launch(*arguments)


class OnGpu(torch.Tensor):
    __torch_function__ = torch._C._disabled_torch_function_impl

    def __new__(cls, held):
        layout = {"strides": held.stride(), "storage_offset": held.storage_offset(), "dtype": held.dtype}
        tensor = cls._make_wrapper_subclass(cls, held.shape, device=DEVICE, **layout)
        tensor.held = held
        return tensor

    @classmethod
    def __torch_dispatch__(cls, func, types, args=(), kwargs=None):
        raise AssertionError(f"{func} was called outside `emulated_gpu`")

    def __deepcopy__(self, _memo):
        copy = self.detach().clone()
        return torch.nn.Parameter(copy, self.requires_grad) if isinstance(self, torch.nn.Parameter) else copy

    def __repr__(self):
        return f"OnGpu({self.held!r})"

    def numpy(self, *, force):
        return self.detach().cpu().numpy()

    def tolist(self):
        return self.cpu().tolist()


def _count(func, args, kwargs, leaves_gpu):
    packet, tensors = func.overloadpacket, [leaf for leaf in tree_leaves((args, kwargs)) if torch.is_tensor(leaf)]
    on_host = [tensor for tensor in tensors if not isinstance(tensor, OnGpu)]
    assert not any(tensor.is_meta for tensor in on_host), f"{func} was given numbers that were uploaded unseen"
    has_mask = (
        "index" in packet.__name__ and "fill" not in packet.__name__ and any(t.dtype == torch.bool for t in tensors[1:])
    )
    if leaves_gpu or packet in _READS or has_mask:
        COUNTS["reads"] += 1
    elif on_host and packet in (aten._to_copy, aten.copy_):
        is_queued = kwargs.get("non_blocking", False)
        COUNTS.update({"queued uploads": 1, "queued bytes": on_host[0].nbytes} if is_queued else ["uploads"])
    else:
        assert not any(tensor.ndim for tensor in on_host), f"{func} mixes devices"
        COUNTS["launches"] += not (func.is_view or packet in _FREE or torch.Tag.inplace_view in func.tags)


class _Dispatch(TorchDispatchMode):
    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        target, involved = kwargs.get("device"), any(isinstance(leaf, OnGpu) for leaf in tree_leaves((args, kwargs)))
        if not involved and target != DEVICE:
            return func(*args, **kwargs)
        leaves_gpu = target not in (None, DEVICE) or (func is aten.copy_.default and not isinstance(args[0], OnGpu))
        _count(func, args, kwargs, leaves_gpu)
        plain, options = tree_map_only(OnGpu, lambda tensor: tensor.held, (args, kwargs))
        result = func(*plain, **options | ({"device": torch.device("cpu")} if target else {}))
        if leaves_gpu:
            return result
        if DEVICE.type in arrays.WITHOUT_FLOAT64:
            assert all(getattr(leaf, "dtype", None) != torch.float64 for leaf in tree_leaves(result)), (
                f"{func} is float64"
            )
        result = tree_map_only(torch.Tensor, lambda tensor: OnGpu(tensor.resolve_conj()), result)
        return return_and_correct_aliasing(func, args, kwargs, result)


def _asarray(values, *, dtype=None, device=None, copy=None, original=array_api_compat.torch.asarray):
    """Make an upload visible that torch would skip for the meta device."""
    if device == DEVICE and not torch.is_tensor(values):
        return original(values, dtype=dtype).to(DEVICE)
    return original(values, dtype=dtype, device=device, copy=copy)


def _from_dlpack(array, original=torch.from_dlpack):
    return OnGpu(torch.from_numpy(as_numpy(array))) if isinstance(array, cupy.ndarray) else original(array)


@contextlib.contextmanager
def emulated_gpu(kind="cuda"):
    """Yield the counts of a "cuda" device, or of an "mps" one, which has no float64 and none of our loops."""
    place, autocast, xp = drivers._place, torch.autocast, array_api_compat.cupy
    replacements = [
        (cuda, "launch", _launch),
        (cuda, "context_of", lambda _: contextlib.nullcontext()),
        (cuda, "current_stream", lambda _: 0),
        (cuda, "from_tensor", lambda tensor: as_cupy(tensor.held.detach().numpy())),
        (drivers, "_place", lambda value: kind if (found := place(value)) == DEVICE.type else found),
        (resident.TABLES, "_arrays", collections.OrderedDict()),
        (xp, "asarray", _counted("uploads", np.asarray)),
        *((xp, name, _counted("launches", getattr(np, name))) for name in ("zeros", "sum")),
        *((xp.fft, name, _counted("launches", getattr(np.fft, name))) for name in ("rfftn", "irfftn")),
        (array_api_compat.torch, "asarray", _asarray),
        (array_api_compat.torch, "from_dlpack", _from_dlpack),
        (torch, "autocast", lambda _, *rest, **options: autocast("cpu", *rest, **options)),
        (sys.modules["torch.optim.adam"], "_device_dtype_check_for_fused", lambda _: None),
    ]
    with contextlib.ExitStack() as stack:
        for owner, name, replacement in replacements:
            stack.enter_context(mock.patch.object(owner, name, replacement))
        stack.enter_context(cupy.cuda.using_allocator(_allocate))
        if kind == "mps":
            arrays.WITHOUT_FLOAT64.add(DEVICE.type)
            stack.callback(arrays.WITHOUT_FLOAT64.remove, DEVICE.type)
        stack.enter_context(_Dispatch())
        COUNTS.clear()
        yield COUNTS
