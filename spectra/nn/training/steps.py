"""One step of training, which never waits for the GPU."""

import warnings
from collections.abc import Callable

import torch
from torch import Tensor, nn

from ..devices import Precision, autocast, working_type
from ..model import laid_out_for, require_cubes

_Objective = Callable[[Tensor, Tensor], Tensor]


class Stepper:
    """Takes steps of Adam on a module that is on its device."""

    def __init__(
        self,
        module: nn.Module,
        loss: Callable[[Tensor, Tensor], Tensor],
        device: torch.device,
        precision: Precision = "auto",
        processes: int = 1,
    ) -> None:
        if not (parameters := [weights for weights in module.parameters() if weights.requires_grad]):
            raise ValueError(
                f"{type(module).__name__} has no weights that need a gradient; pass a network that can learn"
            )
        self.optimiser = torch.optim.Adam(parameters, fused=True)
        dtype = working_type(device, precision, training=True)
        # Small gradients would vanish in float16.
        self.scaler = torch.amp.GradScaler(device.type, enabled=dtype == torch.float16)
        network = nn.parallel.DistributedDataParallel(module) if processes > 1 else module

        def objective(inputs: Tensor, truth: Tensor) -> Tensor:
            with autocast(device, dtype):
                estimate = network(laid_out_for(module, inputs))
            require_cubes(estimate, truth.shape, "the network")
            return loss(estimate.float(), truth)

        self._device = device
        self._objective: _Objective = objective
        self._fallback: _Objective | None = None

    def compile(self, *, or_else_run_as_is: bool) -> None:
        """Run the network and the loss as one compiled function, which on a GPU is one CUDA graph each way.

        Compiling fails without Triton, as on Windows, and on cards before Volta.
        """
        objective = self._objective

        def compile_and_run(inputs: Tensor, truth: Tensor) -> Tensor:
            self._objective = torch.compile(objective, mode="reduce-overhead", dynamic=False)
            return self._objective(inputs, truth)

        self._objective, self._fallback = compile_and_run, objective if or_else_run_as_is else None

    def _differentiated(self, inputs: Tensor, truth: Tensor) -> Tensor:
        self.optimiser.zero_grad()
        loss = self._objective(inputs, truth)
        self.scaler.scale(loss).backward()
        return loss.detach().clone()  # the next replay of a CUDA graph overwrites its results

    def step(self, inputs: Tensor, truth: Tensor, rate: float) -> Tensor:
        """Take a step at a learning rate, and return its loss."""
        inputs, truth = inputs.to(self._device), truth.to(self._device)
        try:
            loss = self._differentiated(inputs, truth)
        except Exception as error:
            if self._fallback is None:
                raise
            self._objective = self._fallback
            loss = self._differentiated(inputs, truth)  # which raises again if the compiler was not at fault
            reason = f"{type(error).__name__}: {str(error).strip().partition(chr(10))[0]}"
            warnings.warn(f"training goes on more slowly, since torch.compile failed ({reason})", RuntimeWarning, 2)
        self._fallback = None
        self.optimiser.param_groups[0]["lr"] = rate
        self.scaler.step(self.optimiser)
        self.scaler.update()
        return loss
