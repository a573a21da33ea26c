"""``spectra train``."""

import dataclasses
import itertools
import os
from pathlib import Path
from typing import Annotated, Any

from typer import Exit, Option

import spectra

from . import options as o
from .groups import flag, given_in
from .importing import named_or_imported
from .outputs import refuse_overwriting, save_figure
from .reading import ImageFlags, ModelFlags

NETWORK_FLAGS = "--network", "--model"


@dataclasses.dataclass(frozen=True)
class TrainingFlags:
    """What changes a preset's recipe."""

    steps: Annotated[int | None, flag("Training", "The number of training steps.")] = None
    batch: Annotated[int | None, flag("Training", "The number of image patches in each step.")] = None
    patch: Annotated[int | None, flag("Training", "The width of each square patch, in pixels.")] = None
    loss: Annotated[
        str | None,
        flag(
            "Training",
            "The error to minimise: l1 (absolute), mrae (relative), sam (spectral angle), rmse (root mean "
            "square), balanced, or your own as package.module:name.",
        ),
    ] = None
    learning_rate: Annotated[
        float | None, flag("Training", "The initial learning rate.", default="the network's own")
    ] = None
    device: Annotated[
        str | None, flag("Running", "Where to compute: cpu, or cuda for a GPU.", default="a GPU if there is one")
    ] = None
    precision: Annotated[
        str | None, flag("Running", "The number format: float32 or bfloat16.", default="bfloat16 on a GPU")
    ] = None
    compile: Annotated[bool | None, flag("Running", "Use torch.compile.", default="for long runs on a GPU")] = None

    def keywords(self) -> dict[str, Any]:
        """Return the flags that were given, as `nn.train` takes them."""
        return given_in(self) | ({"loss": named_or_imported(self.loss)} if self.loss else {})


_METAMERS = "fixed, range, random, patchwork, or values of α such as -1:2"


def _metamers(text: str) -> Any:
    if text.isalpha():
        return text
    try:
        ends = [float(end) for end in text.split(":", 1)]
    except ValueError:
        raise ValueError(f"--metamers is {text!r}; pass {_METAMERS}") from None
    return spectra.nn.Metamers(alpha=(ends[0], ends[-1]))


def _draw_history(history: Any, folder: Path) -> str:
    """Draw a run's curves under the first name that holds no file of the user's, and return that name."""
    from ..io.ledger import Ledger

    ledger = Ledger(folder, "spectra train")
    names = itertools.chain(["history.png"], (f"history_{number}.png" for number in itertools.count(2)))
    target = next(filter(ledger.may_write, map(folder.joinpath, names)))
    save_figure(spectra.plot.history(history), target)
    ledger.enter(target)
    return target.name


def train(
    scenes: o.Scenes,
    files: o.SplitFlags,
    flags: o.NoisyCameraFlags,
    training: TrainingFlags,
    pictures: ImageFlags,
    checkpoints: ModelFlags,
    out: Annotated[
        Path, Option(help="The folder for the checkpoints. If it already holds a run, that run is resumed.")
    ] = Path("run"),
    valid: Annotated[Path | None, flag("Scenes", "Scenes to score at each checkpoint.")] = None,
    images: Annotated[
        Path | None, flag("Scenes", "Real images of the scenes, to use instead of simulated ones.")
    ] = None,
    valid_images: Annotated[Path | None, flag("Scenes", "Real images of the --valid scenes.")] = None,
    network: Annotated[
        str | None,
        flag(
            "Training",
            "A network's name, a checkpoint to start from, or your own as package.module:name.",
            *NETWORK_FLAGS,
            default="spectra_net",
        ),
    ] = None,
    preset: Annotated[
        str | None,
        flag(
            "Training",
            "Pass paper to train as Fu et al. did: 300,000 steps of 20 patches of 128×128 pixels, with the mrae "
            "loss and min-max scaling.",
        ),
    ] = None,
    metamers: Annotated[
        str | None, flag("Training", f"Train on metamers (other spectra with the same colour): {_METAMERS}.")
    ] = None,
    scaling: Annotated[
        str | None,
        flag("Training", "How to scale the input: none, or min-max to stretch each whole image to the range 0 to 1."),
    ] = None,
    every: Annotated[int | None, flag("Running", "Steps between checkpoints.")] = None,
    cache: Annotated[
        Path | None, flag("Running", "A folder in which to cache scenes that do not fit in memory.", default="--out")
    ] = None,
    seed: Annotated[int | None, Option(help="The random seed.", show_default="0")] = None,
) -> None:
    """Train a neural network to recover spectra from a camera's images.

    For several GPUs, run it as: torchrun --nproc-per-node 4 -m spectra train ...

    Example: spectra train cave/train --valid cave/valid --wavelengths 400:10:700 --metamers range --out run
    """
    simulated = flags.given or not images
    sets = {
        "scenes": files.open_part(scenes, "train"),
        "images": flags.measured(pictures.open(images)) if images else None,
        "valid": files.open_part(valid, "valid") if valid else None,
        "valid_images": flags.measured(pictures.open(valid_images)) if valid_images else None,
    }
    refuse_overwriting([out / "last.safetensors", out / "best.safetensors", cache])
    start: Any = checkpoints.open(network) if network and o.names_a_model(network) else network
    choices: dict[str, Any] = {"preset": preset, "scaling": scaling} | (
        {"metamers": _metamers(metamers)} if metamers else {}
    )
    is_first = int(os.environ.get("RANK", 0)) == 0
    if is_first and (out.expanduser() / "last.safetensors").exists():
        print(
            f"Resuming the run in {out}, with its own settings where you name none. For a new run, pass another --out."
        )
    model = spectra.nn.train(
        camera=flags.build(files.wavelengths, usual_npe=o.USUAL_NPE) if simulated else None,
        network=start,
        out=out,
        every=every,
        cache=cache,
        seed=seed,
        **sets | choices | training.keywords(),
    )
    if is_first and model.history is not None and model.history.sizes["step"]:
        picture = _draw_history(model.history, out.expanduser())
        last = model.history.drop_dims("step").isel(checkpoint=-1)
        scores = ", ".join(f"{str(name).replace('_', ' ')} {float(value):.4g}" for name, value in last.items())
        print(f"{model.name} after {int(last.checkpoint)} steps: {scores}")
        print(f"Wrote last.safetensors, best.safetensors and {picture} in {out}")
    if model.training["failed"]:
        raise Exit(o.SOME_SCENES_FAILED)
