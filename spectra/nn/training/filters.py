"""Learning a camera's filters together with the network that decodes them."""

from typing import Any, Literal, Unpack, get_args

import numpy as np
import torch
import xarray as xr
from torch import nn

from ..._base import _checks
from ..._dispatch.tasks import run_locally
from ..._scenes.sets import Scenes
from ...camera.camera import Camera, Table
from ...camera.psfs import Boundary
from ...design.filters import design_filters, require_mosaic
from ...design.objective import wiener_decoder
from ...design.statistics import SceneStatistics, scene_statistics
from ...evaluation.run import evaluate
from ...io.files import PathLike
from ..devices import Precision, own_random_numbers
from ..factories import NetworkSource, factory_of
from ..model import Network, stored_form
from ..networks.registry import architecture_of
from ..projection import Decoder, Projection
from ..raw_frames import takes_raw
from ..storage import RESULT, write_checkpoint
from .joint import Joint
from .loop import Task, learn
from .losses import LOSSES, Loss
from .objective import Objective
from .patches import Patches
from .recipes import LossFunction, LossName, Recipe, Settings, changed
from .setup import RunConfig, set_up

FilterPreset = Literal["paper"]
Start = Literal["design", "ones"]

_POWERS_OF_BRIGHTNESS = {"l1": 1, "rmse": 1, "si_rmse": 1, "mse": 2}
_PAPER = Recipe(steps=12_000, batch=10, patch=32, loss="mrae", learning_rate=1e-3, schedule="constant", augment=False)
_PRESETS: dict[str | None, dict[str, Any]] = {
    None: {
        "recipe": Recipe(steps=1000, loss="rmse"),
        "network": "wiener_plus",
        "npe": 1000,
        "start": "design",
        "standardise": False,
    },
    "paper": {"recipe": _PAPER, "network": "stiebel_unet", "npe": 0, "start": "ones", "standardise": True},
}


def _designed(statistics: SceneStatistics, channels: int, clear: Camera, mosaic: Any = None) -> xr.DataArray:
    sensor: dict[str, Any] = {"npe": clear.npe, "read_noise": clear.read_noise, "illuminant": clear.illuminant}
    return design_filters(statistics, channels, mosaic=mosaic, **sensor)


def _first_camera(statistics: SceneStatistics, channels: int, clear: Camera, mosaic: Any) -> Camera:
    """Return the camera to set a run up with. A mosaic's demosaicking is fitted then, and so needs distinct filters."""
    if mosaic is None:
        return clear.replace(response=np.ones((statistics.grid.size, channels)))
    response = _designed(statistics, channels, clear, mosaic)
    return clear.replace(response=response.values, mosaic=response.attrs["mosaic"])


def joint_for(
    network: nn.Module, statistics: SceneStatistics, patches: Patches, clear: Camera, start: Start, standardise: bool
) -> Joint:
    """Return the untrained filters and their decoder, which has a linear map beside the network if that has none."""
    bands, channels = statistics.grid.size, patches.cameras[0].channels
    decoder, response = network, np.ones((bands, channels))
    if (matrix := architecture_of(network).wiener_matrix(network)) is None or standardise:
        decoder = Decoder(network, channels, bands)
        if standardise:
            decoder.mean.fill_(mean := statistics.mean.mean())
            decoder.deviation.fill_((statistics.second_moments.diagonal().mean() - mean**2) ** 0.5 or 1)
        decoder.gain.data.fill_(start == "ones")
        for weights in (decoder.gain, matrix := decoder.linear.matrix):
            weights.requires_grad_(start != "ones")
    if start == "design":
        is_ideal = patches.pattern is None
        response = _designed(statistics, channels, clear).values if is_ideal else np.array(patches.cameras[0].response)
        if clear.exposure is None and is_ideal:
            matrix.data.copy_(torch.from_numpy(wiener_decoder(statistics, clear.replace(response=response))))
        else:  # the scenes' statistics hold neither each one's gain nor what demosaicking does
            with own_random_numbers(torch.device("cpu")) as seed:
                seed(patches.recipe.seed)
                matrix.data.copy_(patches.wiener_matrix(torch.tensor(response, dtype=torch.float32)))
    # Under noise, a response without a bound would only grow.
    projection = Projection(response, upper=1.0 if clear.npe or start == "design" else None)
    return Joint(projection, decoder, clear, statistics, standardise)


def _relative(loss: LossName | LossFunction, mean: float) -> LossFunction:
    """Return a loss of ours with its errors as shares of the scenes' mean, and a user's as it is."""
    if type(loss := LOSSES[loss] if isinstance(loss, str) else loss) is not Loss:
        return loss
    return Loss(**{name: weight / mean ** _POWERS_OF_BRIGHTNESS.get(name, 0) for name, weight in loss.weights.items()})


def _not_worse(last: Network, first: Network, scenes: Scenes, seed: int, config: RunConfig) -> Network:
    """Return the trained model, unless the one that it began as has a lower RMSE on the training scenes."""
    with run_locally():
        before, after = (
            float(
                evaluate(
                    config.placed(model),
                    scenes,
                    seed=seed,
                    metrics="rmse",
                    preview=False,
                    reference=False,
                    progress=False,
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
    preset: FilterPreset | None = None,
    network: NetworkSource | None = None,
    npe: float | None = None,
    read_noise: float = 0.0,
    illuminant: str | Table | None = None,
    psf: Table | None = None,
    boundary: Boundary = "symmetric",
    exposure: float | None = None,
    bits: int | None = None,
    jpeg: int | None = None,
    mosaic: Any = None,
    start: Start | None = None,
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
    **settings: Unpack[Settings],
) -> Network:
    """Learn a camera's filters and a network together, as Stiebel and Merhof do, and under noise.

    The loss is ``error + smoothness · roughness + energy · mean(R)``, with the terms of `Projection`. The error is in
    percent: 100 times the MRAE, the SAM or your own loss, and L1 or RMSE as a share of the scenes' mean.

    Parameters
    ----------
    scenes : Mapping of str to DataArray
    channels : int
    preset : {None, "paper"}
        By default 1000 steps on RMSE, with Wiener+, ``npe=1000`` and ``start="design"``. The paper has its U-Net, no
        noise, ``start="ones"``, standardised spectra, MRAE, and 10 patches of 32 pixels at a constant rate of 0.001;
        it states no length, so that is 12,000 steps. All other arguments change the preset. Its lighting, resampling
        and split are those of `studies.channel_count`.
    network : str, callable or torch.nn.Module, optional
        As for `train`.
    npe, read_noise, illuminant, psf, boundary, exposure, bits, jpeg
        As for `Camera`; ``npe=0`` is no noise. With noise, the filters stay below 1.
    mosaic : True, str or array, optional
        As for `design_filters`. The network's demosaicking is fitted to that design, and stays as it is.
    start : {"design", "ones"}, optional
        ``"design"`` begins as `design_filters` and its Wiener decoder, and returns that if training raised the RMSE on
        `scenes`; ``model.training["kept_start"]`` says so.
    standardise : bool, optional
        Let the network work on spectra of mean 0 and deviation 1. The error is taken on the restored values.
    smoothness, energy : float
        The paper's α and β.
    valid, out, every, device, precision, compile, cache, progress, **settings
        As for `train`, without metamers or scaling. A run resumes only from the whole call that began it. `out` also
        gets the result, as ``model.safetensors``.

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
    _checks.one_of(preset, (None, *get_args(FilterPreset)), "preset")
    given: dict[str, Any] = {"network": network, "npe": npe, "start": start, "standardise": standardise}
    chosen: dict[str, Any] = _PRESETS[preset] | {name: value for name, value in given.items() if value is not None}
    recipe = changed(chosen.pop("recipe"), settings)
    if recipe.metamers or recipe.scaling != "none":
        raise ValueError("metamers and scaling depend on a response, which is still to be learned; leave them out")
    factory_of(chosen["network"])  # which refuses anything else before the scenes are read
    _checks.one_of(chosen["start"], get_args(Start), "start")
    _checks.number(channels, "channels", 1, whole=True)
    _checks.number(smoothness, "smoothness", 0)
    _checks.number(energy, "energy", 0)
    if (mosaic := None if mosaic is False else mosaic) is not None:
        require_mosaic(mosaic, int(channels))
    clear = Camera(np.ones((1, 1)), npe=chosen["npe"], read_noise=read_noise, illuminant=illuminant)
    clear = clear.replace(psf=psf, boundary=boundary, exposure=exposure, bits=bits, jpeg=jpeg)
    with RunConfig.held(out, cache, device, precision, compile, every, progress) as config:
        with run_locally():
            statistics = scene_statistics(scenes, config.progress, channels=channels, neighbours=mosaic is not None)
        statistics.require_enough_for(channels := int(channels))
        clear = clear.replace(response=np.ones((statistics.grid.size, 1)))
        setup = set_up(
            scenes,
            [camera := _first_camera(statistics, channels, clear, mosaic)],
            chosen.pop("network"),
            lambda _: recipe,
            config,
            identified_by=chosen | {"camera": clear, "weights": (smoothness, energy)},
            keeps_patch=bool(preset or settings.get("patch")),
            valid=valid,
        )
        if takes_raw(setup.network):
            raise ValueError("network has takes_raw, but learned filters are decoded from all channels; leave that out")
        joint = joint_for(setup.network, statistics, setup.patches, clear, chosen["start"], chosen["standardise"])
        objective = Objective(
            _relative(recipe.loss, float(statistics.mean.mean())),
            is_masked=setup.is_masked,
            factor=100,
            penalty=lambda: smoothness * joint.projection.roughness() + energy * joint.projection.energy(),
        )
        rates = dict.fromkeys([joint, objective], setup.learning_rate)
        task = Task(
            joint, joint.batch, objective, rates, lambda: setup.as_model(joint.decoder, joint.camera(camera.mosaic))
        )
        first, model = task.export(), learn(task, setup)
        model = _not_worse(model, first, scenes, recipe.seed, config) if chosen["start"] == "design" else model
        if config.out and not config.rank:
            write_checkpoint(config.out / RESULT, *stored_form(model))
    return model
