"""The one training loop: steps, validation, checkpoints and resuming."""

import contextlib
import dataclasses
import math
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import get_args

import numpy as np
import torch
import xarray as xr
from torch import Tensor, nn

from ... import __version__
from ..._base import _checks
from ..._base.messages import advice
from ..._base.progress import progress_bar
from ..._dispatch.tasks import run_locally
from ..._scenes.sets import scene_seed
from ...io.files import PathLike, made_folder, reading
from ...io.locks import held_folder
from ...scoring.scores import USUAL_METRICS
from ..checkpoints import BEST, LAST, RESULT, history_in, read_checkpoint, under, within, write_checkpoint
from ..devices import Precision, chosen_device, join_processes, own_random_numbers, tuned_convolutions
from ..model import Network
from .evidence import Identity
from .recipes import Recipe
from .steps import Stepper

_STEPS_THAT_REPAY_COMPILING = 5000
_STEPS_BETWEEN_LOOKS = 25  # reading a loss makes the host wait for the GPU


@dataclasses.dataclass(frozen=True)
class RunConfig:
    """Where and how a run goes. Unlike its recipe, these may change when it is resumed."""

    device: torch.device
    rank: int
    processes: int
    out: Path | None
    cache: Path | None
    """The folder for scenes that do not fit in memory."""
    precision: Precision
    compile: bool | None
    every: int | None
    progress: bool | None

    @classmethod
    @contextlib.contextmanager
    def held(
        cls,
        recipe: Recipe,
        out: PathLike | None,
        cache: PathLike | None,
        device: str | None,
        precision: Precision,
        compile: bool | None,
        every: int | None,
        progress: bool | None,
    ) -> Iterator["RunConfig"]:
        """Check the arguments, meet any other processes, and keep other runs out of the folder."""
        _checks.one_of(precision, get_args(Precision), "precision")
        if every is not None:
            _checks.number(every, "every", 1, whole=True)
        rank, processes = join_processes(place := chosen_device(device))
        if recipe.batch % processes:
            raise ValueError(
                f"batch is {recipe.batch}, which {processes} processes cannot share evenly; pass a multiple"
            )
        folder = None if out is None else made_folder(out)
        overflow = Path(cache).expanduser() if cache else folder
        with held_folder(None if rank else folder):  # only the first process writes
            yield cls(place, rank, processes, folder, overflow, precision, compile, every, False if rank else progress)

    def placed(self, model: Network) -> Network:
        """Return a model that runs here, in full precision if training does."""
        return model.replace(device=str(self.device), precision="float32" if self.precision == "float32" else "auto")


@dataclasses.dataclass(frozen=True)
class Task:
    """What is to be learned."""

    module: nn.Module
    batch: Callable[[int], tuple[Tensor, Tensor]]
    """From a step to the module's input and the true cubes."""
    loss: Callable[[Tensor, Tensor], Tensor]
    export: Callable[[], Network]
    """Return the model as it stands."""
    validate: Callable[[Network], xr.Dataset] | None
    learning_rate: float
    identity: Identity


class _Run:
    """A run's state, as it is in memory and in its folder."""

    def __init__(self, task: Task, recipe: Recipe, config: RunConfig) -> None:
        self.task, self.recipe, self.config = task, recipe, config
        module = task.module.to(config.device).train()
        self.stepper = Stepper(module, task.loss, config.device, config.precision, config.processes)
        self.optimiser = self.stepper.optimiser
        self.losses, self.checks = list[float](), dict[int, dict[str, float]]()
        self.monitor = {"l1": "rmse"}.get(recipe.loss, recipe.loss) if task.validate else "mean_loss"

    def history(self) -> xr.Dataset:
        names = ["mean_loss", *(USUAL_METRICS if self.task.validate else ())]
        rates = [self.recipe.rate_at(done, self.task.learning_rate) for done in range(len(self.losses))]
        variables = {"loss": ("step", np.array(self.losses, float)), "learning_rate": ("step", np.array(rates, float))}
        variables |= {
            name: ("checkpoint", np.array([row[name] for row in self.checks.values()], float)) for name in names
        }
        coords = {"step": np.arange(1, len(rates) + 1), "checkpoint": np.array(list(self.checks), int)}
        attrs = {"loss": self.recipe.loss, "best_by": self.monitor, "seed": self.recipe.seed, "version": __version__}
        return xr.Dataset(variables, coords, attrs)

    def model(self) -> Network:
        model = self.task.export()
        training = model.training | {"recipe": dataclasses.asdict(self.recipe)} | self.task.identity.record()
        return model.replace(training=training, history=self.history())

    def resume(self, path: Path) -> None:
        header, tensors = read_checkpoint(path)
        with reading(path, "a run's last checkpoint"):
            self.task.module.load_state_dict(within(tensors, "state") or within(tensors, "network"))
            state = self.optimiser.state_dict()
            for index, weights in enumerate(self.optimiser.param_groups[0]["params"]):
                # Fused Adam takes the moments to lie in memory as the weights do.
                if own := within(tensors, f"adam.{index}"):
                    state["state"][index] = {
                        name: part if name == "step" else torch.empty_like(weights).copy_(part)
                        for name, part in own.items()
                    }
            self.optimiser.load_state_dict(state)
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
                rate = self.recipe.rate_at(number - 1, self.task.learning_rate)
                losses.append(self.stepper.step(*self.task.batch(number), rate))
        return losses

    def note(self, losses: list[Tensor]) -> None:
        values = torch.stack(losses)
        if self.config.processes > 1:
            torch.distributed.all_reduce(values)
        for value in (values / self.config.processes).tolist():
            if not math.isfinite(value):
                raise self._diverged(f"the loss is {value} at step {len(self.losses) + 1}")
            self.losses.append(value)

    def check(self) -> None:
        module = self.task.module  # whose buffers may be infinite on purpose, as an attention mask is
        sound = [w.isfinite().all() for w in module.parameters()] + [~b.isnan().any() for b in module.buffers()]
        if not torch.stack(sound).all():
            raise self._diverged(f"some weights are not finite after step {len(self.losses)}")
        row = {"mean_loss": float(np.mean(self.losses[max(self.checks, default=0) :]))}
        if self.task.validate:
            with run_locally():
                scores = self.task.validate(self.config.placed(self.task.export()))
            scores = scores.isel(scene=scores.error.values == "")
            row |= {name: float(scores[name].mean(skipna=False)) for name in USUAL_METRICS}
        is_best = not any(
            other[self.monitor] <= np.nan_to_num(row[self.monitor], nan=np.inf) for other in self.checks.values()
        )
        self.checks[len(self.losses)] = row
        if self.config.out and not self.config.rank:
            model, others = self.model(), dict[str, Tensor]()
            if is_best:  # first, since a run that is killed between the two then writes it again
                write_checkpoint(model, self.config.out / BEST)
            for index, moments in self.optimiser.state_dict()["state"].items():
                others |= under(f"adam.{index}", moments)
            others |= under("scaler", {k: torch.tensor(v) for k, v in self.stepper.scaler.state_dict().items()})
            if type(self.task.module) is not type(model.module):
                others |= under("state", self.task.module.state_dict())
            write_checkpoint(model, self.config.out / LAST, others)


def learn(task: Task, recipe: Recipe, config: RunConfig) -> Network:
    """Take exactly the recipe's steps, less those that the folder has already, and return the last model."""
    run = _Run(task, recipe, config)
    for path in [config.out / name for name in (LAST, BEST, RESULT)] if config.out else ():
        if path.exists():  # it will be replaced, or be opened in place of this run's model
            task.identity.require_same(path, read_checkpoint(path)[0])
    if config.out and (config.out / LAST).exists():
        run.resume(config.out / LAST)
    elif task.validate:  # so that a fault in those scenes shows now, and costs no training
        with run_locally():
            task.validate(config.placed(task.export()))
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
