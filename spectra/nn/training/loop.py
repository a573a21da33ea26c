"""The one training loop: steps, validation, checkpoints and resuming."""

import contextlib
import dataclasses
import math
from collections.abc import Callable, Mapping
from pathlib import Path

import numpy as np
import torch
import xarray as xr
from torch import Tensor, nn

from ... import __version__
from ..._base.messages import advice
from ..._base.progress import progress_bar
from ..._dispatch.tasks import run_locally
from ..._scenes.sets import scene_seed
from ...io.files import reading
from ...scoring.scores import USUAL_METRICS
from ..devices import Precision, has_bfloat16, own_random_numbers, tuned_convolutions
from ..model import Network, stored_form
from ..networks.registry import architecture_of
from ..storage import BEST, LAST, RESULT, history_in, read_checkpoint, under, within, write_checkpoint
from .objective import name_of
from .optimisers import learnable, optimiser_for, packed, restore
from .patches import Patches
from .setup import Setup
from .steps import Stepper

_STEPS_THAT_REPAY_COMPILING = 5000
_VALID_BATCHES = 8
_SCORES = {"l1": "rmse", "balanced": "sam"}
"""What chooses the best checkpoint under a loss that is not itself a score."""
_STEPS_BETWEEN_LOOKS = 25  # reading a loss makes the host wait for the GPU


@dataclasses.dataclass(frozen=True)
class Task:
    """What is to be learned."""

    module: nn.Module
    batch: Callable[[Patches, int], tuple[Tensor, ...]]
    """From the patches and a step to the module's input, the true cubes, and any gains that the module is told."""
    objective: nn.Module
    """From the module's output and the true cubes to the number that is to fall. It may have weights of its own."""
    parameter_groups: Mapping[nn.Module, float]
    """The parts that learn, each with its first learning rate under the default optimiser."""
    export: Callable[[], Network]
    """Returns the model as it stands."""


class _Run:
    """A run's state, as it is in memory and in its folder."""

    def __init__(self, task: Task, setup: Setup) -> None:
        recipe, config = setup.recipe, setup.config
        self.task, self.setup, self.recipe, self.config = task, setup, recipe, config
        module, objective = task.module.to(config.device).train(), task.objective.to(config.device)
        if not learnable(module):
            raise ValueError(
                f"{type(module).__name__} has no weights that need a gradient; pass a network that can learn"
            )
        with own_random_numbers(config.device) as seed:
            seed(recipe.seed)
            self.optimiser = optimiser_for(task.parameter_groups, recipe)
        self.first_rates = [float(group["lr"]) for group in self.optimiser.param_groups]
        is_halved = architecture_of(setup.network).suits_bfloat16 and has_bfloat16(config.device)
        precision: Precision = "bfloat16" if is_halved and config.precision == "auto" else config.precision
        self.stepper = Stepper(module, objective, self.optimiser, config.device, precision, config.processes)
        self.losses, self.checks = list[float](), dict[int, dict[str, float]]()
        self.columns = ["mean_loss", *["valid_loss"] * bool(setup.valid_patches), *USUAL_METRICS * bool(setup.validate)]
        score = "valid_loss" if callable(recipe.loss) else _SCORES.get(recipe.loss, recipe.loss)
        self.monitor = score if setup.validate else "mean_loss"

    def history(self) -> xr.Dataset:
        rates = [self.recipe.rate_at(done, max(self.first_rates)) for done in range(len(self.losses))]
        variables = {"loss": ("step", np.array(self.losses, float)), "learning_rate": ("step", np.array(rates, float))}
        variables |= {
            name: ("checkpoint", np.array([row[name] for row in self.checks.values()], float)) for name in self.columns
        }
        coords = {"step": np.arange(1, len(rates) + 1), "checkpoint": np.array(list(self.checks), int)}
        attrs = {"loss": name_of(self.recipe.loss), "best_by": self.monitor, "seed": self.recipe.seed}
        return xr.Dataset(variables, coords, attrs | {"version": __version__})

    def model(self) -> Network:
        model = self.task.export()
        recipe = dataclasses.asdict(dataclasses.replace(self.recipe, loss="l1", optimiser=None))
        recipe |= {
            "loss": name_of(self.recipe.loss),
            "optimiser": type(self.optimiser).__name__ if callable(self.recipe.optimiser) else self.recipe.optimiser,
        }
        training = model.training | {"recipe": recipe} | self.setup.identity.record()
        return model.replace(training=training, history=self.history())

    def save(self, folder: Path, is_best: bool) -> None:
        header, tensors = stored_form(model := self.model())
        if is_best:  # first, since a run that is killed between the two then writes it again
            write_checkpoint(folder / BEST, header, tensors)
        header["optimiser"] = packed(self.optimiser.state_dict(), "optimiser", tensors)
        tensors |= under("scaler", {k: torch.tensor(v) for k, v in self.stepper.scaler.state_dict().items()})
        tensors |= under("objective", self.task.objective.state_dict())
        if type(self.task.module) is not type(model.module):
            tensors |= under("state", self.task.module.state_dict())
        write_checkpoint(folder / LAST, header, tensors)

    def resume(self, path: Path) -> None:
        header, tensors = read_checkpoint(path)
        with reading(path, "a run's last checkpoint"):
            self.task.module.load_state_dict(within(tensors, "state") or within(tensors, "network"))
            self.task.objective.load_state_dict(within(tensors, "objective"))
            restore(self.optimiser, header.get("optimiser"), tensors)
            if scaling := within(tensors, "scaler"):
                self.stepper.scaler.load_state_dict({name: value.item() for name, value in scaling.items()})
            history = history_in(header, tensors)
            assert history is not None
            self.losses = history.loss.values.tolist()
            self.checks = history.drop_dims("step").to_dataframe().to_dict("index")

    def _diverged(self, what: str) -> FloatingPointError:
        kept = (
            f"{self.config.out / LAST} is sound, from step {max(self.checks)}. "
            if self.config.out and self.checks
            else ""
        )
        return FloatingPointError(
            f"{what}, so training stopped. {kept}Start a run with a lower " + advice("learning_rate", "--learning-rate")
        )

    def take_steps(self, last: int) -> list[Tensor]:
        """Go on up to a step, and return the losses, which may still be on their way."""
        losses = []
        with own_random_numbers(self.config.device) as seed:
            for number in range(len(self.losses) + 1, last + 1):
                seed(scene_seed(self.recipe.seed, (number, self.config.rank), "step"))
                for group, first in zip(self.optimiser.param_groups, self.first_rates, strict=True):
                    group["lr"] = self.recipe.rate_at(number - 1, first)
                losses.append(self.stepper.step(*self.task.batch(self.setup.patches, number)))
        return losses

    def note(self, losses: list[Tensor]) -> None:
        values = torch.stack(losses)
        if self.config.processes > 1:
            torch.distributed.all_reduce(values)
        for value in (values / self.config.processes).tolist():
            if not math.isfinite(value):
                raise self._diverged(f"the loss is {value} at step {len(self.losses) + 1}")
            self.losses.append(value)

    def validated(self) -> dict[str, float]:
        """Return the scores on any validation scenes, and the objective on the same patches of them each time."""
        if not self.setup.validate:
            return {}
        with run_locally():
            scores = self.setup.validate(self.config.placed(self.task.export()))
        scores = scores.isel(scene=scores.error.values == "")
        row: dict[str, float] = {name: float(scores[name].mean(skipna=False)) for name in USUAL_METRICS}
        if patches := self.setup.valid_patches:
            with own_random_numbers(self.config.device) as seed:
                seed(self.recipe.seed)
                batches = (self.task.batch(patches, index) for index in range(_VALID_BATCHES))
                row["valid_loss"] = self.stepper.mean_loss(batches)
        return row

    def check(self) -> None:
        module = nn.ModuleList([self.task.module, self.task.objective])
        # Buffers may be infinite on purpose, as an attention mask is.
        sound = [w.isfinite().all() for w in module.parameters()] + [~b.isnan().any() for b in module.buffers()]
        if not torch.stack(sound).all():
            raise self._diverged(f"some weights are not finite after step {len(self.losses)}")
        row = {"mean_loss": float(np.mean(self.losses[max(self.checks, default=0) :]))}
        row |= self.validated()
        is_best = not any(
            other[self.monitor] <= np.nan_to_num(row[self.monitor], nan=np.inf) for other in self.checks.values()
        )
        self.checks[len(self.losses)] = row
        if self.config.out and not self.config.rank:
            self.save(self.config.out, is_best)


def learn(task: Task, setup: Setup) -> Network:
    """Take exactly the recipe's steps, less those that the folder has already, and return the last model."""
    run, recipe, config = _Run(task, setup), setup.recipe, setup.config
    for path in [config.out / name for name in (LAST, BEST, RESULT)] if config.out else ():
        if path.exists():  # it will be replaced, or be opened in place of this run's model
            setup.identity.require_same(path, read_checkpoint(path)[0])
    if config.out and (config.out / LAST).exists():
        run.resume(config.out / LAST)
    else:  # so that a fault in the validation scenes shows now, and costs no training
        run.validated()
    done, on_cuda = len(run.losses), config.device.type == "cuda"
    every = config.every or min(1000, max(recipe.steps // 10, 10))
    stretch = 1 if config.device.type == "cpu" else _STEPS_BETWEEN_LOOKS
    if config.compile or (config.compile is None and on_cuda and recipe.steps - done >= _STEPS_THAT_REPAY_COMPILING):
        run.stepper.compile(or_else_run_as_is=config.compile is None)
    with (
        torch.cuda.device(config.device) if on_cuda else contextlib.nullcontext(),
        tuned_convolutions(),
        torch.enable_grad(),
        progress_bar("Training", recipe.steps, config.progress, done) as advance,
    ):
        while done < recipe.steps:
            due = min(done - done % every + every, recipe.steps)
            run.note(losses := run.take_steps(min(done + stretch, due)))
            if (done := len(run.losses)) == due:
                run.check()
            for _ in losses:
                advance(f"Training, loss {np.mean(run.losses[-_STEPS_BETWEEN_LOOKS:]):.3g}")
    if config.processes > 1:
        torch.distributed.barrier()  # so that no process goes on before the last checkpoint is written
    return run.model()
