"""Learning a camera's filters together with the network that decodes them."""

import dataclasses
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from ..._base import _checks
from ..._dispatch.tasks import run_locally
from ..._scenes.sets import Scenes
from ...camera.camera import Camera
from ...design.filters import design_filters
from ...design.objective import wiener_decoder
from ...design.statistics import SceneStatistics, scene_statistics
from ...evaluation.run import evaluate
from ...io.files import PathLike
from ..checkpoints import RESULT, write_checkpoint
from ..devices import Precision
from ..model import Network
from ..networks.registry import DEFAULT, architecture_of
from ..projection import Decoder, Projection
from .cache import SceneCache
from .dataset import read_scenes
from .evidence import identity_of
from .factories import NetworkSource, factory_of, first_module
from .joint import Joint
from .loop import RunConfig, Task, learn
from .losses import LOSSES
from .patches import Patches
from .recipes import Recipe, changed
from .train import as_model, fitted_to, learning_rate_of, validator

_PAPER = Recipe(steps=12_000, batch=10, patch=32, loss="mrae", learning_rate=1e-3, schedule="constant", augment=False)
_PRESETS: dict[str | None, dict[str, Any]] = {
    None: {
        "recipe": Recipe(steps=1000, loss="rmse"),
        "network": DEFAULT,
        "npe": 1000,
        "start": "design",
        "standardise": False,
    },
    "paper": {"recipe": _PAPER, "network": "stiebel_unet", "npe": 0, "start": "ones", "standardise": True},
}


def joint_for(
    network: nn.Module, statistics: SceneStatistics, channels: int, clear: Camera, start: str, standardise: bool
) -> Joint:
    """Return the untrained filters and their decoder, which has a linear map beside the network if that has none."""
    bands, decoder, response = statistics.grid.size, network, np.ones((statistics.grid.size, channels))
    if (matrix := architecture_of(network).wiener_matrix(network)) is None or standardise:
        decoder = Decoder(network, channels, bands)
        if standardise:
            decoder.mean.fill_(mean := statistics.mean.mean())
            decoder.deviation.fill_((statistics.second_moments.diagonal().mean() - mean**2) ** 0.5 or 1)
        decoder.gain.data.fill_(start == "ones")
        for weights in (decoder.gain, matrix := decoder.linear.matrix):
            weights.requires_grad_(start != "ones")
    if start == "design":
        sensor = {"npe": clear.npe, "read_noise": clear.read_noise, "illuminant": clear.illuminant}
        response = design_filters(statistics, channels, **sensor).values
        matrix.data.copy_(torch.from_numpy(wiener_decoder(statistics, clear.replace(response=response))))
    # Under noise, a response without a bound would only grow.
    projection = Projection(response, upper=1.0 if clear.npe or start == "design" else None)
    return Joint(projection, decoder, clear, statistics.grid, standardise)


def _not_worse(last: Network, first: Network, scenes: Scenes, seed: int, config: RunConfig) -> Network:
    """Return the trained model, unless the one that it began as has a lower RMSE on the training scenes."""
    with run_locally():
        before, after = (
            float(
                evaluate(
                    config.placed(model), scenes, seed=seed, metrics="rmse", preview=False, progress=False
                ).rmse.mean()
            )
            for model in (first, last)
        )
    training = last.training | {"rmse_at_start": before, "rmse_at_end": after, "kept_start": not after <= before}
    return (first if training["kept_start"] else last).replace(training=training, history=last.history)


def train_filters(
    scenes: Scenes,
    channels: int,
    *,
    preset: str | None = None,
    network: NetworkSource | None = None,
    npe: float | None = None,
    read_noise: float = 0.0,
    illuminant: Any = None,
    start: str | None = None,
    standardise: bool | None = None,
    smoothness: float = 5.0,
    energy: float = 0.1,
    valid: Scenes | None = None,
    out: PathLike | None = None,
    every: int | None = None,
    device: str | None = None,
    precision: Precision = "auto",
    compile: bool | None = None,
    cache: PathLike | None = None,
    progress: bool | None = None,
    **settings: Any,
) -> Network:
    """Learn a camera's filters and a network together, as Stiebel and Merhof do, and under noise.

    The loss is ``error + smoothness · roughness + energy · mean(R)``, with the terms of `Projection`. The error is in
    percent: MRAE as it is, and L1 or RMSE as a share of the scenes' mean.

    Parameters
    ----------
    scenes : Mapping of str to DataArray
    channels : int
    preset : {None, "paper"}
        By default 1000 steps on RMSE, with Wiener+, ``npe=1000`` and ``start="design"``. The paper has its U-Net, no
        noise, ``start="ones"``, standardised spectra, MRAE, and 10 patches of 32 pixels at a constant rate of 0.001;
        it states no length, so that is 12,000 steps. All other arguments change the preset. Its lighting, resampling
        and split are those of `studies.channel_count`.
    network : str or torch.nn.Module, optional
    npe, read_noise, illuminant
        As for `Camera`; ``npe=0`` is no noise. With noise, the filters stay below 1.
    start : {"design", "ones"}, optional
        ``"design"`` begins as `design_filters` and its Wiener decoder, and returns that if training raised the RMSE on
        `scenes`; ``model.training["kept_start"]`` says so.
    standardise : bool, optional
        Let the network work on spectra of mean 0 and deviation 1. The error is taken on the restored values.
    smoothness, energy : float
        The paper's α and β.
    valid, out, every, device, precision, compile, cache, progress, **settings
        As for `train`, without metamers or scaling. `out` also gets the result, as ``model.safetensors``.

    Returns
    -------
    Network
        It works alone on captures of ``model.camera``, whose ``response`` is the filters.

    Examples
    --------
    >>> import spectra
    >>> model = spectra.nn.train_filters(spectra.datasets.generated_scenes(2, split="train"), 4, steps=3, patch=16)
    >>> model.camera.response.shape
    (31, 4)
    """
    _checks.one_of(preset, _PRESETS, "preset")
    given: dict[str, Any] = {"network": network, "npe": npe, "start": start, "standardise": standardise}
    chosen: dict[str, Any] = _PRESETS[preset] | {name: value for name, value in given.items() if value is not None}
    recipe = changed(chosen.pop("recipe"), settings)
    if recipe.metamers or recipe.scaling != "none":
        raise ValueError("metamers and scaling depend on a response, which is still to be learned; leave them out")
    factory = factory_of(chosen["network"])
    _checks.one_of(chosen["start"], ("design", "ones"), "start")
    _checks.number(channels, "channels", 1, whole=True)
    _checks.number(smoothness, "smoothness", 0)
    _checks.number(energy, "energy", 0)
    clear = Camera(np.ones((1, 1)), npe=chosen["npe"], read_noise=read_noise, illuminant=illuminant)
    with (
        RunConfig.held(recipe, out, cache, device, precision, compile, every, progress) as config,
        SceneCache(config.device, config.cache) as scene_cache,
    ):
        validate = validator(valid, None)
        with run_locally():
            statistics = scene_statistics(scenes, config.progress, channels=channels)
        statistics.require_enough_for(channels := int(channels))
        clear = clear.replace(response=np.ones((statistics.grid.size, 1)))
        training_set = read_scenes(scenes, scene_cache, recipe, [clear], None, config.progress)
        training_set = dataclasses.replace(training_set, images={"channels": channels})
        recipe = fitted_to(recipe, training_set, asked=bool(preset or settings.get("patch")))
        is_named = isinstance(chosen.pop("network"), str)
        inner = first_module(factory, channels, training_set.grid.size, recipe.seed)
        joint = joint_for(inner, statistics, channels, clear, chosen["start"], chosen["standardise"])
        patches = Patches(training_set, recipe, rank=config.rank, processes=config.processes)
        percent = 100 / (statistics.mean.mean() if recipe.loss in ("l1", "rmse") else 1)

        def loss(estimate: Tensor, truth: Tensor) -> Tensor:
            penalty = smoothness * joint.projection.roughness() + energy * joint.projection.energy()
            return percent * LOSSES[recipe.loss](estimate, truth) + penalty

        def batch(step: int) -> tuple[Tensor, Tensor]:
            return (cubes := patches.plain(patches.draws(step)).movedim(-1, 1)), cubes

        def export() -> Network:
            return as_model(joint.decoder, training_set, joint.camera(), "none")

        others = chosen | {"camera": clear, "weights": (smoothness, energy)}
        identity = identity_of(
            inner,
            recipe,
            training_set,
            others,
            valid=valid,
            is_named=is_named,
            probed_on=config.device if config.out else None,
        )
        first = export()
        model = learn(
            Task(joint, batch, loss, export, validate, learning_rate_of(inner, recipe), identity), recipe, config
        )
        model = _not_worse(model, first, scenes, recipe.seed, config) if chosen["start"] == "design" else model
        if config.out and not config.rank:
            write_checkpoint(model, config.out / RESULT)
    return model
