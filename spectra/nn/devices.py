"""Where networks run, in what precision, and with which other processes."""

import atexit
import os

import torch
import torch.distributed as distributed


def chosen_device(name: str | None) -> torch.device:
    """Return the named device; by default a GPU if there is one, which under torchrun is this process's own."""
    try:
        device = torch.device(name or ("cuda" if torch.cuda.is_available() else "cpu"))
    except RuntimeError:
        raise ValueError(f"device is {name!r}; choose 'cpu', 'cuda' or one such as 'cuda:1'") from None
    if device.type != "cuda":
        return device
    index = int(os.environ.get("LOCAL_RANK", 0)) if device.index is None else device.index
    if index >= torch.cuda.device_count():
        raise ValueError(
            f"device is 'cuda:{index}', but torch sees {torch.cuda.device_count()} GPUs; "
            "choose 'cpu', or install a build of torch for CUDA"
        )
    return torch.device("cuda", index)


def autocast(device: torch.device, precision: str, on_gpu: str) -> torch.autocast:
    """Return the context for a precision, of which "auto" is `on_gpu` there and float32 elsewhere."""
    name = precision if precision != "auto" else on_gpu if device.type == "cuda" else "float32"
    return torch.autocast(device.type, None if name == "float32" else getattr(torch, name), enabled=name != "float32")


def join_processes(device: torch.device) -> tuple[int, int]:
    """Return this process's rank, and the number of those that torchrun started."""
    if int(os.environ.get("WORLD_SIZE", 1)) == 1 or "MASTER_ADDR" not in os.environ:
        return 0, 1
    if not distributed.is_initialized():
        distributed.init_process_group("nccl" if device.type == "cuda" else "gloo")
        atexit.register(lambda: distributed.is_initialized() and distributed.destroy_process_group())
    return distributed.get_rank(), distributed.get_world_size()
