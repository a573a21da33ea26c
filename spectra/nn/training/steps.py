"""One step of training, which never waits for the GPU."""

import warnings
from collections.abc import Callable, Iterable
from typing import Any

import torch
from torch import Tensor, nn

from ..devices import Precision, autocast, working_type
from ..model import laid_out_for, own_copy
from ..networks.registry import architecture_of

_Run = Callable[..., Tensor]
_STEPS_TO_RECORD_GRAPHS = 3  # torch warms up, records and first replays a CUDA graph in a step each


class _Forward(nn.Module):
    """From a batch to its loss. It holds all that learns, so that processes share the objective's gradients too."""

    def __init__(self, module: nn.Module, objective: Callable[[Any, Tensor], Tensor], dtype: torch.dtype) -> None:
        super().__init__()
        self.module, self.objective, self.dtype = module, objective, dtype
        self.keywords = dict(architecture_of(module).std_keywords(module))

    def forward(self, inputs: Tensor, truth: Tensor, gain: Tensor | None = None) -> Tensor:
        keywords = self.keywords if gain is None else self.keywords | {"gain": gain}
        with autocast(inputs.device, self.dtype):
            output = self.module(laid_out_for(self.module, inputs), **keywords)
        return self.objective(output, truth)


class Stepper:
    """Takes an optimiser's steps on a module that is on its device, to lower ``objective(module(inputs), truth)``."""

    def __init__(
        self,
        module: nn.Module,
        objective: Callable[[Any, Tensor], Tensor],
        optimiser: torch.optim.Optimizer,
        device: torch.device,
        precision: Precision = "auto",
        processes: int = 1,
    ) -> None:
        dtype = working_type(device, precision, training=True)
        self.optimiser, self._device, self._forward = optimiser, device, _Forward(module, objective, dtype)
        # Small gradients would vanish in float16.
        self.scaler = torch.amp.GradScaler(device.type, enabled=dtype == torch.float16)
        self._run: _Run = nn.parallel.DistributedDataParallel(self._forward) if processes > 1 else self._forward
        self._fallback: _Run | None = None
        self._steps = 0

    def mean_loss(self, batches: Iterable[tuple[Tensor, ...]]) -> float:
        """Return the mean loss of some batches in evaluation mode. A copy takes them, so nothing of the run changes."""
        forward = own_copy(self._forward).to(self._device).eval()
        with torch.no_grad():
            losses = [forward(*(part.to(self._device) for part in batch)) for batch in batches]
        return torch.stack(losses).mean().item()

    def compile(self, *, or_else_run_as_is: bool) -> None:
        """Run the network and the loss as one compiled function, which on a GPU is one CUDA graph each way.

        Compiling fails without Triton, as on Windows, and on cards before Volta.
        """
        as_is = self._run

        def compile_and_run(*batch: Tensor) -> Tensor:
            self._run = torch.compile(as_is, mode="reduce-overhead", dynamic=False)
            return self._run(*batch)

        self._run, self._fallback = compile_and_run, as_is if or_else_run_as_is else None

    def _differentiated(self, batch: list[Tensor]) -> Tensor:
        self.optimiser.zero_grad()
        loss = self._run(*batch)
        self.scaler.scale(loss).backward()
        return loss.detach().clone()  # the next replay of a CUDA graph overwrites its results

    def step(self, *parts: Tensor) -> Tensor:
        """Take a step on the inputs, the truth and any gains, and return its loss."""
        batch = [part.to(self._device) for part in parts]
        try:
            loss = self._differentiated(batch)
        except Exception as error:
            if self._fallback is None:
                raise
            self._run = self._fallback
            loss = self._differentiated(batch)  # which raises again if the compiler was not at fault
            reason = f"{type(error).__name__}: {str(error).strip().partition(chr(10))[0]}"
            warnings.warn(f"training goes on more slowly, since torch.compile failed ({reason})", RuntimeWarning, 2)
        self._steps += 1
        if self._steps >= _STEPS_TO_RECORD_GRAPHS or self._run is self._fallback:
            self._fallback = None
        self.scaler.step(self.optimiser)
        self.scaler.update()
        return loss
