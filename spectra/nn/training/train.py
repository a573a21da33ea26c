"""Training a network on simulated or measured images."""

import dataclasses
import functools
import itertools
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import torch
import xarray as xr
from torch import nn

from ..._base import _checks
from ..._base.messages import option
from ..._scenes.moments import gram_inverse
from ..._scenes.sets import Scenes, scene_names
from ...camera.camera import Camera, require_camera
from ...cubes import _grids
from ...evaluation.conditions import BASELINE, Condition
from ...evaluation.run import audit
from ...io.files import PathLike
from ...models.inputs import in_one_order
from ..devices import Precision
from ..model import Network, own_copy
from ..networks.registry import DEFAULT, architecture_of
from ..networks.spec import spec_of, update_spec
from ..scalings import Scaling
from .cache import SceneCache
from .dataset import TrainingSet, read_scenes
from .evidence import identity_of
from .factories import NetworkSource, factory_of, first_module
from .loop import RunConfig, Task, learn
from .losses import LOSSES
from .patches import Patches
from .recipes import PRESETS, Recipe, changed

_PIXELS_FOR_WIENER, _MOST_BATCHES_FOR_WIENER = 1 << 20, 64


def _alike(camera: Any, is_paired: bool) -> list[Camera]:
    """Return the cameras, if one model can be meant for them all."""
    if is_paired:
        if camera is not None:
            raise ValueError("both camera and images were given; a network learns from one or the other, so drop one")
        return []
    cameras = [require_camera(each) for each in (camera if isinstance(camera, list | tuple) and camera else [camera])]
    for name in ("response", "illuminant", "exposure"):
        if len({each.settings()[name] for each in cameras}) > 1:
            raise ValueError(
                f"the cameras differ in their {name}, which a network cannot tell from an image; "
                "let them differ only in lens, noise, bits and JPEG"
            )
    return cameras


def fitted_to(recipe: Recipe, training_set: TrainingSet, asked: bool) -> Recipe:
    """Return the recipe with a patch that every scene can give, unless the user asked for that patch."""
    name, scene = min(training_set.scenes.items(), key=lambda item: min(item[1].shape))
    if recipe.patch > min(scene.shape) and asked:
        raise ValueError(f"patch is {recipe.patch} but scene {name!r} has the shape {scene.shape}; pass a smaller one")
    return dataclasses.replace(recipe, patch=min(recipe.patch, *scene.shape))


def learning_rate_of(module: nn.Module, recipe: Recipe) -> float:
    """Return the recipe's rate, or else the one that goes with the network."""
    return architecture_of(module).learning_rate if recipe.learning_rate is None else recipe.learning_rate


def validator(valid: Scenes | None, conditions: Any, **options: Any) -> Callable[[Network], xr.Dataset] | None:
    """Return the function that scores a model at each checkpoint."""
    if valid is None:
        return None
    scene_names(valid)
    conditions = conditions or {BASELINE: Condition()}
    return functools.partial(audit, scenes=valid, conditions=conditions, preview=False, progress=False, **options)


def as_model(
    module: nn.Module,
    training_set: TrainingSet,
    camera: Camera | None,
    scaling: Scaling,
    multiple: int = 1,
    earlier: Network | None = None,
) -> Network:
    """Return a copy of a module as a model. It has seen these scenes, and those of the model that it began as."""
    before = earlier.training if earlier else {}
    seen = list(itertools.zip_longest(before.get("scenes", ()), before.get("digests", ()), fillvalue=""))
    seen += [(name, scene.cube_digest) for name, scene in training_set.scenes.items()]
    names, digests = map(list, zip(*dict.fromkeys(seen), strict=True))
    training = {"scenes": names, "failed": training_set.failed, "images": training_set.images, "digests": digests}
    module = own_copy(module).eval()
    module.zero_grad()
    update_spec(module, scaling=scaling)
    return Network(
        module,
        architecture_of(module).title,
        camera,
        training_set.grid,
        scaling,
        training,
        training_set.light,
        multiple=multiple,
    )


def _wiener_matrix(patches: Patches) -> np.ndarray:
    """Return the best linear map on patches like those of training, with their noise, metamers and scaling."""
    recipe, gram, cross = patches.recipe, np.zeros(1), np.zeros(1)
    for index in range(min(-(-_PIXELS_FOR_WIENER // (recipe.batch * recipe.patch**2)), _MOST_BATCHES_FOR_WIENER)):
        images, cubes = (part.movedim(1, -1).flatten(0, 2).double() for part in patches.pairs(patches.draws(index)))
        images = images * cubes.isfinite().all(1, keepdim=True)
        gram, cross = gram + (images.T @ images).cpu().numpy(), cross + (images.T @ cubes.nan_to_num()).cpu().numpy()
    return gram_inverse(gram) @ cross


def train(
    scenes: Scenes,
    camera: Camera | Sequence[Camera] | None = None,
    *,
    network: NetworkSource = DEFAULT,
    multiple: int = 1,
    images: Mapping[Any, Any] | None = None,
    valid: Scenes | None = None,
    valid_images: Mapping[Any, Any] | None = None,
    valid_conditions: Mapping[str, Condition] | None = None,
    preset: str | None = None,
    out: PathLike | None = None,
    every: int | None = None,
    device: str | None = None,
    precision: Precision = "auto",
    compile: bool | None = None,
    cache: PathLike | None = None,
    progress: bool | None = None,
    **settings: Any,
) -> Network:
    """Train a network on random patches, each of which is what that region of a whole capture would be.

    Under ``torchrun`` the processes share each batch. Scenes that cannot be read are named in a warning.

    Parameters
    ----------
    scenes : Mapping of str to DataArray
        Cubes on one grid.
    camera : Camera, or a list of them
        Patches are photographed on the training device, each by one of these. They may differ in lens, noise, bits
        and JPEG. The first is the model's own, and takes the validation images.
    network : str, torch.nn.Module or Network
        A name for `create`, or any module from (batch, channels, y, x) to (batch, bands, y, x), which is copied.
        One that was trained before keeps its scaling, unless you name another. A `Network` also keeps its
        `multiple`, and its record of the scenes that it has seen.
    multiple : int
        As for `wrap`.
    images, valid_images : Mapping of str to DataArray, optional
        Measured images under the scenes' names, in place of a camera.
    valid : Mapping of str to DataArray, optional
        Scenes to score at each checkpoint.
    valid_conditions : Mapping of str to Condition, optional
        Those scores are pooled over these.
    preset : {None, "quick", "paper"}
        By default 2000 steps of 16 patches of 48 pixels, with L1; ``"quick"`` is 500 of 6 of 80.
        ``"paper"`` is the recipe of MST++ and of Fu et al.: 300,000 steps of 20 patches of 128 pixels, with MRAE and
        min-max scaling.
    out : path, optional
        A folder for ``last.safetensors`` and ``best.safetensors``. A run that is there is resumed, and
        any other run is refused.
    every : int, optional
        The steps between checkpoints; by default a tenth of the run, from 10 to 1000.
    device : str, optional
        By default a GPU if there is one.
    precision : {"auto", "float32", "bfloat16", "float16"}
        By default bfloat16 on an NVIDIA GPU that has it, float16 with loss scaling on older ones such as the T4, and
        otherwise float32. Weights, simulation and loss stay in float32.
    compile : bool, optional
        By default on a GPU, for 5000 steps or more, if torch can compile there.
    cache : path, optional
        The folder for scenes that do not fit in memory; by default `out`, or else the system's temporary one.
    progress : bool, optional
        By default, a bar shows on a terminal.
    **settings
        Those of `Recipe`, such as `steps`, `loss`, `metamers` and `seed`.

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
    ('Wiener+', array([1, 2, 3]))
    """
    _checks.one_of(preset, PRESETS, "preset")
    factory = factory_of(network)
    _checks.number(multiple, "multiple", 1, 1024, whole=True)
    earlier = network if isinstance(network, Network) else None
    multiple = math.lcm(int(multiple), earlier.multiple if earlier else 1)
    scaling = earlier.scaling if earlier else spec_of(network).scaling if isinstance(network, nn.Module) else "none"
    if not settings.get("scaling") and scaling != "none":
        settings["scaling"] = scaling
    recipe, cameras = changed(PRESETS[preset], settings), _alike(camera, images is not None)
    if images is not None and recipe.metamers:
        raise ValueError("metamers need a camera's response, which measured images do not have; pass camera= instead")
    if (valid_images is not None) != (images is not None and valid is not None):
        raise ValueError("valid_images goes with images and valid; pass all three, or leave it out")
    validate = validator(valid, valid_conditions, images=valid_images, seed=recipe.seed)
    with (
        RunConfig.held(recipe, out, cache, device, precision, compile, every, progress) as config,
        SceneCache(config.device, config.cache) as scene_cache,
    ):
        training_set = read_scenes(
            scenes, scene_cache, recipe, cameras, in_one_order(images, scene_names(scenes)), config.progress
        )
        recipe = fitted_to(recipe, training_set, asked=preset == "paper" or bool(settings.get("patch")))
        if recipe.patch % multiple:
            raise ValueError(f"patch is {recipe.patch}, which is no multiple of {multiple}; pass one that is")
        module = first_module(factory, training_set.images["channels"], training_set.grid.size, recipe.seed)
        if (expected := spec_of(module).scaling) != "none" and not settings.get("scaling") and not earlier:
            raise ValueError(
                f"the factory's network expects the scaling {expected!r}; pass one as " + option("scaling")
            )
        identity = identity_of(
            module,
            recipe,
            training_set,
            {"camera": cameras, "valid_conditions": valid_conditions},
            valid=valid,
            valid_images=valid_images,
            is_named=isinstance(network, str),
            probed_on=config.device if config.out else None,
        )
        if earlier:
            _grids.require_same(earlier.wavelengths, "network", training_set.grid, "the scenes")
        if (matrix := architecture_of(module).wiener_matrix(module)) is not None and not matrix.any():
            matrix.data.copy_(torch.from_numpy(_wiener_matrix(Patches(training_set, recipe, cameras))))
        patches = Patches(training_set, recipe, cameras, config.rank, config.processes)
        task = Task(
            module,
            lambda step: patches.pairs(patches.draws(step)),
            LOSSES[recipe.loss],
            lambda: as_model(module, training_set, cameras[0] if cameras else None, recipe.scaling, multiple, earlier),
            validate,
            learning_rate_of(module, recipe),
            identity,
        )
        return learn(task, recipe, config)
