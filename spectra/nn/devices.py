"""Where networks run, in what precision, and with which other processes."""

import atexit
import contextlib
import os
import random
import threading
from collections.abc import Callable, Iterator
from typing import Literal

import numpy as np
import torch
import torch.distributed as distributed

from .._dispatch.simd.compiled import cpu_has

Precision = Literal["auto", "float32", "float16", "bfloat16"]

_GENERATOR = threading.RLock()  # torch has one for all threads
_VOLTA, _AMPERE = (7, 0), (8, 0)  # the first cards that are fast in float16, and in bfloat16


def chosen_device(name: str | None) -> torch.device:
    """Return the named device; by default a GPU if there is one, which under torchrun is this process's own."""
    try:
        device = torch.device(name or ("cuda" if torch.cuda.is_available() else "cpu"))
    except RuntimeError:
        raise ValueError(f"device is {name!r}; choose 'cpu', 'cuda' or one such as 'cuda:1'") from None
    if device.type == "mps" and not torch.backends.mps.is_available():
        raise ValueError("device is 'mps', but torch sees no Apple GPU; choose 'cpu'")
    if device.type != "cuda":
        return device
    index = int(os.environ.get("LOCAL_RANK", 0)) if device.index is None else device.index
    if index >= torch.cuda.device_count():
        raise ValueError(
            f"device is 'cuda:{index}', but torch sees {torch.cuda.device_count()} GPUs; "
            "choose 'cpu', or install a build of torch for CUDA"
        )
    return torch.device("cuda", index)


def has_bfloat16(device: torch.device) -> bool:
    """Tell whether a device multiplies in bfloat16 natively."""
    if device.type == "cuda":
        return torch.cuda.get_device_capability(device) >= _AMPERE
    return device.type == "cpu" and cpu_has("avx512bf16")


def working_type(device: torch.device, precision: Precision, *, training: bool) -> torch.dtype:
    """Return the type that a network computes in. For ``"auto"`` that is the fastest that the card has."""
    if precision != "auto":
        return getattr(torch, precision)
    if device.type != "cuda" or torch.cuda.get_device_capability(device) < _VOLTA:
        return torch.float32
    return torch.bfloat16 if training and has_bfloat16(device) else torch.float16


def autocast(device: torch.device, dtype: torch.dtype) -> torch.autocast:
    """Return the context in which a network computes in a type."""
    is_mixed = dtype != torch.float32
    return torch.autocast(device.type, dtype if is_mixed else None, enabled=is_mixed)


@contextlib.contextmanager
def tuned_convolutions() -> Iterator[None]:
    """Let cuDNN time its algorithms, unless the user wants the same result in each run. No other flag changes."""
    cudnn = torch.backends.cudnn
    before = cudnn.benchmark
    cudnn.benchmark = before or not (cudnn.deterministic or torch.are_deterministic_algorithms_enabled())
    try:
        yield
    finally:
        cudnn.benchmark = before


@contextlib.contextmanager
def own_random_numbers(device: torch.device) -> Iterator[Callable[[int], None]]:
    """Yield the function that seeds torch, and give the caller's random numbers back afterwards.

    It seeds NumPy's and Python's own generators too, from which a module may draw, as for stochastic depth.
    """
    has_generator = device.type in ("cuda", "mps")

    def seed(value: int) -> None:
        random.seed(value)
        np.random.seed(value % (1 << 32))  # noqa: NPY002
        torch.default_generator.manual_seed(value % (1 << 63))
        if has_generator:
            torch.get_device_module(device).manual_seed(value % (1 << 63))

    with (
        _GENERATOR,
        torch.random.fork_rng([device] * has_generator, device_type=device.type if has_generator else "cuda"),
        contextlib.ExitStack() as restore,
    ):
        restore.callback(random.setstate, random.getstate())
        restore.callback(np.random.set_state, np.random.get_state())  # noqa: NPY002
        yield seed


def random_seed() -> torch.Tensor:
    """Draw a capture's seed from torch's generator, on the CPU, so that no GPU is waited for."""
    return torch.randint(1 << 62, (), device="cpu")


def join_processes(device: torch.device) -> tuple[int, int]:
    """Return this process's rank, and the number of those that torchrun started."""
    if int(os.environ.get("WORLD_SIZE", 1)) == 1 or "MASTER_ADDR" not in os.environ:
        return 0, 1
    if not distributed.is_initialized():
        distributed.init_process_group("nccl" if device.type == "cuda" else "gloo")
        atexit.register(lambda: distributed.is_initialized() and distributed.destroy_process_group())
    return distributed.get_rank(), distributed.get_world_size()
