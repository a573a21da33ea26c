"""Training a network on simulated or measured images."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any, Unpack

from ..._base import _checks
from ..._base.messages import option
from ..._scenes.sets import Scenes
from ...camera.camera import Camera
from ...evaluation.conditions import Condition
from ...io.files import PathLike
from ..devices import Precision
from ..factories import NetworkSource
from ..model import Network
from ..networks.registry import architecture_of
from ..networks.spec import spec_of
from .choices import chosen
from .dataset import cameras_of
from .gains import gauged
from .loop import Task, learn
from .objective import Objective
from .patches import Patches
from .recipes import Preset, Settings
from .response import give_response
from .setup import RunConfig, Setup, set_up


def primed(setup: Setup) -> Setup:
    """Give the network all that is fitted in closed form, and return the set-up with any gains that it is told."""
    module = setup.network
    if (gauge := architecture_of(module).gauge(module)) is not None:
        patches, valid_patches = gauged(gauge, setup.patches, setup.valid_patches)
        setup = dataclasses.replace(setup, patches=patches, valid_patches=valid_patches)
    if (matrix := architecture_of(module).wiener_matrix(module)) is not None and not matrix.any():
        matrix.data.copy_(setup.patches.wiener_matrix())
    give_response(module, setup.patches)
    return setup


def train(
    scenes: Scenes,
    camera: Camera | Sequence[Camera] | None = None,
    *,
    network: NetworkSource | None = None,
    multiple: int = 1,
    images: Mapping[Any, Any] | None = None,
    valid: Scenes | None = None,
    valid_images: Mapping[Any, Any] | None = None,
    valid_conditions: Mapping[str, Condition] | None = None,
    preset: Preset | None = None,
    out: PathLike | None = None,
    every: int | None = None,
    device: str | None = None,
    precision: Precision = "auto",
    compile: bool | None = None,
    cache: PathLike | None = None,
    progress: bool | None = None,
    **settings: Unpack[Settings],
) -> Network:
    """Train a network on random patches, each simulated as if cut from a photograph of the whole scene.

    Under ``torchrun`` the processes share each batch. Scenes that cannot be read are named in a warning.

    Parameters
    ----------
    scenes : Mapping of str to DataArray
        Cubes on one grid.
    camera : Camera, or a list of them
        Patches are photographed on the training device, each by one of these. They may differ in lens, noise, bits
        and JPEG. The first is the model's own, and takes the validation images.
    network : str, callable, torch.nn.Module or Network, optional
        By default SpectraNet. It may be a name for `create`; a module from (batch, channels, y, x) to (batch, bands, y,
        x), or to a pair of those, the mean and the standard deviation; or a factory of modules, such as their class. A
        factory takes no arguments, or ``channels`` and ``bands``, and is called under the run's `seed`. A module is
        copied. One that was trained before keeps its scaling, unless you name another. A `Network` also keeps its
        `multiple`, and its record of the scenes that it has seen.
    multiple : int
        As for `wrap`.
    images, valid_images : Mapping of str to DataArray, optional
        Measured images under the scenes' names, in place of a camera.
    valid : Mapping of str to DataArray, optional
        Scenes to score at each checkpoint.
    valid_conditions : Mapping of str to Condition, optional
        The validation scores are pooled over these conditions.
    preset : {None, "quick", "paper"}
        By default the network's own recipe, or else `Recipe`'s. ``"quick"`` makes it 500 steps of 6 patches of 80.
        ``"paper"`` is the recipe of MST++ and of Fu et al.: 300,000 steps of 20 patches of 128 pixels, with MRAE and
        min-max scaling.
    out : path, optional
        A folder for ``last.safetensors`` and ``best.safetensors``. A run that is there is resumed, with its own
        network and settings where you name none. Any other run is refused.
    every : int, optional
        The steps between checkpoints; by default a tenth of the run, from 10 to 1000.
    device : str, optional
        By default a GPU if there is one.
    precision : {"auto", "float32", "bfloat16", "float16"}
        By default bfloat16 on an NVIDIA GPU that has it, float16 with loss scaling on older ones such as the T4, and
        otherwise float32. SpectraNet also takes bfloat16 on a CPU that has it. Weights, simulation and loss stay in
        float32.
    compile : bool, optional
        By default on a GPU, for 5000 steps or more, if torch can compile there.
    cache : path, optional
        The folder for scenes that do not fit in memory; by default `out`, or else the system's temporary one.
    progress : bool, optional
        By default, a bar shows on a terminal.
    **settings
        Those of `Recipe`, such as `steps`, `metamers` and `seed`, and your own `loss` and `optimiser`.

    Returns
    -------
    Network
        The model after the last step, with its ``history``: a Dataset of the ``loss`` at each ``step``, and of the
        scores at each ``checkpoint``.

    Raises
    ------
    FloatingPointError
        If the loss stops being finite. No checkpoint is then written.

    Examples
    --------
    >>> import spectra
    >>> camera = spectra.Camera(spectra.open_response("Nikon 5100"), npe=1000)
    >>> model = spectra.nn.train(spectra.datasets.generated_scenes(2, split="train"), camera, steps=3, patch=16)
    >>> model.name, model.history.step.values
    ('SpectraNet', array([1, 2, 3]))
    """
    _checks.number(multiple, "multiple", 1, 1024, whole=True)
    choices = chosen(network, preset, settings, out)
    recipe = choices.recipe()
    cameras = cameras_of(camera, images, recipe)
    if (valid_images is not None) != (images is not None and valid is not None):
        raise ValueError("valid_images goes with images and valid; pass all three, or leave it out")
    with RunConfig.held(out, cache, device, precision, compile, every, progress) as config:
        setup = set_up(
            scenes,
            cameras,
            choices.network,
            choices.recipe,
            config,
            identified_by={"camera": cameras, "valid_conditions": valid_conditions},
            keeps_patch=preset == "paper" or bool(settings.get("patch")),
            valid=valid,
            multiple=int(multiple),
            images=images,
            valid_images=valid_images,
            valid_conditions=valid_conditions,
        )
        module, objective = setup.network, Objective(setup.recipe.loss, is_masked=setup.is_masked)
        is_settled = settings.get("scaling") or setup.earlier or recipe.scaling != "none"
        if not is_settled and (expected := spec_of(module).scaling) != "none":
            raise ValueError(
                f"the factory's network expects the scaling {expected!r}; pass one as " + option("scaling")
            )
        setup = primed(setup)
        task = Task(
            module,
            Patches.batch,
            objective,
            dict.fromkeys([module, objective], setup.learning_rate),
            lambda: setup.as_model(module, cameras[0] if cameras else None),
        )
        return learn(task, setup)
