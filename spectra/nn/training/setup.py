"""What every kind of training does before its first step."""

import contextlib
import dataclasses
import functools
import itertools
import math
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, get_args

import torch
import xarray as xr
from torch import nn

from ..._base import _checks
from ..._scenes.sets import Scenes, scene_names
from ..._scenes.tasks import FailedScenesWarning
from ...camera.camera import Camera
from ...cubes import _grids
from ...evaluation.conditions import BASELINE, Condition
from ...evaluation.run import audit
from ...io.files import PathLike, made_folder
from ...io.locks import held_folder
from ...models.inputs import channels_of, in_one_order, learned_labels
from ..devices import Precision, chosen_device, join_processes
from ..factories import NetworkSource, factory_of, first_module
from ..model import Network, own_copy
from ..networks.registry import architecture_of
from ..networks.spec import update_spec
from ..raw_frames import takes_raw
from .cache import SceneCache
from .dataset import TrainingSet, fitted_to, read_scenes
from .demosaicking import Demosaicking
from .evidence import Identity, identity_of
from .patches import Patches
from .recipes import Recipe


@dataclasses.dataclass(frozen=True)
class RunConfig:
    """Where and how a run goes. Unlike its recipe, these may change when it is resumed."""

    device: torch.device
    rank: int
    processes: int
    out: Path | None
    scene_cache: SceneCache
    precision: Precision
    compile: bool | None
    every: int | None
    progress: bool | None

    @classmethod
    @contextlib.contextmanager
    def held(
        cls,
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
        folder = None if out is None else made_folder(out)
        overflow = Path(cache).expanduser() if cache else folder
        progress = False if rank else progress
        # Only the first process writes.
        with held_folder(None if rank else folder), SceneCache(place, overflow) as scene_cache:
            yield cls(place, rank, processes, folder, scene_cache, precision, compile, every, progress)

    def placed(self, model: Network) -> Network:
        """Return a model that runs here, in full precision if training does."""
        return model.replace(device=str(self.device), precision="float32" if self.precision == "float32" else "auto")


@dataclasses.dataclass(frozen=True)
class Setup:
    """A run's data and first weights, and what tells it from other runs."""

    recipe: Recipe
    config: RunConfig
    network: nn.Module
    earlier: Network | None
    """The model that `network` is a copy of."""
    multiple: int
    patches: Patches
    valid_patches: Patches | None
    """Those on which a loss that is none of the scores is validated."""
    validate: Callable[[Network], xr.Dataset] | None
    identity: Identity

    @property
    def is_masked(self) -> bool:
        """Whether a batch may have masked pixels."""
        sets = [patches.training_set for patches in (self.patches, self.valid_patches) if patches]
        return any(scene.masked for each in sets for scene in each.scenes.values())

    @property
    def learning_rate(self) -> float:
        """The recipe's rate, or else the one that goes with the network."""
        rate = self.recipe.learning_rate
        return architecture_of(self.network).learning_rate if rate is None else rate

    def as_model(self, module: nn.Module, camera: Camera | None) -> Network:
        """Return a copy of a module as a model. It has seen these scenes, and those of the model that it began as."""
        data, before = self.patches.training_set, self.earlier.training if self.earlier else {}
        seen = list(itertools.zip_longest(before.get("scenes", ()), before.get("digests", ()), fillvalue=""))
        seen += [(name, scene.cube_digest) for name, scene in data.scenes.items()]
        names, digests = map(list, zip(*dict.fromkeys(seen), strict=True))
        training = {"scenes": names, "failed": data.failed, "images": data.images, "digests": digests}
        module, scaling = own_copy(module).eval(), self.recipe.scaling
        module.zero_grad()
        update_spec(module, scaling=scaling)
        title = architecture_of(module).title
        model = Network(module, title, camera, data.grid, scaling, training, data.light, multiple=self.multiple)
        return model.replace(demosaicker=stage.coefficients) if (stage := self.patches.demosaicking) else model


def _demosaicking(module: nn.Module, patches: Patches, earlier: Network | None) -> Demosaicking | None:
    """Return what gives a module all channels of simulated raw frames. A model trained further keeps its own."""
    if takes_raw(module) and patches.pattern is None:
        raise ValueError("the network has takes_raw, and so needs simulated raw frames; pass a camera with a mosaic")
    if takes_raw(module) or patches.pattern is None:
        return None
    if earlier and earlier.demosaicker is not None and earlier.camera == patches.cameras[0]:
        return Demosaicking(earlier.demosaicker)
    return patches.wiener_demosaicking()


def set_up(
    scenes: Scenes,
    cameras: Sequence[Camera],
    network: NetworkSource,
    recipe_for: Callable[[nn.Module | None], Recipe],
    config: RunConfig,
    *,
    identified_by: Mapping[str, Any],
    keeps_patch: bool,
    valid: Scenes | None,
    multiple: int = 1,
    images: Mapping[Any, Any] | None = None,
    valid_images: Mapping[Any, Any] | None = None,
    valid_conditions: Mapping[str, Condition] | None = None,
) -> Setup:
    """Read the scenes and make the network.

    The recipe may depend on the module, except in what reading the scenes needs, for which it is asked with None.
    Unless it `keeps_patch`, patches shrink to the smallest scene. A run is `identified_by` any further settings.
    """
    factory, earlier = factory_of(network), network if isinstance(network, Network) else None
    given, recipe = earlier.module if earlier else network, recipe_for(None)
    held = [set(part.parameters()) if isinstance(part, nn.Module) else set() for part in (given, recipe.loss)]
    if held[0] & held[1]:
        raise ValueError("the loss holds the network's weights, but each is copied; use an optimiser's weight_decay")
    labels = learned_labels(earlier.camera, earlier.training.get("images", {})) if earlier else None
    validate, valid_patches, multiple = None, None, math.lcm(multiple, earlier.multiple if earlier else 1)
    if valid is not None:
        scene_names(valid)
        options: dict[str, Any] = {
            "conditions": valid_conditions or {BASELINE: Condition()},
            "images": valid_images,
            "seed": recipe.seed,
        }
        validate = functools.partial(audit, scenes=valid, preview=False, reference=False, progress=False, **options)

    def read(scenes: Scenes, images: Mapping[Any, Any] | None) -> TrainingSet:
        images = in_one_order(images, scene_names(scenes), labels)
        return read_scenes(scenes, config.scene_cache, recipe, cameras, images, config.progress)

    data = read(scenes, images)
    labels = data.images.get("labels")
    module = first_module(factory, channels_of(None, data.images), data.grid.size, recipe.seed)
    recipe = fitted_to(recipe_for(module), data, keeps_patch)
    if recipe.batch % config.processes:
        raise ValueError(
            f"batch is {recipe.batch}, which {config.processes} processes cannot share evenly; pass a multiple"
        )
    if recipe.patch % multiple:
        raise ValueError(f"patch is {recipe.patch}, which is not a multiple of {multiple}; pass one that is")
    if earlier:
        _grids.require_same(earlier.wavelengths, "network", data.grid, "the scenes")
    patches = Patches(data, recipe, cameras, config.rank, config.processes)
    patches = dataclasses.replace(patches, demosaicking=_demosaicking(module, patches, earlier))
    if valid is not None and callable(recipe.loss):
        with warnings.catch_warnings(action="ignore", category=FailedScenesWarning):  # validation gives that warning
            valid_data = read(valid, valid_images)
        _grids.require_same(valid_data.grid, "valid", data.grid, "the scenes")
        side = fitted_to(recipe, valid_data, asked=False).patch // multiple * multiple or multiple
        valid_recipe = fitted_to(dataclasses.replace(recipe, patch=side), valid_data, asked=True)
        valid_patches = Patches(valid_data, valid_recipe, cameras, demosaicking=patches.demosaicking)
    identity = identity_of(
        module,
        recipe,
        data,
        identified_by,
        valid=valid,
        valid_images=valid_images,
        is_named=isinstance(network, str),
        probed_on=config.device if config.out else None,
    )
    return Setup(recipe, config, module, earlier, multiple, patches, valid_patches, validate, identity)
