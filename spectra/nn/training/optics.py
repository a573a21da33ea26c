"""Learning a diffractive element together with the network that decodes its images."""

import dataclasses
from typing import Any, Literal, Unpack, get_args

import numpy as np
import torch
from torch import Tensor, nn

from ..._base import _checks
from ..._dispatch.arrays import to_host, with_gradient_of
from ..._scenes.sets import Scenes
from ...camera.camera import Camera
from ...camera.psfs import Psf
from ...io.files import PathLike
from ...io.ledger import Ledger
from ...optics.elements import DiffractiveElement, as_record, dimmed, without_lens
from ...optics.staircases import staircase
from ..devices import Precision
from ..factories import NetworkSource
from ..learned_element import LearnedElement
from ..model import Network, laid_out_for, stored_form
from ..networks.registry import architecture_of
from ..storage import RESULT, write_checkpoint
from .choices import chosen
from .loop import Task, learn
from .objective import Objective
from .patches import Patches
from .recipes import Metamers, Settings
from .response import give_response
from .setup import RunConfig, Setup, set_up
from .train import primed

Start = Literal["staircase", "element"]

ELEMENT_FILE = "element.csv"
METAMERS = Metamers(alpha=(-1, 2), patchwork=0.25)


class _Joint(nn.Module):
    """An element before a camera, which learns in some `steps`, and the network that decodes its images."""

    response: Tensor

    def __init__(
        self, plate: LearnedElement, network: nn.Module, camera: Camera, grid: np.ndarray, steps: range
    ) -> None:
        super().__init__()
        self.plate, self.network, self.camera, self.grid, self.steps = plate, network, camera, grid, steps
        self.keywords, self.lost = architecture_of(network).std_keywords(network), torch.zeros(())
        bare = dimmed(camera, grid, np.ones(grid.size)).response.values
        self.register_buffer("response", torch.tensor(bare, dtype=torch.float32), False)

    def batch(self, patches: Patches, step: int) -> tuple[Tensor, ...]:
        """Return a step's batch through the element as it stands, with metamers of the camera behind it."""
        is_fixed = step not in self.steps or not torch.is_grad_enabled()  # validation counts its batches from 0
        shares = self.plate(is_fixed=is_fixed)
        throughput = shares.sum((1, 2))
        camera = dimmed(self.camera, self.grid, to_host(throughput))
        response, kernels = self.response * throughput[:, None], shares / throughput[:, None, None]
        if patches.recipe.metamers and not is_fixed:
            # Another tint would reveal these metamers, but has its own, so only changes that hide them may count.
            seen = torch.from_numpy(camera.response.values @ np.linalg.pinv(camera.response.values)).to(response)
            response = with_gradient_of(seen @ response, response)
        lens = Psf(to_host(kernels).astype(float) if is_fixed else kernels, self.grid)
        patches = dataclasses.replace(patches, cameras=[camera], lens=lens)
        if not is_fixed and step == self.steps[-1]:
            give_response(self.network, dataclasses.replace(patches, lens=Psf(kernels.detach(), self.grid)))
        # Several processes wait for a gradient of each weight, even while the element is fixed.
        self.lost = 1 - throughput.mean() + 0 * self.plate.change.sum()
        return patches.batch(step, response)

    def forward(self, images: Tensor, **gain: Tensor) -> Any:
        """Return the network's output for such images."""
        return self.network(laid_out_for(self.network, images), **self.keywords, **gain)


def _through(camera: Camera, setup: Setup) -> Setup:
    """Return a set-up for another camera, to which any demosaicking is fitted."""
    patches = dataclasses.replace(setup.patches, cameras=[camera])
    changes: dict[str, Any] = {"cameras": [camera]}
    changes["demosaicking"] = patches.demosaicking and patches.wiener_demosaicking()
    valid_patches = setup.valid_patches and dataclasses.replace(setup.valid_patches, **changes)
    return dataclasses.replace(setup, patches=dataclasses.replace(patches, **changes), valid_patches=valid_patches)


def train_optics(
    scenes: Scenes,
    camera: Camera,
    *,
    element: DiffractiveElement | None = None,
    start: Start = "staircase",
    during: tuple[float, float] = (0.3, 0.7),
    lost_light: float = 0.1,
    network: NetworkSource | None = None,
    valid: Scenes | None = None,
    out: PathLike | None = None,
    every: int | None = None,
    device: str | None = None,
    precision: Precision = "auto",
    compile: bool | None = None,
    cache: PathLike | None = None,
    progress: bool | None = None,
    **settings: Unpack[Settings],
) -> Network:
    """Learn the heights of a diffractive element and a network together, so that the image tells metamers apart.

    The element is a glass plate with fine steps, which blurs each wavelength differently. Its throughput is the share
    of a band's light that lands inside its `window`. The rest is lost, which makes the images noisier. The loss is
    ``error + lost_light · (1 − mean(throughput))``. Each step of training uses heights that are rounded to the
    element's levels, so the result can be made as it is.

    Parameters
    ----------
    scenes : Mapping of str to DataArray
    camera : Camera
        A camera without a `psf`. Give it noise, or the network may rely on differences that real noise would hide.
        With a mosaic, the demosaicking is fitted once, for the starting element.
    element : optics.DiffractiveElement, optional
        Sets the material, the features, the levels, the lens and the window. The default is ``DiffractiveElement()``.
    start : {"staircase", "element"}
        ``"staircase"`` begins with rising steps that spread the spectrum as a prism does. ``"element"`` begins
        with the heights of `element`.
    during : (float, float)
        The element learns between these shares of the run. Before that the network learns to read the starting element,
        and afterwards it adapts to the finished one.
    lost_light : float
        The weight of the penalty for lost light. In a real camera, some of that light would fog the image.
    network, valid, out, every, device, precision, compile, cache, progress, **settings
        As for `train`, except that `scaling` must be ``"none"``. By default `metamers` is
        ``Metamers(alpha=(-1, 2), patchwork=0.25)``. A run resumes only with the element and the options that began it.
        The folder `out` also gets the result, as ``model.safetensors`` and ``element.csv``.

    Returns
    -------
    Network
        A model for the images of ``model.camera``. That camera has the element's point spread functions, and its
        response includes the throughput. ``optics.element_of(model)`` returns the element.

    Examples
    --------
    >>> import spectra
    >>> scenes = spectra.datasets.generated_scenes(2, split="train")
    >>> camera = spectra.Camera(spectra.open_response("Nikon 5100"), npe=1000)
    >>> small = spectra.optics.DiffractiveElement([[0] * 12] * 12, window=9)
    >>> spectra.nn.train_optics(scenes, camera, element=small, steps=2, patch=16).camera.psf.shape
    (31, 9, 9)
    """
    element, camera = DiffractiveElement() if element is None else element, without_lens(camera)
    if not isinstance(element, DiffractiveElement):
        raise TypeError(f"element is a {type(element).__name__}; pass spectra.optics.DiffractiveElement(...)")
    _checks.one_of(start, get_args(Start), "start")
    if np.shape(during) != (2,):
        raise ValueError(f"during is {during!r}; pass two shares of the run, such as (0.3, 0.7)")
    _checks.number(during[0], "the start of during", 0, 1)
    _checks.number(during[1], "the end of during", during[0], 1)
    _checks.number(lost_light, "lost_light", 0)
    choices = chosen(network, None, settings, out)
    if "metamers" not in settings and not choices.stored:
        choices = dataclasses.replace(choices, given={**choices.given, "metamers": METAMERS})
    if (scaling := choices.recipe().scaling) != "none":
        raise ValueError(f"scaling is {scaling!r}, which depends on the lens that is still to be learned; leave it out")
    options = {"start": start, "during": list(map(float, during)), "lost_light": float(lost_light)}
    with RunConfig.held(out, cache, device, precision, compile, every, progress) as config:
        if folder := None if config.rank else config.out:
            (ledger := Ledger(folder, "train_optics")).require_writable([folder / ELEMENT_FILE])
        setup = set_up(
            scenes,
            [camera],
            choices.network,
            choices.recipe,
            config,
            identified_by={"camera": camera, "element": as_record(element), **options},
            keeps_patch=bool(settings.get("patch")),
            valid=valid,
        )
        recipe, grid = setup.recipe, setup.patches.training_set.grid
        first = staircase(element, camera, grid) if start == "staircase" else element
        setup = primed(_through(first.mounted_on(camera, grid), setup))
        steps = range(*(round(share * recipe.steps) + 1 for share in during))
        joint = _Joint(LearnedElement(first, grid), setup.network, camera, grid, steps)
        objective = Objective(recipe.loss, is_masked=setup.is_masked, penalty=lambda: lost_light * joint.lost)

        def export() -> Network:
            learned = joint.plate.export()
            model = setup.as_model(joint.network, learned.mounted_on(camera, grid))
            return model.replace(training=model.training | {"element": as_record(learned)})

        rates = dict.fromkeys([joint, objective], setup.learning_rate)
        model = learn(Task(joint, joint.batch, objective, rates, export), setup)
        if folder:
            write_checkpoint(folder / RESULT, *stored_form(model))
            joint.plate.export().save(folder / ELEMENT_FILE)
            ledger.enter(folder / ELEMENT_FILE)
    return model
